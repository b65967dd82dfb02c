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

inline void DrawMask(const Mask& given, int64_t first, int64_t last) {
  const Mask m = given;
  const int64_t words = (m.width + 15) / 16;
  for (int64_t row = first; row < last; ++row) {
    for (int64_t word = 0; word < words; ++word) {
      uint32_t bits = 0;
      for (int64_t i = 0, c = 16 * word; i < 16 && c < m.width; i += kLanes, c += kLanes) {
        const int count = Min(kLanes, m.width - c);
        const Words seeds = Words(Load(reinterpret_cast<const float*>(m.column_seeds) + c, count));
        Ints kept = (Mix(m.row_seeds[row] + seeds) >= m.threshold) & (LaneNumbers() < count);
        if (m.x) kept &= ~(Load(m.x + row * m.width + c, count) <= 0);  // NaN stays NaN.
        bits |= AsBits(kept) << i;
      }
      m.bits[row * words + word] = bits;
    }
  }
}

inline void ApplyMask(const Mask& given, int64_t first, int64_t last) {
  const Mask m = given;
  const int64_t words = (m.width + 15) / 16;
  for (int64_t row = first; row < last; ++row) {
    for (int64_t c = 0, at = row * m.width; c < m.width; c += kLanes, at += kLanes) {
      const int count = Min(kLanes, m.width - c), bits = m.bits[row * words + c / 16] >> c % 16;
      const Floats scaled = Load(m.x + at, count) * m.gain;
      Store(m.out + at, (bits & (1 << LaneNumbers())) != 0 ? scaled : Floats{}, count);
    }
  }
}

}  // namespace jgraph::JGRAPH_ISA
