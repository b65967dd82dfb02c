// Stochastic rounding of rows to 1, 2, 4 or 8 bits, as quantiser.py defines it. Little-endian.
#pragma once

#include "loops.h"
#include "vectors.h"

namespace jgraph::JGRAPH_ISA {

// Columns are taken this many at a time, with one byte each for their levels.
constexpr int kStretch = 256;

// The low `bits` bits of each `field`-bit field of a word.
constexpr uint64_t LowBits(int bits, int field) {
  uint64_t mask = 0;
  for (int at = 0; at < 64; at += field) mask |= (~uint64_t{0} >> (64 - bits)) << at;
  return mask;
}

// Eight levels, one in each byte, become kBits bytes: neighbours are joined three times over.
template <int kBits>
inline uint64_t Squeeze(uint64_t x) {
  x = (x | x >> (8 - kBits)) & LowBits(2 * kBits, 16);
  x = (x | x >> (16 - 2 * kBits)) & LowBits(4 * kBits, 32);
  return (x | x >> (32 - 4 * kBits)) & LowBits(8 * kBits, 64);
}

template <int kBits>
inline uint64_t Spread(uint64_t x) {
  x = (x | x << (32 - 4 * kBits)) & LowBits(4 * kBits, 32);
  x = (x | x << (16 - 2 * kBits)) & LowBits(2 * kBits, 16);
  return (x | x << (8 - kBits)) & LowBits(kBits, 8);
}

inline Bytes Narrow(Ints values) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  const __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128(__m256i(values)),
                                         _mm256_extracti128_si256(__m256i(values), 1));
  return Bytes(_mm_cvtsi128_si64(_mm_packus_epi16(halves, halves)));
#else
  return __builtin_convertvector(values, Bytes);
#endif
}

inline Ints WidenBytes(const uint8_t* from) {
  Bytes bytes;
  std::memcpy(&bytes, from, sizeof bytes);
#if defined(__AVX512F__)
  return Ints(_mm512_maskz_cvtepu8_epi32(0xffff, __m128i(bytes)));
#elif defined(__AVX2__)
  return Ints(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(int64_t(bytes))));
#else
  return __builtin_convertvector(bytes, Ints);
#endif
}

template <int kBits>
void QuantiseRows(const Packing p, int64_t first, int64_t last) {
  constexpr float kTop = (1 << kBits) - 1;
  const uint32_t seed = *p.seed;
  for (int64_t row = first; row < last; ++row) {
    const float* from = p.floats + row * p.width;
    uint8_t* to = p.bytes + row * p.row_bytes;
    Floats low = Splat(from[0]), high = low, poison = {};
    Words checksum = {};
    for (int64_t i = 0; i < p.width; i += kLanes) {
      const int count = Min(kLanes, p.width - i);
      const Floats x = Load(from + i, count), real = LaneNumbers() < count ? x : Splat(from[0]);
      low = Smaller(low, real), high = Larger(high, real);
      poison += x - x;  // NaN if any value is not finite.
      checksum += Words(x);
    }
    const float minimum = -Largest(-low) + Total(poison);
    const float range[2] = {minimum, (Largest(high) - minimum) * (1 / kTop)};
    const uint32_t row_seed = Mix(Mix(uint32_t(row) ^ seed) + Total(checksum));
    const float step = range[1] > 0 ? range[1] : __builtin_inff();

    for (int64_t start = 0; start < p.width; start += kStretch) {
      const int columns = Min(kStretch, p.width - start);
      uint8_t levels[kStretch] = {}, packed[kStretch];
      for (int i = 0; i < columns; i += kLanes) {
        const int count = Min(kLanes, columns - i);
        const Words draws = Mix(row_seed + Mix(Words(LaneNumbers() + int(start + i)) ^ seed));
        const Floats noise = __builtin_convertvector(Ints(draws >> 8), Floats) * 0x1p-24f;
        const Floats level = (Load(from + start + i, count) - minimum) / step + noise;
        const Floats clipped = Smaller(Larger(level, Floats{}), Splat(kTop));
        const Bytes bytes = Narrow(__builtin_convertvector(clipped, Ints) & (LaneNumbers() < count));
        std::memcpy(levels + i, &bytes, sizeof bytes);
      }
      for (int i = 0; i < (columns + 7) / 8; ++i) {
        uint64_t word;
        std::memcpy(&word, levels + 8 * i, 8);
        word = Squeeze<kBits>(word);
        std::memcpy(packed + kBits * i, &word, kBits);
      }
      std::memcpy(to + start * kBits / 8, packed, (columns * kBits + 7) / 8);
    }
    std::memcpy(to + p.row_bytes - sizeof range, range, sizeof range);
  }
}

template <int kBits>
void DequantiseRows(const Packing p, int64_t first, int64_t last) {
  for (int64_t row = first; row < last; ++row) {
    const uint8_t* from = p.bytes + row * p.row_bytes;
    float range[2];
    std::memcpy(range, from + p.row_bytes - sizeof range, sizeof range);
    for (int64_t start = 0; start < p.width; start += kStretch) {
      const int columns = Min(kStretch, p.width - start);
      uint8_t levels[kStretch] = {};
      // The last word may reach past the levels, but not past the range that follows them.
      for (int i = 0; i < (columns + 7) / 8; ++i) {
        uint64_t word = 0;
        std::memcpy(&word, from + (start / 8 + i) * kBits, kBits);
        word = Spread<kBits>(word);
        std::memcpy(levels + 8 * i, &word, 8);
      }
      for (int i = 0; i < columns; i += kLanes) {
        const Floats level = __builtin_convertvector(WidenBytes(levels + i), Floats);
        Store(p.floats + row * p.width + start + i, range[0] + level * range[1],
              Min(kLanes, columns - i));
      }
    }
  }
}

inline void Quantise(const Packing& p, int64_t first, int64_t last) {
  constexpr decltype(&QuantiseRows<1>) kLoops[] = {QuantiseRows<1>, QuantiseRows<2>,
                                                   QuantiseRows<4>, QuantiseRows<8>};
  kLoops[__builtin_ctz(p.bits)](p, first, last);
}

inline void Dequantise(const Packing& p, int64_t first, int64_t last) {
  constexpr decltype(&DequantiseRows<1>) kLoops[] = {DequantiseRows<1>, DequantiseRows<2>,
                                                     DequantiseRows<4>, DequantiseRows<8>};
  kLoops[__builtin_ctz(p.bits)](p, first, last);
}

}  // namespace jgraph::JGRAPH_ISA
