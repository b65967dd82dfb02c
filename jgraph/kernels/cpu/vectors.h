// The widest float vector of the instruction set being compiled, and its loads and stores.
//
// Everything lives in that set's namespace and no template of the standard library is used:
// the linker would otherwise keep one copy, perhaps with instructions that this CPU lacks.
#pragma once

#include <cstdint>
#include <cstring>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

namespace jgraph::JGRAPH_ISA {

// kBlock vectors of running sums fit in the registers.
#if defined(__AVX512F__)
constexpr int kLanes = 16, kBlock = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kBlock = 8;
#else
constexpr int kLanes = 4, kBlock = 8;
#endif

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));
using BFloat16 = uint16_t;

inline int64_t Min(int64_t a, int64_t b) { return a < b ? a : b; }

inline Floats Splat(float value) { return value - Floats{}; }

inline Floats Widen(Halves halves) {
#if defined(__AVX512F__)
  return Floats(Words(_mm512_maskz_cvtepu16_epi32(0xffff, __m256i(halves))) << 16);
#elif defined(__AVX2__)
  return Floats(Words(_mm256_cvtepu16_epi32(__m128i(halves))) << 16);
#else
  return Floats(__builtin_convertvector(halves, Words) << 16);
#endif
}

inline Floats Load(const float* from) {
  Floats values;
  std::memcpy(&values, from, sizeof values);
  return values;
}

inline Floats Load(const BFloat16* from) {
  Halves halves;
  std::memcpy(&halves, from, sizeof halves);
  return Widen(halves);
}

inline void Store(float* to, Floats values) { std::memcpy(to, &values, sizeof values); }

// With a count, only that many lanes (1 to kLanes) touch memory, and the others load as zero.
#if defined(__AVX512F__)

inline __mmask16 FirstLanes(int count) { return (1u << count) - 1; }
inline Floats Load(const float* from, int count) {
  return _mm512_maskz_loadu_ps(FirstLanes(count), from);
}
inline Floats Load(const BFloat16* from, int count) {
  return Widen(Halves(_mm256_maskz_loadu_epi16(FirstLanes(count), from)));
}
inline void Store(float* to, Floats values, int count) {
  _mm512_mask_storeu_ps(to, FirstLanes(count), values);
}

#else

template <typename T>
inline Floats Load(const T* from, int count) {
  if (count == kLanes) return Load(from);
  T lanes[kLanes] = {};
  for (int i = 0; i < count; ++i) lanes[i] = from[i];
  return Load(lanes);
}

#if defined(__AVX2__)
inline Floats Load(const float* from, int count) {
  const __m256i lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
  return _mm256_maskload_ps(from, _mm256_cmpgt_epi32(_mm256_set1_epi32(count), lanes));
}
#endif

inline void Store(float* to, Floats values, int count) {
  if (count == kLanes) return Store(to, values);
  for (int i = 0; i < count; ++i) to[i] = values[i];
}

#endif

inline float Total(Floats values) {
#if defined(__AVX512F__)
  const __m256 eight = _mm512_extractf32x8_ps(values, 0) + _mm512_extractf32x8_ps(values, 1);
#elif defined(__AVX2__)
  const __m256 eight = values;
#endif
#if defined(__AVX2__)
  __m128 four = _mm256_castps256_ps128(eight) + _mm256_extractf128_ps(eight, 1);
  four += _mm_movehl_ps(four, four);
  return four[0] + four[1];
#else
  return (values[0] + values[2]) + (values[1] + values[3]);
#endif
}

}  // namespace jgraph::JGRAPH_ISA
