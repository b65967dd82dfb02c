// How a block of threads works through its rows. See geometry.h.
#pragma once

#include "geometry.h"

#define JGRAPH_DEVICE __device__ __forceinline__

namespace jgraph::cuda {

JGRAPH_DEVICE int Lane() { return threadIdx.x % kLanes; }
JGRAPH_DEVICE int Warp() { return threadIdx.x / kLanes; }
JGRAPH_DEVICE int64_t FirstRow() { return int64_t{blockIdx.x} * kWarps; }

// Joins term(i) over the `group` neighbouring lanes of which this is one. All of them must call it.
template <typename Term, typename Join>
JGRAPH_DEVICE auto Across(int lane, int group, Term term, Join join) {
  const unsigned mask = (0xffffffffu >> (kLanes - group)) << (lane & -group);
  auto value = term(lane & (group - 1));
  for (int step = group / 2; step; step /= 2) value = join(value, __shfl_xor_sync(mask, value, step));
  return value;
}

JGRAPH_DEVICE int64_t Min(int64_t a, int64_t b) { return a < b ? a : b; }

template <typename To, typename From>
JGRAPH_DEVICE To Bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

constexpr float kLowest = -3.402823466e38f;
JGRAPH_DEVICE float Infinity() { return Bits<float>(0x7f800000u); }

struct Four {
  float at[4];

  JGRAPH_DEVICE void Add(float weight, const Four& other) {
    for (int i = 0; i < 4; ++i) at[i] += weight * other.at[i];
  }
  JGRAPH_DEVICE void Scale(float factor) {
    for (int i = 0; i < 4; ++i) at[i] *= factor;
  }
};

JGRAPH_DEVICE float Widen(float value) { return value; }
JGRAPH_DEVICE float Widen(uint16_t bfloat16) { return Bits<float>(uint32_t{bfloat16} << 16); }

// Four values of a row from `column` on, with zeros past its `width`: one access where aligned.
template <typename T>
JGRAPH_DEVICE Four Load(const T* row, int64_t column, int64_t width) {
  struct alignas(4 * sizeof(T)) Raw { T at[4]; } raw = {};
  if (column + 4 <= width && reinterpret_cast<uintptr_t>(row + column) % sizeof raw == 0) {
    raw = *reinterpret_cast<const Raw*>(row + column);
  } else {
    for (int i = 0; i < 4; ++i)
      if (column + i < width) raw.at[i] = row[column + i];
  }
  return {{Widen(raw.at[0]), Widen(raw.at[1]), Widen(raw.at[2]), Widen(raw.at[3])}};
}

// Dense rows, stored as float32 or bfloat16.
struct Table {
  const void* values;
  bool bfloat16;

  JGRAPH_DEVICE float At(int64_t i) const {
    return bfloat16 ? Widen(static_cast<const uint16_t*>(values)[i])
                    : static_cast<const float*>(values)[i];
  }
  // As Load, of the row that begins at `start`.
  JGRAPH_DEVICE Four Read(int64_t start, int64_t column, int64_t width) const {
    return bfloat16 ? Load(static_cast<const uint16_t*>(values) + start, column, width)
                    : Load(static_cast<const float*>(values) + start, column, width);
  }
};

JGRAPH_DEVICE void Store(float* row, int64_t column, int64_t width, const Four& values) {
  struct alignas(16) Raw { Four four; };
  if (column + 4 <= width && reinterpret_cast<uintptr_t>(row + column) % sizeof(Raw) == 0) {
    *reinterpret_cast<Raw*>(row + column) = {values};
  } else {
    for (int i = 0; i < 4; ++i)
      if (column + i < width) row[column + i] = values.at[i];
  }
}

// What one lane works on in one sweep over a row's entries: four columns of one head.
struct Seat {
  int64_t row;
  int head, column;
  int lane, group;
  int turn, teams;  // This lane's team takes the entries turn, turn + teams, ... of a run.

  JGRAPH_DEVICE bool Leads() const { return column == 0; }

  // The sum of terms(c) over the columns c = 0, 4, 8, ... of this head, for all its lanes.
  template <typename Terms>
  JGRAPH_DEVICE float Total(int64_t width, Terms terms) const {
    const auto own = [&](int member) {
      float sum = 0;
      for (int64_t c = 4 * member; c < width; c += 4 * group) {
        const Four four = terms(c);
        sum += (four.at[0] + four.at[1]) + (four.at[2] + four.at[3]);
      }
      return sum;
    };
    return Across(lane, group, own, [](float a, float b) { return a + b; });
  }
};

JGRAPH_DEVICE Four Times(Four a, const Four& b) {
  for (int i = 0; i < 4; ++i) a.at[i] *= b.at[i];
  return a;
}

JGRAPH_DEVICE Seat SeatOf(const Seating& seating, int64_t row, int sweep) {
  const int lane = Lane(), group = seating.group, team = seating.team;
  const int head = (sweep / seating.stretches * team + lane % team) / group;
  const int column = 4 * (sweep % seating.stretches * group + lane % group);
  return {row, head, column, lane, group, lane / team, kLanes / team};
}

JGRAPH_DEVICE int64_t Slot(const Rows& rows, int64_t entry) {
  return rows.slots ? rows.slots[entry] : entry;
}

// The state of a job whose entries each have their own result.
struct Nothing {};

// The state of the lane `step` away. The whole warp must call it.
template <typename State>
JGRAPH_DEVICE State Swapped(State state, int step) {
  float words[sizeof state / sizeof(float)];
  memcpy(words, &state, sizeof state);
  for (float& word : words) word = __shfl_xor_sync(0xffffffffu, word, step);
  memcpy(&state, words, sizeof state);
  return state;
}
JGRAPH_DEVICE Nothing Swapped(Nothing, int) { return {}; }

// One warp's fold of a run of entries, with its teams' states merged.
template <typename Job>
JGRAPH_DEVICE typename Job::State FoldWarp(const Job& job, const Seating& seating, const Seat& seat,
                                           int64_t begin, int64_t end, bool leads) {
  typename Job::State state = {};
  if (seat.head < seating.heads) state = job.Fold(seat, begin + seat.turn, end, leads);
  for (int step = seating.team; step < kLanes; step *= 2) job.Merge(state, Swapped(state, step));
  return state;
}

// A job folds every `seat.teams`-th entry of a run into a State, merges two of those, and finishes
// one. The run that `leads` also takes the row's own loop. States are merged in a fixed order, so
// results repeat exactly.
template <typename Job>
JGRAPH_DEVICE void RunBlock(const Job& job, const Rows& rows, const Seating& seating) {
  __shared__ typename Job::State slices[kWarps][kLanes];
  const int warp = Warp(), lane = Lane();
  const int64_t first = FirstRow(), last = Min(first + kWarps, rows.count);
  const auto begin = [&](int64_t row) { return int64_t{rows.bounds[2 * row]}; };
  const auto size = [&](int64_t row) { return rows.bounds[2 * row + rows.span] - begin(row); };
  const auto finishes = [&](const Seat& seat) { return seat.turn == 0 && seat.head < seating.heads; };

  if (const int64_t row = first + warp; row < last && size(row) <= kHubEntries) {
    for (int sweep = 0; sweep < seating.sweeps; ++sweep) {
      const Seat seat = SeatOf(seating, row, sweep);
      const auto state = FoldWarp(job, seating, seat, begin(row), begin(row) + size(row), true);
      if (finishes(seat)) job.Finish(seat, state);
    }
  }
  for (int64_t row = first; row < last; ++row) {
    if (size(row) <= kHubEntries) continue;
    const auto cut = [&](int at) { return begin(row) + size(row) * at / kWarps; };
    for (int sweep = 0; sweep < seating.sweeps; ++sweep) {
      const Seat seat = SeatOf(seating, row, sweep);
      slices[warp][lane] = FoldWarp(job, seating, seat, cut(warp), cut(warp + 1), warp == 0);
      __syncthreads();  // All slices are written.
      if (warp == 0 && finishes(seat)) {
        typename Job::State whole = slices[0][lane];
        for (int other = 1; other < kWarps; ++other) job.Merge(whole, slices[other][lane]);
        job.Finish(seat, whole);
      }
      __syncthreads();  // All slices are read.
    }
  }
}

}  // namespace jgraph::cuda
