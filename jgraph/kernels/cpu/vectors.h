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
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));
using Bytes = uint8_t __attribute__((vector_size(kLanes)));
using BFloat16 = uint16_t;

template <int kValue> struct Constant { static constexpr int value = kValue; };

inline int64_t Min(int64_t a, int64_t b) { return a < b ? a : b; }

inline Floats Splat(float value) { return value - Floats{}; }

inline Floats Larger(Floats a, Floats b) { return a > b ? a : b; }
inline Floats Smaller(Floats a, Floats b) { return a < b ? a : b; }

inline Ints LaneNumbers() {
  Ints numbers;
  for (int i = 0; i < kLanes; ++i) numbers[i] = i;
  return numbers;
}

// values[lanes[i]] in lane i, the numbers taken modulo kLanes.
inline Floats Pick(Floats values, Ints lanes) {
#if defined(__AVX512F__)
  return _mm512_maskz_permutexvar_ps(0xffff, __m512i(lanes), values);
#elif defined(__AVX2__)
  return _mm256_permutevar8x32_ps(values, __m256i(lanes));
#else
  return Floats{values[lanes[0] & 3], values[lanes[1] & 3], values[lanes[2] & 3],
                values[lanes[3] & 3]};
#endif
}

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

// To the nearest bfloat16, and on a tie to the even one.
inline Halves ToBFloat16(Floats values) {
  const Words bits = Words(values);
  const Words nearest = bits + 0x7fff + (bits >> 16 & 1), quiet_nan = bits | 1 << 22;
  const Words rounded = (values == values ? nearest : quiet_nan) >> 16;
#if defined(__AVX2__) && !defined(__AVX512F__)
  const __m256i wide = __m256i(rounded);
  return Halves(_mm_packus_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1)));
#else
  return __builtin_convertvector(rounded, Halves);
#endif
}

inline void Store(BFloat16* to, Floats values) {
  const Halves halves = ToBFloat16(values);
  std::memcpy(to, &halves, sizeof halves);
}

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

inline void Store(BFloat16* to, Floats values, int count) {
  if (count == kLanes) return Store(to, values);
  const Halves halves = ToBFloat16(values);
  for (int i = 0; i < count; ++i) to[i] = halves[i];
}

// The same as Load, but a whole vector takes no mask.
template <typename T>
inline Floats Get(const T* from, int count) {
  return count == kLanes ? Load(from) : Load(from, count);
}

// Runs body(column, lanes) over a row.
template <typename Body>
inline void OverColumns(int64_t width, Body body) {
  int64_t column = 0;
  for (; column + kLanes <= width; column += kLanes) body(column, kLanes);
  if (column < width) body(column, int(width - column));
}

// Calls body with a constant: how many vectors hold so many columns, or at most kVectors.
template <int kVectors, typename Body>
inline void WithVectors(int64_t columns, Body body) {
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes) return WithVectors<kVectors - 1>(columns, body);
  }
  body(Constant<kVectors>{});
}

// For rows much shorter than a vector. A masked access waits for every cache line that the whole
// vector spans, so the usual head counts get an access of their own size.
inline Floats LoadShort(const float* from, int count) {
#if defined(__AVX512F__)
  if (count == 1) return _mm512_zextps128_ps512(_mm_load_ss(from));
  if (count == 4) return _mm512_zextps128_ps512(_mm_loadu_ps(from));
  if (count == 8) return _mm512_insertf32x8(Floats{}, _mm256_loadu_ps(from), 0);
#elif defined(__AVX2__)
  if (count == 1) return _mm256_zextps128_ps256(_mm_load_ss(from));
  if (count == 4) return _mm256_zextps128_ps256(_mm_loadu_ps(from));
#endif
  return Load(from, count);
}

inline void StoreShort(float* to, Floats values, int count) {
  if (count == 1) *to = values[0];
  else if (count == 4) std::memcpy(to, &values, 16);
  else if (kLanes >= 8 && count == 8) std::memcpy(to, &values, Min(32, sizeof values));
  else Store(to, values, count);
}

// Joins the lanes pairwise, halving the vector each time.
template <typename Vector, typename Join>
inline auto Reduce(Vector values, Join join) {
  using Lane = decltype(+values[0]);
  if constexpr (sizeof(Vector) == 2 * sizeof(Lane)) {
    return join(values[0], values[1]);
  } else {
    typedef Lane Half __attribute__((vector_size(sizeof(Vector) / 2)));
    Half halves[2];
    std::memcpy(halves, &values, sizeof values);
    return Reduce(join(halves[0], halves[1]), join);
  }
}

template <typename Vector>
inline auto Total(Vector values) {
  return Reduce(values, [](auto a, auto b) { return a + b; });
}
inline float Largest(Floats values) {
  return Reduce(values, [](auto a, auto b) { return a > b ? a : b; });
}

// The totals of four vectors, in a third of the instructions that they would take one by one.
inline void StoreTotals(float* to, Floats a, Floats b, Floats c, Floats d) {
#if defined(__AVX512F__)
  const auto join = [](Floats x, Floats y) {
    return _mm512_maskz_shuffle_ps(0xffff, x, y, 0x88) + _mm512_maskz_shuffle_ps(0xffff, x, y, 0xdd);
  };
  const Floats all = join(join(a, b), join(c, d));
  const __m256 two = _mm512_extractf32x8_ps(all, 0) + _mm512_extractf32x8_ps(all, 1);
#elif defined(__AVX2__)
  const __m256 two = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
#endif
#if defined(__AVX2__)
  _mm_storeu_ps(to, _mm256_castps256_ps128(two) + _mm256_extractf128_ps(two, 1));
#else
  to[0] = Total(a), to[1] = Total(b), to[2] = Total(c), to[3] = Total(d);
#endif
}

// The hash of hashing.py.
template <typename Word>
inline Word Mix(Word x) {
  x = (x ^ (x >> 16)) * 0x85EBCA6Bu;
  x = (x ^ (x >> 13)) * 0xC2B2AE35u;
  return x ^ (x >> 16);
}

// e^x for x <= 0, to a relative error of about 2e-7. It is 0 below -87, and NaN for NaN.
inline Floats Exp(Floats x) {
  constexpr float kRounder = 12582912.0f;  // Adding 1.5 * 2^23 leaves an integer in the low bits.
  const Floats shifted = x * 1.44269504f + kRounder, n = shifted - kRounder;
  const Floats r = (x - n * 0.693359375f) + n * 2.12194440e-4f;  // ln 2, in two parts.
  Floats series = Splat(1.0f / 720);
  series = series * r + 1.0f / 120;
  series = series * r + 1.0f / 24;
  series = series * r + 1.0f / 6;
  series = series * r + 0.5f;
  series = series * r + 1.0f;
  series = series * r + 1.0f;
  return x < -87.0f ? Floats{} : series * Floats((Words(shifted) + 127) << 23);
}

}  // namespace jgraph::JGRAPH_ISA
