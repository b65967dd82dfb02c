// The jobs of edge attention, as cpu/attention.h has them. A bias has a column for each head.
#pragma once

#include "warps.h"

namespace jgraph::cuda {

struct AttentionJob {
  Attention a;

  // One entry of a row: the node at its other end, and what its slot holds for this head.
  struct Edge {
    int64_t other, slot;  // The slot of the row's own loop is -1.
    float bias, keep;
  };

  template <typename Body>
  JGRAPH_DEVICE void EachEdge(const Seat& seat, int64_t entry, int64_t end, bool leads,
                              Body body) const {
    const bool with_loop = leads && a.owned && seat.row < *a.owned;
    for (; entry < end + with_loop; entry += seat.teams) {
      Edge edge = {seat.row, -1, 0, 1};
      if (entry < end) edge.other = a.rows.columns[entry], edge.slot = Slot(a.rows, entry);
      if (entry < end && a.bias) edge.bias = a.bias[At(edge.slot, seat)];
      if (a.loop_keep)
        edge.keep = entry < end ? a.keep[At(edge.slot, seat)] : a.loop_keep[At(seat.row, seat)];
      body(edge);
    }
  }

  JGRAPH_DEVICE int64_t At(int64_t row, const Seat& seat) const { return row * a.heads + seat.head; }

  JGRAPH_DEVICE Table Queries() const { return {a.queries, a.bfloat16.queries}; }
  JGRAPH_DEVICE Table Keys() const { return {a.keys, a.bfloat16.keys}; }
  JGRAPH_DEVICE Table Values() const { return {a.values, a.bfloat16.values}; }

  JGRAPH_DEVICE Four Read(Table table, int64_t row, const Seat& seat, int64_t width) const {
    return table.Read(At(row, seat) * width, seat.column, width);
  }
  JGRAPH_DEVICE void Write(float* table, const Seat& seat, int64_t width, const Four& four) const {
    Store(table + At(seat.row, seat) * width, seat.column, width, four);
  }

  JGRAPH_DEVICE float Dot(const Seat& seat, Table own, Table other, int64_t other_row,
                          int64_t width) const {
    const int64_t own_start = At(seat.row, seat) * width, other_start = At(other_row, seat) * width;
    return seat.Total(width, [&](int64_t c) {
      return Times(own.Read(own_start, c, width), other.Read(other_start, c, width));
    });
  }

  // The score, and in `slope` its derivative by q·k or q + k. `own` and `other` hold q and k.
  JGRAPH_DEVICE float Score(const Seat& seat, const Edge& edge, Table own, Table other,
                            float& slope) const {
    const float raw = a.additive ? own.At(At(seat.row, seat)) + other.At(At(edge.other, seat))
                                 : Dot(seat, own, other, edge.other, a.key_width);
    slope = a.additive && raw >= 0 ? 1 : a.scale;
    const float scaled = raw * slope;
    if (!(fabsf(scaled) > a.clip)) return scaled + edge.bias;
    slope = 0;
    return copysignf(a.clip, scaled) + edge.bias;
  }

  JGRAPH_DEVICE static float Inverse(float total) { return total == 0 ? 0 : 1 / total; }
};

struct Attend : AttentionJob {
  struct State {
    Four sum;
    float peak, total;
  };

  JGRAPH_DEVICE State Fold(const Seat& seat, int64_t entry, int64_t end, bool leads) const {
    State state = {{}, kLowest, 0};
    EachEdge(seat, entry, end, leads, [&](const Edge& edge) {
      float slope;
      const float score = Score(seat, edge, Queries(), Keys(), slope);
      Four value = Read(Values(), edge.other, seat, a.value_width);
      value.Scale(edge.keep);
      Merge(state, {value, score, 1});
    });
    return state;
  }

  // The online softmax: when the peak rises, what has been summed so far shrinks.
  JGRAPH_DEVICE void Merge(State& state, const State& more) const {
    const float peak = fmaxf(state.peak, more.peak);
    const float shrink = expf(state.peak - peak), weight = expf(more.peak - peak);
    state.sum.Scale(shrink);
    state.sum.Add(weight, more.sum);
    state.total = state.total * shrink + more.total * weight, state.peak = peak;
  }

  JGRAPH_DEVICE void Finish(const Seat& seat, State state) const {
    state.sum.Scale(Inverse(state.total));
    Write(a.means, seat, a.value_width, state.sum);
    if (!seat.Leads()) return;
    a.peaks[At(seat.row, seat)] = state.peak, a.totals[At(seat.row, seat)] = state.total;
  }
};

template <bool kBySender>
struct AttendBack : AttentionJob {
  struct State {
    Four by_key, by_value;  // A receiver's key is its query.
  };

  JGRAPH_DEVICE State Fold(const Seat& seat, int64_t entry, int64_t end, bool leads) const {
    const Table means = {a.means, false}, by_means = {a.by_means, false};
    const Table own_keys = kBySender ? Keys() : Queries();
    const Table other_keys = kBySender ? Queries() : Keys();
    const Table own_values = kBySender ? Values() : by_means;
    const Table other_values = kBySender ? by_means : Values();
    float note[3] = {};  // The receiver's peak, its inverse total, and a shift for its scores' slopes.
    if (!kBySender) {
      const int64_t at = At(seat.row, seat);
      note[0] = a.peaks[at], note[1] = Inverse(a.totals[at]);
      note[2] = a.by_totals[at] - Dot(seat, by_means, means, seat.row, a.value_width) * note[1];
      for (int i = 0; i < 3; ++i)
        if (leads && seat.turn == 0 && seat.Leads()) a.notes[At(3 * seat.row + i, seat)] = note[i];
    }
    State state = {};
    EachEdge(seat, entry, end, leads, [&](const Edge& edge) {
      for (int i = 0; kBySender && i < 3; ++i) note[i] = a.notes[At(3 * edge.other + i, seat)];
      float slope;
      const float weight = expf(Score(seat, edge, own_keys, other_keys, slope) - note[0]);
      const float dot = Dot(seat, own_values, other_values, edge.other, a.value_width);
      const float share = edge.keep * note[1], by_score = weight * (share * dot + note[2]);
      const Four key = a.additive ? Four{{1}} : Read(other_keys, edge.other, seat, a.key_width);
      state.by_key.Add(by_score * slope, key);
      if (kBySender)
        state.by_value.Add(weight * share, Read(other_values, edge.other, seat, a.value_width));
      else if (a.bias && edge.slot >= 0 && seat.Leads())
        a.other_gradient[At(edge.slot, seat)] = by_score;
    });
    return state;
  }

  JGRAPH_DEVICE void Merge(State& state, const State& more) const {
    state.by_key.Add(1, more.by_key), state.by_value.Add(1, more.by_value);
  }

  JGRAPH_DEVICE void Finish(const Seat& seat, const State& state) const {
    Write(a.own_gradient, seat, a.key_width, state.by_key);
    if (kBySender) Write(a.other_gradient, seat, a.value_width, state.by_value);
  }
};

}  // namespace jgraph::cuda
