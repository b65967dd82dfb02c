// One lane's share of packing or unpacking a row, as quantiser.py defines it. Little-endian.
#pragma once

#include "warps.h"

namespace jgraph::cuda {

JGRAPH_DEVICE uint32_t Mix(uint32_t x) {
  x = (x ^ (x >> 16)) * 0x85EBCA6Bu;
  x = (x ^ (x >> 13)) * 0xC2B2AE35u;
  return x ^ (x >> 16);
}

JGRAPH_DEVICE void Quantise(const Packing& p, int64_t row, int lane) {
  const float* from = p.floats + row * p.width;
  const auto over_row = [&](auto start, auto term, auto join) {
    const auto own = [&](int member) {
      auto value = start;
      for (int64_t c = member; c < p.width; c += kLanes) value = join(value, term(from[c]));
      return value;
    };
    return Across(lane, kLanes, own, join);
  };
  const auto larger = [](float a, float b) { return a > b || a != a ? a : b; };  // NaN wins.
  const float minimum = -over_row(-Infinity(), [](float x) { return -x; }, larger);
  const float maximum = over_row(-Infinity(), [](float x) { return x; }, larger);
  const uint32_t checksum = over_row(0u, [](float x) { return Bits<uint32_t>(x); },
                                     [](uint32_t a, uint32_t b) { return a + b; });
  const uint32_t seed = *p.seed, row_seed = Mix(Mix(uint32_t(row) ^ seed) + checksum);
  const float top = (1 << p.bits) - 1, step = (maximum - minimum) * (1 / top);
  const int per_byte = 8 / p.bits;

  uint8_t* to = p.bytes + row * p.row_bytes;
  for (int64_t byte = lane; byte < p.row_bytes - 8; byte += kLanes) {
    uint32_t packed = 0;
    for (int64_t i = 0, c = byte * per_byte; i < per_byte && c < p.width; ++i, ++c) {
      const float noise = (Mix(row_seed + Mix(uint32_t(c) ^ seed)) >> 8) * 0x1p-24f;
      const float level = (from[c] - minimum) / (step > 0 ? step : Infinity()) + noise;
      packed |= uint32_t(fminf(fmaxf(level, 0), top)) << (i * p.bits);
    }
    to[byte] = packed;
  }
  if (lane < 8) to[p.row_bytes - 8 + lane] = Bits<uint32_t>(lane < 4 ? minimum : step) >> (lane % 4 * 8);
}

JGRAPH_DEVICE void Dequantise(const Packing& p, int64_t row, int lane) {
  const uint8_t* from = p.bytes + row * p.row_bytes;
  float range[2];
  memcpy(range, from + p.row_bytes - sizeof range, sizeof range);
  for (int64_t column = 4 * lane; column < p.width; column += 4 * kLanes) {
    Four values;
    for (int i = 0; i < 4; ++i) {  // Levels past the width are read from the range, and not stored.
      const int64_t bit = (column + i) * p.bits;
      values.at[i] = range[0] + (from[bit / 8] >> bit % 8 & ((1 << p.bits) - 1)) * range[1];
    }
    Store(p.floats + row * p.width, column, p.width, values);
  }
}

}  // namespace jgraph::cuda
