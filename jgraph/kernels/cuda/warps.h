// How a block of threads shares out rows, written so that a host can run it too.
//
// Lanes meet only in Across, and a block's threads only between calls of EachThread. So a host can
// run each lane to its end in turn, and those two functions are all that differs from a GPU.
#pragma once

#include <cmath>
#include <cstring>

#include "../cpu/loops.h"

#if defined(__CUDACC__)
#define JGRAPH_DEVICE __device__ __forceinline__
#else
#define JGRAPH_DEVICE inline
#endif

namespace jgraph::cuda {

constexpr int kLanes = 32, kWarps = 8, kThreads = kLanes * kWarps;
constexpr int kHubEntries = 256;  // A longer row is split among the warps of its block.

// Joins term(i) over the `group` neighbouring lanes of which this is one. All of them must call it.
template <typename Term, typename Join>
JGRAPH_DEVICE auto Across([[maybe_unused]] int lane, int group, Term term, Join join) {
#if defined(__CUDACC__)
  const unsigned mask = (0xffffffffu >> (kLanes - group)) << (lane / group * group);
  auto value = term(lane % group);
  for (int step = group / 2; step; step /= 2) value = join(value, __shfl_xor_sync(mask, value, step));
#else
  auto value = term(0);
  for (int i = 1; i < group; ++i) value = join(value, term(i));
#endif
  return value;
}

template <typename Body>
JGRAPH_DEVICE void EachThread(Body body) {
#if defined(__CUDACC__)
  body(threadIdx.x / kLanes, threadIdx.x % kLanes);
  __syncthreads();
#else
  for (int thread = 0; thread < kThreads; ++thread) body(thread / kLanes, thread % kLanes);
#endif
}

JGRAPH_DEVICE int64_t Min(int64_t a, int64_t b) { return a < b ? a : b; }

template <typename To, typename From>
JGRAPH_DEVICE To Bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

struct alignas(16) Four {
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

JGRAPH_DEVICE void Store(float* row, int64_t column, int64_t width, const Four& values) {
  if (column + 4 <= width && reinterpret_cast<uintptr_t>(row + column) % sizeof values == 0) {
    *reinterpret_cast<Four*>(row + column) = values;
  } else {
    for (int i = 0; i < 4; ++i)
      if (column + i < width) row[column + i] = values.at[i];
  }
}

// What one lane works on in one sweep over a row's entries: four columns of one head.
struct Seat {
  int64_t row, head, column;
  int lane, group;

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

// Narrow heads sit side by side in a warp, and wide ones take several sweeps.
struct Seating {
  int64_t heads, stretches;
  int group;

  Seating(int64_t heads, int64_t width) : heads(heads), group(1) {
    while (group < kLanes && 4 * group < width) group *= 2;
    stretches = width ? (width + 4 * group - 1) / (4 * group) : 1;
  }
  JGRAPH_DEVICE int64_t Sweeps() const { return (heads * group + kLanes - 1) / kLanes * stretches; }
  JGRAPH_DEVICE Seat At(int64_t row, int64_t sweep, int lane) const {
    const int64_t head = (sweep / stretches * kLanes + lane) / group;
    return {row, head, 4 * (sweep % stretches * group + lane % group), lane, group};
  }
};

JGRAPH_DEVICE int64_t Slot(const Rows& rows, int64_t entry) {
  return rows.slots ? rows.slots[entry] : entry;
}

// A job folds a run of a row's entries into a State, merges two of those, and finishes one. The run
// that `leads` also takes the row's own loop. Slices are merged in order, so results repeat exactly.
template <typename Job>
JGRAPH_DEVICE void RunBlock(const Job& job, const Rows& rows, const Seating& seating, int64_t block,
                            typename Job::State (*slices)[kLanes]) {
  const int64_t first = block * kWarps, last = Min(first + kWarps, rows.count);
  const auto begin = [&](int64_t row) { return int64_t{rows.bounds[2 * row]}; };
  const auto size = [&](int64_t row) { return rows.bounds[2 * row + rows.span] - begin(row); };
  EachThread([&](int warp, int lane) {
    const int64_t row = first + warp;
    if (row >= last || size(row) > kHubEntries) return;
    for (int64_t sweep = 0; sweep < seating.Sweeps(); ++sweep) {
      const Seat seat = seating.At(row, sweep, lane);
      if (seat.head < seating.heads)
        job.Finish(seat, job.Fold(seat, begin(row), begin(row) + size(row), true));
    }
  });
  for (int64_t row = first; row < last; ++row) {
    for (int64_t sweep = 0; size(row) > kHubEntries && sweep < seating.Sweeps(); ++sweep) {
      EachThread([&](int warp, int lane) {
        const Seat seat = seating.At(row, sweep, lane);
        const auto cut = [&](int at) { return begin(row) + size(row) * at / kWarps; };
        if (seat.head < seating.heads)
          slices[warp][lane] = job.Fold(seat, cut(warp), cut(warp + 1), warp == 0);
      });
      EachThread([&](int warp, int lane) {
        const Seat seat = seating.At(row, sweep, lane);
        if (warp || seat.head >= seating.heads) return;
        typename Job::State whole = slices[0][lane];
        for (int other = 1; other < kWarps; ++other) job.Merge(whole, slices[other][lane]);
        job.Finish(seat, whole);
      });
    }
  }
}

}  // namespace jgraph::cuda
