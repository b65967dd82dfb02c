// Edge attention, forward and backward, storing nothing for an edge.
//
// A row's entries are taken a vector's worth at a time, and each head's scores for such a run
// share one vector, so that the exponentials are vectorised at any head width.
#pragma once

#include "entries.h"

namespace jgraph::JGRAPH_ISA {

// Up to kLanes neighbouring entries of one row.
struct Run {
  const Rows& rows;
  int64_t start;
  int count;

  int64_t Column(int i) const { return rows.columns[start + i]; }

  // value(i) in lane i, and zero past the end.
  template <typename Value>
  Floats Each(Value value) const {
    alignas(Floats) float lanes[kLanes] = {};
    for (int i = 0; i < count; ++i) lanes[i] = value(i);
    return Load(lanes);
  }

  Floats ByColumn(const float* table, int64_t stride) const {
    return Each([&](int i) { return table[Column(i) * stride]; });
  }

  Floats BySlot(const float* table, int64_t stride) const {
    return Each([&](int i) { return table[Slot(rows, start + i) * stride]; });
  }

  // The dot products of `own` with each column's row of `table`.
  Floats Dots(const float* own, const float* table, int64_t stride, int64_t width) const {
    if (width <= kLanes) {
      const Floats mine = Load(own, width);
      return Each([&](int i) { return Total(mine * Load(table + Column(i) * stride, width)); });
    }
    return Each([&](int i) {
      Floats sum = {};
      for (int64_t j = 0; j < width; j += kLanes) {
        const int lanes = Min(kLanes, width - j);
        sum += Load(own + j, lanes) * Load(table + Column(i) * stride + j, lanes);
      }
      return Total(sum);
    });
  }

  // to = carried * to + the columns' rows of `table`, weighted.
  void Accumulate(float* to, float carried, Floats weights, const float* table, int64_t stride,
                  int64_t width) const {
    alignas(Floats) float weight[kLanes];
    Store(weight, weights);
    for (int64_t j = 0; j < width; j += kLanes) {
      const int lanes = Min(kLanes, width - j);
      Floats sum = carried * Load(to + j, lanes);
      for (int i = 0; i < count; ++i) sum += weight[i] * Load(table + Column(i) * stride + j, lanes);
      Store(to + j, sum, lanes);
    }
  }

  // Asks for the rows of `table` that the entries after this run will read.
  __attribute__((always_inline)) void PrefetchNext(const float* table, int64_t width) const {
    for (int i = 0; i < count; ++i)
      Prefetch(table + Upcoming(rows, start + kLanes / 2 + i) * width, width);
  }
};

template <typename Body>
inline void ForEachRun(const Rows& rows, int64_t row, Body body) {
  for (int64_t start = Begin(rows, row), end = End(rows, row); start < end; start += kLanes)
    body(Run{rows, start, int(Min(kLanes, end - start))});
}

inline void Fill(float* to, int64_t count, float value) {
  for (int64_t i = 0; i < count; i += kLanes) Store(to + i, Splat(value), Min(kLanes, count - i));
}

struct Scores {
  Floats values;  // -inf past the end of the run.
  Floats slopes;  // Their derivatives by the raw dot product or sum.
};

// `own` is the row's query or key for this head, and `others` the table of the opposite kind.
inline Scores Score(const Attention& a, const Run& run, int64_t head, const float* own,
                    const float* others) {
  const int64_t stride = a.heads * a.key_width;
  others += head * a.key_width;
  const Floats raw = a.additive ? *own + run.ByColumn(others, stride)
                                : run.Dots(own, others, stride, a.key_width);
  const Floats slopes = a.additive ? (raw >= 0 ? Splat(1) : Splat(a.scale)) : Splat(a.scale);
  const Floats scaled = raw * slopes;
  Floats values = Smaller(Splat(a.clip), Larger(Splat(-a.clip), scaled));
  const Floats inside = values == scaled ? slopes : Floats{};
  if (a.bias) values += run.BySlot(a.bias + (a.bias_heads > 1 ? head : 0), a.bias_heads);
  return {LaneNumbers() < run.count ? values : Splat(-__builtin_inff()), inside};
}

inline void Attend(const Attention& attention, int64_t first, int64_t last) {
  const Attention a = attention;
  const int64_t key_stride = a.heads * a.key_width, stride = a.heads * a.value_width;
  for (int64_t row = first; row < last; ++row) {
    float* peaks = a.peaks + row * a.heads;
    float* totals = a.totals + row * a.heads;
    for (int64_t head = 0; head < a.heads; ++head) peaks[head] = -__FLT_MAX__, totals[head] = 0;
    Fill(a.sums + row * stride, stride, 0);
    ForEachRun(a.rows, row, [&](const Run& run) {
      run.PrefetchNext(a.keys, key_stride);
      run.PrefetchNext(a.values, stride);
      for (int64_t head = 0; head < a.heads; ++head) {
        const float* query = a.queries + row * key_stride + head * a.key_width;
        const Floats scores = Score(a, run, head, query, a.keys).values;
        // The online softmax: when the peak rises, what has been summed so far shrinks.
        const float peak = Largest(Larger(scores, Splat(peaks[head])));
        const float carried = totals[head] == 0 ? 0 : Exp(Splat(peaks[head] - peak))[0];
        Floats weights = Exp(scores - peak);
        peaks[head] = peak;
        totals[head] = carried * totals[head] + Total(weights);
        if (a.keep) weights *= run.BySlot(a.keep + head, a.heads);
        const int64_t offset = head * a.value_width;
        run.Accumulate(a.sums + row * stride + offset, carried, weights, a.values + offset, stride,
                       a.value_width);
      }
    });
  }
}

// Gradients belong to both ends of an edge. Each end gets a pass of its own that computes the
// scores again, so that no two threads write to one row.
template <bool kBySender>
void AttendBack(const Attention& attention, int64_t first, int64_t last) {
  const Attention a = attention;
  const int64_t key_stride = a.heads * a.key_width, stride = a.heads * a.value_width;
  const float* own_keys = kBySender ? a.keys : a.queries;
  const float* other_keys = kBySender ? a.queries : a.keys;
  const float* own_values = kBySender ? a.values : a.sums;
  const float* other_values = kBySender ? a.sums : a.values;
  for (int64_t row = first; row < last; ++row) {
    Fill(a.own_gradient + row * key_stride, key_stride, 0);
    if (kBySender) Fill(a.other_gradient + row * stride, stride, 0);
    ForEachRun(a.rows, row, [&](const Run& run) {
      run.PrefetchNext(other_keys, key_stride);
      run.PrefetchNext(other_values, stride);
      if (kBySender) run.PrefetchNext(a.peaks, a.heads), run.PrefetchNext(a.totals, a.heads);
      for (int64_t head = 0; head < a.heads; ++head) {
        const auto at_receiver = [&](const float* table) {
          if (kBySender) return run.ByColumn(table + head, a.heads);
          return Splat(table[row * a.heads + head]);
        };
        const int64_t key = head * a.key_width, value = head * a.value_width;
        const Scores scores = Score(a, run, head, own_keys + row * key_stride + key, other_keys);
        const Floats weights = Exp(scores.values - at_receiver(a.peaks));
        const Floats keep = a.keep ? run.BySlot(a.keep + head, a.heads) : Splat(1);
        const Floats dots =
            run.Dots(own_values + row * stride + value, other_values + value, stride, a.value_width);
        const Floats by_score = weights * (keep * dots + at_receiver(a.totals));
        const Floats by_raw = by_score * scores.slopes;

        float* to = a.own_gradient + row * key_stride + key;
        if (a.additive) *to += Total(by_raw);
        else run.Accumulate(to, 1, by_raw, other_keys + key, key_stride, a.key_width);
        if (kBySender) {
          run.Accumulate(a.other_gradient + row * stride + value, 1, weights * keep,
                         other_values + value, stride, a.value_width);
        } else if (a.bias) {
          float* by_bias = a.other_gradient + (a.bias_heads > 1 ? head : 0);
          for (int i = 0; i < run.count; ++i)
            by_bias[Slot(a.rows, run.start + i) * a.bias_heads] += by_score[i];
        }
      }
    });
  }
}

}  // namespace jgraph::JGRAPH_ISA
