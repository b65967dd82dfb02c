// Edge attention, forward and backward, storing nothing for an edge.
//
// An entry's scores share one vector, a head in each lane, and rows are summed across their whole
// width at once. So a row takes a few loops over its entries, however many heads there are.
#pragma once

#include "entries.h"

namespace jgraph::JGRAPH_ISA {

constexpr int kRun = 32, kUnrolled = kLanes == 16 ? 4 : 8;

// A loop that is unrolled for each width is compiled once. Inlined into every pass, it would take
// minutes to build.
#define JGRAPH_ONCE __attribute__((noinline, flatten))

// Up to kRun entries of one row, for up to kLanes heads. The last may be the row's own loop.
struct Run {
  const Attention& a;
  int64_t row, start;
  int stored, count;  // The entries that are in the tile, and those with the loop.
  int64_t first_head;
  int heads;

  int64_t Column(int i) const { return i < stored ? a.rows.columns[start + i] : row; }

  // These heads' values in row `index` of a [rows, heads] table.
  Floats Heads(const float* table, int64_t index) const {
    return LoadShort(table + index * a.heads + first_head, heads);
  }
  void SetHeads(float* table, int64_t index, Floats values) const {
    StoreShort(table + index * a.heads + first_head, values, heads);
  }

  Floats Bias(int i) const {
    if (!a.bias || i >= stored) return Floats{};
    const int64_t slot = Slot(a.rows, start + i);
    return a.bias_heads > 1 ? Heads(a.bias, slot) : Splat(a.bias[slot]);
  }

  Floats Keep(int i) const {
    if (!a.loop_keep) return Splat(1);
    return i < stored ? Heads(a.keep, Slot(a.rows, start + i)) : Heads(a.loop_keep, row);
  }

  // Asks for the row of `table` that a later entry will read.
  template <typename T>
  __attribute__((always_inline)) void Prefetch(int i, const T* table, int64_t width) const {
    if (i < stored) PrefetchRow(Upcoming(a.rows, start + i + 8), table, width);
  }
  // The same for a later row's own. Amid the scattered reads, the hardware does not see it coming.
  template <typename T>
  __attribute__((always_inline)) void PrefetchOwn(const T* table, int64_t width) const {
    PrefetchRow(Min(row + 2, a.rows.count - 1), table, width);
  }
  template <typename T>
  __attribute__((always_inline)) void PrefetchRow(int64_t index, const T* table,
                                                  int64_t width) const {
    const T* from = At(table, index, width);
    JGRAPH_ISA::Prefetch(from, heads * width);
    __builtin_prefetch(from + heads * width - 1);
  }

  // Each head's dot product of two rows, written to the lanes of `to`. `vectors` hold a head, and
  // the last has `tail` lanes.
  template <typename Own, typename Other>
  void Dot(Floats& to, const Own* own, const Other* other, int64_t width, int vectors,
           int tail) const {
    const int64_t whole = (vectors - 1) * kLanes;
    const auto terms = [&](int head) {
      const Own* x = own + head * width;
      const Other* y = other + head * width;
      Floats sum = Get(x + whole, tail) * Get(y + whole, tail);
      for (int64_t j = 0; j < whole; j += kLanes) sum += Load(x + j) * Load(y + j);
      return sum;
    };
    float* lanes = reinterpret_cast<float*>(&to);
    int head = 0;
    for (; head + 4 <= heads; head += 4)
      StoreTotals(lanes + head, terms(head), terms(head + 1), terms(head + 2), terms(head + 3));
    for (; head < heads; ++head) lanes[head] = Total(terms(head));
  }

  // The same, of this row of `own` with each entry's of `other`. Short heads are unrolled.
  template <typename Own, typename Other>
  JGRAPH_ONCE void Dots(Floats* to, const Own* own, const Other* other, int64_t width) const {
    const auto each = [&](int64_t width, int vectors, int tail) {
      for (int i = 0; i < count; ++i) {
        Prefetch(i, other, width);
        Dot(to[i], At(own, row, width), At(other, Column(i), width), width, vectors, tail);
      }
    };
    const int tail = (width - 1) % kLanes + 1;
    if (width > kUnrolled * kLanes) return each(width, (width - 1) / kLanes + 1, tail);
    WithVectors<kUnrolled>(width, [&](auto n) {
      if (tail == kLanes) each(n.value * kLanes, n.value, kLanes);
      else each((n.value - 1) * kLanes + tail, n.value, tail);
    });
  }

  template <typename T>
  const T* At(const T* table, int64_t index, int64_t width) const {
    return table + (index * a.heads + first_head) * width;
  }

  // The entries' raw scores: q·k, or q + k. `own` and `other` hold the queries and the keys.
  void Raws(Floats* to, const float* own, const float* other) const {
    if (!a.additive) return Dots(to, own, other, a.key_width);
    for (int i = 0; i < count; ++i) {
      Prefetch(i, other, 1);
      to[i] = Heads(own, row) + Heads(other, Column(i));
    }
  }
  void Raws(Floats* to, const BFloat16* own, const BFloat16* other) const {
    Dots(to, own, other, a.key_width);
  }

  // The score of entry i, and in `slope` its derivative by the raw one.
  Floats Score(int i, Floats raw, Floats& slope) const {
    slope = a.additive ? (raw >= 0 ? Splat(1) : Splat(a.scale)) : Splat(a.scale);
    const Floats scaled = raw * slope;
    const Floats clipped = Smaller(Splat(a.clip), Larger(Splat(-a.clip), scaled));
    slope = clipped == scaled ? slope : Floats{};
    return clipped + Bias(i);
  }

  // out[row] = (carried * out[row] + the entries' rows of `table`, weighted) * scale, by head.
  // In a row's first run, out[row] is not read.
  template <typename T>
  JGRAPH_ONCE void Accumulate(float* out, const Floats* weights, const T* table, int64_t width,
                              bool prefetches, Floats carried = Splat(1),
                              Floats scale = Splat(1)) const {
    constexpr int kVectors = 4;
    const int64_t stride = a.heads * width, columns = heads * width;
    const bool fresh = start == Begin(a.rows, row);
    const auto unrolled = [&](auto vectors, int tail) {  // Each vector lies in one head.
      const auto lanes = [&](int v) { return v + 1 < vectors.value ? kLanes : tail; };
      float* to = out + row * stride + first_head * width;
      Floats sums[vectors.value];
      int head[vectors.value];
#pragma GCC unroll 8
      for (int v = 0, own = 0; v < vectors.value; ++v, own += v * kLanes == (own + 1) * width) {
        head[v] = own;
        sums[v] = fresh ? Floats{} : carried[own] * Load(to + v * kLanes, lanes(v));
      }
      for (int i = 0; i < count; ++i) {
        if (prefetches) Prefetch(i, table, width);
        const T* values = At(table, Column(i), width);
        const float* by_head = reinterpret_cast<const float*>(weights + i);
#pragma GCC unroll 8
        for (int v = 0; v < vectors.value; ++v)
          sums[v] += by_head[head[v]] * Get(values + v * kLanes, lanes(v));
      }
#pragma GCC unroll 8
      for (int v = 0; v < vectors.value; ++v)
        Store(to + v * kLanes, sums[v] * scale[head[v]], lanes(v));
    };
    if ((heads == 1 || width % kLanes == 0) && columns <= kUnrolled * kLanes) {
      return WithVectors<kUnrolled>(columns, [&](auto vectors) {
        if (columns % kLanes) unrolled(vectors, columns % kLanes);
        else unrolled(vectors, kLanes);
      });
    }
    for (int64_t j = 0; j < columns; j += kVectors * kLanes) {
      float* to = out + row * stride + first_head * width + j;
      const T* from = table + first_head * width + j;
      const auto each = [&](auto body) {
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) {
          if (j + v * kLanes < columns) body(v, int(Min(kLanes, columns - j - v * kLanes)));
        }
      };
      Floats sums[kVectors] = {};
      Ints head[kVectors] = {};
      each([&](int v, int lanes) {
        const Floats column = __builtin_convertvector(LaneNumbers(), Floats) + float(j + v * kLanes);
        head[v] = __builtin_convertvector((column + 0.5f) * (1.0f / width), Ints);
        if (!fresh) sums[v] = Pick(carried, head[v]) * Load(to + v * kLanes, lanes);
      });
      for (int i = 0; i < count; ++i) {
        if (prefetches && !j) Prefetch(i, table, width);
        const T* values = from + Column(i) * stride;
        each([&](int v, int lanes) {
          sums[v] += Pick(weights[i], head[v]) * Get(values + v * kLanes, lanes);
        });
      }
      each([&](int v, int lanes) { Store(to + v * kLanes, sums[v] * Pick(scale, head[v]), lanes); });
    }
  }
};

// Calls body(run) for each run of a row, and once with no entries if the row is empty.
template <typename Body>
inline void ForEachRun(const Attention& a, int64_t row, int64_t first_head, Body body) {
  const int heads = Min(kLanes, a.heads - first_head);
  const int64_t end = End(a.rows, row), with_loop = end + (a.owned && row < *a.owned);
  int64_t start = Begin(a.rows, row);
  do {
    const int stored = Min(kRun, end - start), count = Min(kRun, with_loop - start);
    body(Run{a, row, start, stored, count, first_head, heads});
  } while ((start += kRun) < with_loop);
}

inline Floats Inverse(Floats total) { return total == 0 ? Floats{} : 1 / total; }

// Queries and keys are stored as K, and values as V.
template <typename K, typename V>
__attribute__((flatten)) void Forward(const Attention a, int64_t first, int64_t last) {
  const K* queries = reinterpret_cast<const K*>(a.queries);
  const K* keys = reinterpret_cast<const K*>(a.keys);
  const V* values = reinterpret_cast<const V*>(a.values);
  Floats weights[kRun] = {};
  for (int64_t first_head = 0; first_head < a.heads; first_head += kLanes) {
    for (int64_t row = first; row < last; ++row) {
      Floats peak = Splat(-__FLT_MAX__), total = {};
      ForEachRun(a, row, first_head, [&](const Run& run) {
        run.PrefetchOwn(queries, a.key_width);
        run.PrefetchOwn(a.means, a.value_width);
        const Floats earlier_peak = peak;
        run.Raws(weights, queries, keys);
        for (int i = 0; i < run.count; ++i) {
          Floats slope;
          weights[i] = run.Score(i, weights[i], slope);
          peak = Larger(weights[i], peak);
        }
        // The online softmax: when the peak rises, what has been summed so far shrinks.
        const Floats carried = total *= Exp(earlier_peak - peak);
        for (int i = 0; i < run.count; ++i) {
          const Floats weight = Exp(weights[i] - peak);
          total += weight;
          weights[i] = weight * run.Keep(i);
        }
        run.Accumulate(a.means, weights, values, a.value_width, true, carried, Inverse(total));
        run.SetHeads(a.peaks, row, peak);
        run.SetHeads(a.totals, row, total);
      });
    }
  }
}

// Gradients belong to both ends of an edge. Each end gets a pass of its own that computes the
// scores again, so that no two threads write to one row. The receivers' pass comes first.
template <bool kBySender, typename K, typename V>
__attribute__((flatten)) void Backward(const Attention a, int64_t first, int64_t last) {
  const auto* own_keys = reinterpret_cast<const K*>(kBySender ? a.keys : a.queries);
  const auto* other_keys = reinterpret_cast<const K*>(kBySender ? a.queries : a.keys);
  const auto values_if = [&](auto is_sender) {
    if constexpr (is_sender.value) return reinterpret_cast<const V*>(a.values);
    else return a.by_means;
  };
  const auto* own_values = values_if(Constant<kBySender>{});
  const auto* other_values = values_if(Constant<!kBySender>{});
  Floats raws[kRun] = {}, dots[kRun] = {};
  for (int64_t first_head = 0; first_head < a.heads; first_head += kLanes) {
    for (int64_t row = first; row < last; ++row) {
      Floats by_own = {};
      ForEachRun(a, row, first_head, [&](const Run& run) {
        run.PrefetchOwn(own_keys, a.key_width);
        run.PrefetchOwn(own_values, a.value_width);
        run.PrefetchOwn(kBySender ? a.other_gradient : a.means, a.value_width);
        Floats peak = {}, inverse = {}, shift = {};
        if (const int64_t width = a.value_width; !kBySender)
          run.Dot(shift, run.At(a.by_means, row, width), run.At(a.means, row, width), width,
                  (width - 1) / kLanes + 1, (width - 1) % kLanes + 1);
        run.Raws(raws, own_keys, other_keys);
        run.Dots(dots, own_values, other_values, a.value_width);
        if (!kBySender) {
          peak = run.Heads(a.peaks, row);
          inverse = Inverse(run.Heads(a.totals, row));
          shift = run.Heads(a.by_totals, row) - shift * inverse;
          run.SetHeads(a.notes, 3 * row, peak);
          run.SetHeads(a.notes, 3 * row + 1, inverse);
          run.SetHeads(a.notes, 3 * row + 2, shift);
        }
        for (int i = 0; i < run.count; ++i) {
          if (kBySender) {
            run.Prefetch(i, a.notes, 3);
            peak = run.Heads(a.notes, 3 * run.Column(i));
            inverse = run.Heads(a.notes, 3 * run.Column(i) + 1);
            shift = run.Heads(a.notes, 3 * run.Column(i) + 2);
          }
          Floats slope;
          const Floats weight = Exp(run.Score(i, raws[i], slope) - peak);
          const Floats share = run.Keep(i) * inverse;
          const Floats by_score = weight * (share * dots[i] + shift);
          by_own += raws[i] = by_score * slope;
          dots[i] = weight * share;
          if (!kBySender && a.bias && i < run.stored) {
            const int64_t slot = Slot(a.rows, run.start + i);
            if (a.bias_heads > 1) run.SetHeads(a.other_gradient, slot, by_score);
            else a.other_gradient[slot] += Total(LaneNumbers() < run.heads ? by_score : Floats{});
          }
        }
        if (a.additive) run.SetHeads(a.own_gradient, row, by_own);
        else run.Accumulate(a.own_gradient, raws, other_keys, a.key_width, false);
        if (kBySender) run.Accumulate(a.other_gradient, dots, other_values, a.value_width, false);
      });
    }
  }
}

// attention.py stores keys as bfloat16 only with such values, and additive ones never.
inline void Attend(const Attention& a, int64_t first, int64_t last) {
  if (a.bfloat16.keys) Forward<BFloat16, BFloat16>(a, first, last);
  else if (a.bfloat16.values) Forward<float, BFloat16>(a, first, last);
  else Forward<float, float>(a, first, last);
}

template <bool kBySender>
void AttendBack(const Attention& a, int64_t first, int64_t last) {
  if (a.bfloat16.keys) Backward<kBySender, BFloat16, BFloat16>(a, first, last);
  else if (a.bfloat16.values) Backward<kBySender, float, BFloat16>(a, first, last);
  else Backward<kBySender, float, float>(a, first, last);
}

}  // namespace jgraph::JGRAPH_ISA
