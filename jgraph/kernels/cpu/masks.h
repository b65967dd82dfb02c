// Dropout, with a ReLU before it if that is wanted, as a mask of one bit for each value.
#pragma once

#include "loops.h"
#include "vectors.h"

namespace jgraph::JGRAPH_ISA {

inline uint32_t AsBits(Ints truths) {
#if defined(__AVX512F__)
  return _mm512_movepi32_mask(__m512i(truths));
#elif defined(__AVX2__)
  return _mm256_movemask_ps(__m256(truths));
#else
  return Total(truths & (1 << LaneNumbers()));
#endif
}

template <typename T>
__attribute__((flatten)) void DrawRows(const Mask m, int64_t first, int64_t last) {
  const int64_t words = (m.width + 15) / 16;
  const float* column_seeds = reinterpret_cast<const float*>(m.column_seeds);
  for (int64_t row = first; row < last; ++row) {
    const T* x = static_cast<const T*>(m.x) + row * m.width;
    const uint32_t row_seed = m.row_seeds[row];
    const auto draw = [&](int64_t start, int64_t columns) {
      uint32_t bits = 0;
      OverColumns(columns, [&](int64_t i, int count) {
        Ints kept = Mix(row_seed + Words(Get(column_seeds + start + i, count))) >= m.threshold;
        if (m.x) kept &= ~(Get(x + start + i, count) <= 0);  // NaN stays NaN.
        bits |= (AsBits(kept) & ((1u << count) - 1)) << i;
      });
      m.bits[row * words + start / 16] = bits;
    };
    int64_t start = 0;
    for (; start + 16 <= m.width; start += 16) draw(start, 16);
    if (start < m.width) draw(start, m.width - start);
  }
}

template <typename T>
__attribute__((flatten)) void ApplyToRows(const Mask m, int64_t first, int64_t last) {
  const int64_t words = (m.width + 15) / 16;
  for (int64_t row = first; row < last; ++row) {
    const T* x = static_cast<const T*>(m.x) + row * m.width;
    T* out = static_cast<T*>(m.out) + row * m.width;
    OverColumns(m.width, [&](int64_t c, int count) {
      const int bits = m.bits[row * words + c / 16] >> c % 16;
      const Floats scaled = Get(x + c, count) * m.gain;
      Store(out + c, (bits & (1 << LaneNumbers())) != 0 ? scaled : Floats{}, count);
    });
  }
}

inline void DrawMask(const Mask& m, int64_t first, int64_t last) {
  (m.bfloat16 ? DrawRows<BFloat16> : DrawRows<float>)(m, first, last);
}

inline void ApplyMask(const Mask& m, int64_t first, int64_t last) {
  (m.bfloat16 ? ApplyToRows<BFloat16> : ApplyToRows<float>)(m, first, last);
}

}  // namespace jgraph::JGRAPH_ISA
