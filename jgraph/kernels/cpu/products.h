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

// Sums `count` columns from `start` in kVectors registers, of which the last may be part full.
template <typename T, int kVectors>
void SumBlock(const Product& product, int64_t first, int64_t last, int64_t head, int64_t start,
              int count) {
  if constexpr (kVectors > 1) {
    if (count <= (kVectors - 1) * kLanes)
      return SumBlock<T, kVectors - 1>(product, first, last, head, start, count);
  }
  const Product p = product;  // A local copy cannot alias the output, so it stays in registers.
  const T* dense = static_cast<const T*>(p.by_column) + start;
  constexpr int kWhole = kVectors - 1;
  const int tail = count - kWhole * kLanes;
  for (int64_t row = first; row < last; ++row) {
    Floats sums[kVectors];
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) sums[v] = Floats{};
    for (int64_t entry = Begin(p.rows, row), end = End(p.rows, row); entry < end; ++entry) {
      Prefetch(dense + Upcoming(p.rows, entry) * p.width, kVectors * kLanes);
      const T* from = dense + p.rows.columns[entry] * p.width;
      const float weight = Weight(p, entry, head);
#pragma GCC unroll 16
      for (int v = 0; v < kWhole; ++v) sums[v] += weight * Load(from + v * kLanes);
      sums[kWhole] += weight * Load(from + kWhole * kLanes, tail);
    }
    float* to = p.out + row * p.width + start;
#pragma GCC unroll 16
    for (int v = 0; v < kWhole; ++v) Store(to + v * kLanes, sums[v]);
    Store(to + kWhole * kLanes, sums[kWhole], tail);
  }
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
  const auto block = p.bfloat16 ? SumBlock<BFloat16, kBlock> : SumBlock<float, kBlock>;
  for (int64_t head = 0; head < p.heads; ++head) {
    for (int64_t i = 0; i < head_width; i += kBlock * kLanes)
      block(p, first, last, head, head * head_width + i, Min(kBlock * kLanes, head_width - i));
  }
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
