// Dense products and BatchNorm for a batch of small graphs, which fits one core's cache.
#pragma once

#include "entries.h"

namespace jgraph::JGRAPH_ISA {

// kRows x kVectors running sums stay in registers. Only the last vector may be partial.
template <int kRows, int kVectors, bool kPartial>
inline void MultiplyBlock(const Matrices& m, int64_t row, int64_t column, int64_t first,
                          int64_t last, int lanes) {
  const auto load = [=](const float* from, int vector) {
    return kPartial && vector == kVectors - 1 ? Load(from + vector * kLanes, lanes)
                                              : Load(from + vector * kLanes);
  };
  const int64_t by_row = m.left_by_row, by_term = m.left_by_term, width = m.out_by_row;
  const bool adds = first || m.adds;
  float* out = m.out + row * width + column;
  Floats sums[kRows][kVectors];
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i)
    for (int j = 0; j < kVectors; ++j) sums[i][j] = adds ? load(out + i * width, j) : Floats{};
  const float *left = m.left + row * by_row + first * by_term;
  const float* right = m.right + first * m.right_by_term + column;
  for (int64_t term = first; term < last; ++term, left += by_term, right += m.right_by_term) {
    Floats factors[kVectors];
    for (int j = 0; j < kVectors; ++j) factors[j] = load(right, j);
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i)
      for (int j = 0; j < kVectors; ++j) sums[i][j] += left[i * by_row] * factors[j];
  }
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i)
    for (int j = 0; j < kVectors; ++j)
      Store(out + i * width + j * kLanes, sums[i][j],
            kPartial && j == kVectors - 1 ? lanes : kLanes);
}

template <int kRows, typename Between>
inline void MultiplyRows(const Matrices& m, int64_t row, int64_t first, int64_t last,
                         Between& between) {
  int64_t column = 0;
  for (; column + 2 * kLanes <= m.width; column += 2 * kLanes, between())
    MultiplyBlock<kRows, 2, false>(m, row, column, first, last, kLanes);
  for (; column < m.width; column += kLanes)
    MultiplyBlock<kRows, 1, true>(m, row, column, first, last, Min(kLanes, m.width - column));
}

// Calls between() after each block.
template <typename Between>
__attribute__((flatten)) void Multiply(const Matrices m, Between&& between) {
  constexpr int64_t kTerms = 64;  // So many rows of both factors stay in the first cache.
  for (int64_t first = 0; first < m.terms; first += kTerms) {
    const int64_t last = Min(first + kTerms, m.terms);
    int64_t row = 0;
    for (; row + 6 <= m.rows; row += 6) MultiplyRows<6>(m, row, first, last, between);
    for (; row + 4 <= m.rows; row += 4) MultiplyRows<4>(m, row, first, last, between);
    for (; row < m.rows; ++row) MultiplyRows<1>(m, row, first, last, between);
  }
}

// A tall xᵀ·g reads both factors down their columns, so their next rows are asked for in order.
inline void MultiplyInCache(const Matrices& m) {
  if (m.left_by_term == 1) return Multiply(m, [] {});
  const int64_t blocks = (m.rows / 6 + 1) * (m.width / (2 * kLanes) + 1);
  for (int64_t first = 0; first < m.terms; first += 64) {
    Matrices run = m;
    run.terms = Min(64, m.terms - first), run.adds = first > 0;
    run.left += first * m.left_by_term, run.right += first * m.right_by_term;
    const int64_t count = 64 / blocks + 2, last = Min(first + 128, m.terms);
    int64_t next = first + 64;
    Multiply(run, [&] {
      for (int64_t i = 0; i < count && next < last; ++i, ++next) {
        Prefetch(m.left + next * m.left_by_term, m.rows);
        Prefetch(m.right + next * m.right_by_term, m.width);
      }
    });
  }
}

// Sums two terms(offset, column, lanes) over the real rows. They are taken in runs, which keeps the
// rounding small, and a few vectors of a row at a time, which keeps the sums in registers.
template <typename Terms>
inline void SumRealRows(const Norm& n, float* firsts, float* seconds, Terms terms) {
  for (int64_t column = 0; column < n.width; ++column) firsts[column] = seconds[column] = 0;
  for (int64_t start = 0; start < n.rows; start += 32) {
    const auto sum = [&](auto vectors, int64_t column, int lanes) {
      Floats first[vectors.value] = {}, second[vectors.value] = {};
      for (int64_t row = start; row < Min(start + 32, n.rows); ++row)
        for (int64_t v = 0, c = column; v < vectors.value && n.real[row]; ++v, c += kLanes)
          terms(row * n.stride + c, c, lanes, first[v], second[v]);
      for (int v = 0; v < vectors.value; ++v, column += kLanes) {
        Store(firsts + column, Get(firsts + column, lanes) + first[v], lanes);
        Store(seconds + column, Get(seconds + column, lanes) + second[v], lanes);
      }
    };
    int64_t column = 0;
    for (; column + 4 * kLanes <= n.width; column += 4 * kLanes) sum(Constant<4>{}, column, kLanes);
    for (; column < n.width; column += kLanes)
      sum(Constant<1>{}, column, Min(kLanes, n.width - column));
  }
}

// Stores value(offset, column, lanes) in the real rows, and zeros in the others.
template <typename Value>
inline void FillRows(const Norm& n, Value value) {
  for (int64_t row = 0, at = 0; row < n.rows; ++row, at += n.stride) {
    const auto fill = [&](int64_t c, int lanes) {
      Store(n.out + at + c, value(at + c, c, lanes), lanes);
    };
    if (n.real[row]) OverColumns(n.width, fill);
    else std::memset(n.out + at, 0, 4 * n.width);
  }
}

inline float ShareOfOneRow(const Norm& n) {
  int64_t count = 0;
  for (int64_t row = 0; row < n.rows; ++row) count += n.real[row];
  return 1.0f / (count ? count : 1);
}

__attribute__((flatten)) inline void Normalise(const Norm& given) {
  const Norm n = given;  // A copy, which no store can alias.
  const int64_t width = n.width;
  float *mean = n.columns, *var = mean + n.stride, *gain = var + n.stride;
  const float share = ShareOfOneRow(n);
  SumRealRows(n, mean, gain, [=](int64_t at, int64_t, int lanes, Floats& sum, Floats&) {
    sum += Get(n.x + at, lanes);
  });
  for (int64_t c = 0; c < width; ++c) mean[c] *= share;
  SumRealRows(n, var, gain, [=](int64_t at, int64_t c, int lanes, Floats& sum, Floats&) {
    const Floats centred = Get(n.x + at, lanes) - Get(mean + c, lanes);
    sum += centred * centred;
  });
  for (int64_t c = 0; c < width; ++c)
    gain[c] = n.scale[c] / __builtin_sqrtf((var[c] *= share) + n.epsilon);
  FillRows(n, [=](int64_t at, int64_t c, int lanes) {
    const Floats centred = Get(n.x + at, lanes) - Get(mean + c, lanes);
    const Floats y = centred * Get(gain + c, lanes) + Get(n.shift + c, lanes);
    return n.relu ? (y < 0 ? Floats{} : y) : y;  // NaN stays NaN.
  });
}

__attribute__((flatten)) inline void NormaliseBack(const Norm& given) {
  const Norm n = given;
  const int64_t width = n.width;
  const float *mean = n.moments, *var = mean + n.stride, *gain = var + n.stride;
  float *by_scale = n.columns, *by_shift = by_scale + n.stride, *tilt = by_shift + n.stride;
  const float share = ShareOfOneRow(n);
  const auto slope = [=](int64_t at, int64_t c, int lanes, Floats centred) {
    const Floats y = centred * Get(gain + c, lanes) + Get(n.shift + c, lanes);
    const Floats by_y = Get(n.by_y + at, lanes);
    return n.relu ? (y > 0 ? by_y : Floats{}) : by_y;
  };
  SumRealRows(n, by_scale, by_shift, [=](int64_t at, int64_t c, int lanes, Floats& a, Floats& b) {
    const Floats centred = Get(n.x + at, lanes) - Get(mean + c, lanes);
    const Floats own = slope(at, c, lanes, centred);
    a += own * centred, b += own;
  });
  for (int64_t c = 0; c < width; ++c) {
    tilt[c] = by_scale[c] * share / (var[c] + n.epsilon);
    by_scale[c] /= __builtin_sqrtf(var[c] + n.epsilon);
  }
  FillRows(n, [=](int64_t at, int64_t c, int lanes) {
    const Floats centred = Get(n.x + at, lanes) - Get(mean + c, lanes);
    const Floats common = Get(by_shift + c, lanes) * share + centred * Get(tilt + c, lanes);
    return (slope(at, c, lanes, centred) - common) * Get(gain + c, lanes);
  });
}

}  // namespace jgraph::JGRAPH_ISA
