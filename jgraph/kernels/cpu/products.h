// Sparse-dense products: sums and maxima over a row's entries, and a dot product for each entry.
#pragma once

#include "entries.h"

namespace jgraph::JGRAPH_ISA {

inline float Weight(const Product& p, int64_t entry, int64_t head) {
  return p.weights ? p.weights[Slot(p.rows, entry) * p.heads + head] : 1.0f;
}

// `values` in the lanes that the gate lets through for this entry, and zero in the others.
inline Floats Gated(const Product& p, int64_t row, int64_t entry, int64_t start, int count,
                    Floats values) {
  const Gate& gate = p.gate;
  const int64_t column = p.rows.columns[entry];
  const int64_t sender = gate.transposed ? row : column, receiver = gate.transposed ? column : row;
  const float weight = gate.weights ? gate.weights[Slot(p.rows, entry)] : 1.0f;
  const Floats message = weight * Load(gate.senders + sender * p.width + start, count);
  return message == Load(gate.peaks + receiver * p.width + start, count) ? values : Floats{};
}

// What a row sums, and what is made of its sum: for a Product, and for a Propagation.
struct ByEdge {
  Product p;
  int64_t head;
  float Factor(int64_t entry) const { return Weight(p, entry, head); }
  float OwnFactor(int64_t) const { return 0; }
  float Scale(int64_t) const { return 1; }
  bool AddsOwn() const { return false; }
};

struct ByNode {
  Propagation p;
  float OwnFactor(int64_t row) const { return p.sender_scales ? p.sender_scales[row] : 1.0f; }
  float Factor(int64_t entry) const { return OwnFactor(p.rows.columns[entry]); }
  float Scale(int64_t row) const { return p.receiver_scales ? p.receiver_scales[row] : 1.0f; }
  bool AddsOwn() const { return p.rows.span == 1; }
};

// Sums `count` columns in kVectors registers, of which the last may be part full. `terms` is a copy,
// which cannot alias the output and so stays in registers.
template <int kVectors, typename Terms, typename In, typename Out>
void SumBlock(const Terms terms, const In* dense, Out* out, int64_t first, int64_t last, int count) {
  if constexpr (kVectors > 1) {
    if (count <= (kVectors - 1) * kLanes)
      return SumBlock<kVectors - 1>(terms, dense, out, first, last, count);
  }
  const Rows rows = terms.p.rows;
  constexpr int kWhole = kVectors - 1;
  const int64_t width = terms.p.width;
  const int tail = count - kWhole * kLanes;
  for (int64_t row = first; row < last; ++row) {
    Floats sums[kVectors];
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) sums[v] = Floats{};
    const auto add = [&](float factor, const In* from) __attribute__((always_inline)) {
#pragma GCC unroll 16
      for (int v = 0; v < kWhole; ++v) sums[v] += factor * Load(from + v * kLanes);
      sums[kWhole] += factor * Get(from + kWhole * kLanes, tail);
    };
    for (int64_t entry = Begin(rows, row), end = End(rows, row); entry < end; ++entry) {
      Prefetch(dense + Upcoming(rows, entry, 24) * width, kVectors * kLanes);
      add(terms.Factor(entry), dense + rows.columns[entry] * width);
    }
    if (terms.AddsOwn()) add(terms.OwnFactor(row), dense + row * width);
    Out* to = out + row * width;
    const float scale = terms.Scale(row);
#pragma GCC unroll 16
    for (int v = 0; v < kWhole; ++v) Store(to + v * kLanes, sums[v] * scale);
    Store(to + kWhole * kLanes, sums[kWhole] * scale, tail);
  }
}

template <typename In, typename Out, typename Terms>
void SumColumns(const Terms& terms, const void* dense, void* out, int64_t first, int64_t last,
                int64_t start, int64_t stop) {
  // A few rows at a time, so that the parts of one wide row are read from memory close together.
  const int64_t step = stop - start > kBlock * kLanes ? 8 : last - first;
  for (; first < last; first += step)
    for (int64_t c = start; c < stop; c += kBlock * kLanes)
      SumBlock<kBlock>(terms, static_cast<const In*>(dense) + c, static_cast<Out*>(out) + c, first,
                       Min(first + step, last), Min(kBlock * kLanes, stop - c));
}

inline void Propagate(const Propagation& p, int64_t first, int64_t last) {
  const auto sum =
      p.bfloat16 ? SumColumns<BFloat16, BFloat16, ByNode> : SumColumns<float, float, ByNode>;
  sum(ByNode{p}, p.x, p.out, first, last, 0, p.width);
}

// Folds each entry's weighted message into its output row, which starts as `initial`.
template <typename Fold>
void FoldRows(const Product& p, int64_t first, int64_t last, float initial, Fold fold) {
  const float* dense = static_cast<const float*>(p.by_column);
  for (int64_t row = first; row < last; ++row) {
    float* to = p.out + row * p.width;
    for (int64_t i = 0; i < p.width; ++i) to[i] = initial;
    for (int64_t entry = Begin(p.rows, row), end = End(p.rows, row); entry < end; ++entry) {
      Prefetch(dense + Upcoming(p.rows, entry) * p.width, p.width);
      const float* from = dense + p.rows.columns[entry] * p.width;
      const float weight = Weight(p, entry, 0);
      for (int64_t i = 0; i < p.width; i += kLanes) {
        const int count = Min(kLanes, p.width - i);
        const Floats message = weight * Load(from + i, count);
        Store(to + i, fold(Load(to + i, count), message, row, entry, i, count), count);
      }
    }
  }
}

inline void Sums(const Product& p, int64_t first, int64_t last) {
  if (p.gate.senders) {
    return FoldRows(p, first, last, 0.0f, [&](Floats sum, Floats message, auto... where) {
      return sum + Gated(p, where..., message);
    });
  }
  const int64_t head_width = p.width / p.heads;
  const auto sum =
      p.bfloat16 ? SumColumns<BFloat16, float, ByEdge> : SumColumns<float, float, ByEdge>;
  for (int64_t head = 0; head < p.heads; ++head)
    sum(ByEdge{p, head}, p.by_column, p.out, first, last, head * head_width,
        (head + 1) * head_width);
}

inline void Peaks(const Product& p, int64_t first, int64_t last) {
  FoldRows(p, first, last, -__builtin_inff(), [](Floats peak, Floats message, auto...) {
    return (message > peak) | (message != message) ? message : peak;  // NaN wins, as in XLA.
  });
}

inline void Dots(const Product& p, int64_t first, int64_t last) {
  const float* dense = static_cast<const float*>(p.by_column);
  const int64_t head_width = p.width / p.heads;
  for (int64_t row = first; row < last; ++row) {
    const float* own = p.by_row + row * p.width;
    for (int64_t entry = Begin(p.rows, row), end = End(p.rows, row); entry < end; ++entry) {
      Prefetch(dense + Upcoming(p.rows, entry) * p.width, p.width);
      const float* other = dense + p.rows.columns[entry] * p.width;
      for (int64_t head = 0; head < p.heads; ++head) {
        Floats sum = {};
        for (int64_t i = head * head_width, stop = i + head_width; i < stop; i += kLanes) {
          const int count = Min(kLanes, stop - i);
          const Floats terms = Load(own + i, count) * Load(other + i, count);
          sum += p.gate.senders ? Gated(p, row, entry, i, count, terms) : terms;
        }
        p.out[Slot(p.rows, entry) * p.heads + head] = Total(sum);
      }
    }
  }
}

}  // namespace jgraph::JGRAPH_ISA
