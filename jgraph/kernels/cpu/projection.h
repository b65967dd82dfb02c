// A dense layer on many rows, whose input may be masked. See projection.py.
//
// A block of rows is widened to float in the second cache, and meets the weights a panel of columns
// at a time. The 64 rows of a panel that one word of the mask stands for stay in the first cache,
// so a kept value costs little more than its multiplications, and a dropped one nothing.
#pragma once

#include <cstdlib>

#include "batches.h"

namespace jgraph::JGRAPH_ISA {

constexpr int kPanelVectors = kLanes == 16 ? 4 : 8, kPanel = kPanelVectors * kLanes;
constexpr int kWord = 64;

inline int64_t RoundUp(int64_t value, int64_t unit) { return (value + unit - 1) / unit * unit; }

// Rows of floats that start as zeros.
struct Scratch {
  const int64_t stride;
  float* const data;

  Scratch(int64_t rows, int64_t stride)
      : stride(stride),
        data(static_cast<float*>(aligned_alloc(64, RoundUp(4 * rows * stride, 64)))) {
    std::memset(data, 0, 4 * rows * stride);
  }
  Scratch(const Scratch&) = delete;
  ~Scratch() { free(data); }
  float* operator[](int64_t row) const { return data + row * stride; }
};

// An odd number of cache lines, so that a column's values do not compete for one set.
inline int64_t StrideFor(int64_t width) { return RoundUp(width, kWord) + 16; }

// The weights, one panel below the other.
struct Panels : Scratch {
  const int64_t terms;

  explicit Panels(const Projection& p)
      : Scratch(RoundUp(p.y.width, kPanel) / kPanel * p.x.width, kPanel), terms(p.x.width) {}
  float* At(int64_t term, int64_t column) const { return (*this)[column / kPanel * terms + term]; }

  void Read(const float* weights, int64_t width) {
    for (int64_t column = 0; column < width; column += kPanel)
      for (int64_t term = 0; term < terms; ++term)
        std::memcpy(At(term, column), weights + term * width + column,
                    4 * Min(kPanel, width - column));
  }
  void Write(float* weights, int64_t width) const {
    for (int64_t column = 0; column < width; column += kPanel)
      for (int64_t term = 0; term < terms; ++term)
        std::memcpy(weights + term * width + column, At(term, column),
                    4 * Min(kPanel, width - column));
  }
};

template <typename From, typename To>
inline void CopyRow(const From* from, To* to, int64_t width) {
  OverColumns(width, [=](int64_t c, int lanes) { Store(to + c, Get(from + c, lanes), lanes); });
}

// Runs body(a part's row, that part's columns of `whole`, their number) for each part.
template <typename Body>
inline void OverParts(const Side& side, int64_t row, float* whole, Body body) {
  for (int i = 0; i < side.count; whole += side.parts[i++].width) {
    const auto [data, width, bfloat16] = side.parts[i];
    if (bfloat16) body(static_cast<BFloat16*>(data) + row * width, whole, width);
    else body(static_cast<float*>(data) + row * width, whole, width);
  }
}

// Runs body(pixels, their columns of `whole`, their number) for each line of a patch, less padding.
template <typename Body>
inline void OverLines(const Patches& p, uint32_t row, float* whole, Body body) {
  const uint32_t line = row / uint32_t(p.across), image = line / uint32_t(p.down);
  const int64_t top = (line - image * p.down) * p.stride - p.size / 2;
  const int64_t left = (row - line * p.across) * p.stride - p.size / 2;
  const int64_t first = -Min(left, 0), last = Min(p.size, p.width - left);
  for (int64_t i = -Min(top, 0); i < Min(p.size, p.height - top); ++i)
    body(p.pixels + ((image * p.height + top + i) * p.width + left + first) * p.channels,
         whole + (i * p.size + first) * p.channels, (last - first) * p.channels);
}

inline void ReadRow(const Side& side, int64_t row, float* to) {
  const auto copy = [](auto* part, float* own, int64_t count) { CopyRow(part, own, count); };
  if (side.count) return OverParts(side, row, to, copy);
  for (int64_t c = 0; c < side.width; c += kLanes) Store(to + c, Floats{});
  OverLines(side.patches, row, to, copy);
}

// Patches overlap, so they are added to their pixels.
inline void WriteRow(const Side& side, int64_t row, float* from) {
  const auto copy = [](auto* part, float* own, int64_t count) { CopyRow(own, part, count); };
  if (side.count) return OverParts(side, row, from, copy);
  OverLines(side.patches, row, from, [](float* pixels, float* own, int64_t count) {
    OverColumns(count, [=](int64_t c, int lanes) {
      Store(pixels + c, Get(pixels + c, lanes) + Get(own + c, lanes), lanes);
    });
  });
}

// The mask's bits for the 64 columns from `first`.
inline uint64_t MaskWord(const Projection& p, int64_t row, int64_t first) {
  const int64_t shorts = (p.x.width + 15) / 16;
  const uint16_t* from = p.bits + row * shorts + first / 16;
  uint64_t word = 0;
  for (int i = 0; i < 4; ++i) word |= first / 16 + i < shorts ? uint64_t(from[i]) << 16 * i : 0;
  return word;
}

// The rows of a block of which the mask keeps anything. The others are not even read.
struct Kept {
  int count = 0;
  int64_t rows[kWord];

  // Takes rows from `next` on until the block is full, and calls skipped(row) for those between.
  template <typename Skipped>
  Kept(const Projection& p, int64_t& next, int64_t last, Skipped skipped) {
    for (; next < last && count < kWord; ++next) {
      bool any = !p.bits;
      for (int64_t first = 0; !any && first < p.x.width; first += kWord)
        any = MaskWord(p, next, first);
      if (any) rows[count++] = next;
      else skipped(next);
    }
  }
  void Words(const Projection& p, int64_t first, uint64_t* words) const {
    for (int i = 0; i < count; ++i) words[i] = MaskWord(p, rows[i], first);
  }
};

// Asks for the next block's rows of x and y, a few cache lines at each step of this block's work.
struct Ahead {
  const char *at[2 * Side::kMostParts], *end[2 * Side::kMostParts];
  int spans = 0, lines_a_step;

  Ahead(const Projection& p, int64_t first, int64_t last, int64_t steps) {
    int64_t bytes = 0;
    for (int i = 0; i < p.x.count + p.y.count; ++i, ++spans) {
      const auto part = i < p.x.count ? p.x.parts[i] : p.y.parts[i - p.x.count];
      const int64_t row_bytes = part.width * (part.bfloat16 ? 2 : 4);
      at[i] = static_cast<const char*>(part.data) + first * row_bytes;
      end[i] = at[i] + Min(kWord, last - first) * row_bytes;
      bytes += end[i] - at[i];
    }
    lines_a_step = bytes / 64 / (steps ? steps : 1) + 1;
  }
  __attribute__((always_inline)) void operator()() {
    if (!spans) return;
    const char* next = at[spans - 1];
    for (int i = 0; i < lines_a_step; ++i, next += 64) __builtin_prefetch(next, 0, 2);
    at[spans - 1] = next;
    spans -= next >= end[spans - 1];
  }
};

// How often a block's products call Ahead: for each row of a masked panel, or each dense tile.
inline int64_t Steps(const Projection& p) {
  const int64_t terms = RoundUp(p.x.width, kWord);
  return p.bits ? terms * (RoundUp(p.y.width, kPanel) / kPanel) : terms * p.y.width / (12 * kLanes);
}

// out += left · right, over only the terms whose bits are set in each row's word.
inline void MultiplyMasked(const Matrices& given, const uint64_t* words, Ahead& ahead) {
  WithVectors<kPanelVectors>(given.width, [m = given, words, &ahead](auto vectors) {
    constexpr int kVectors = vectors.value;
    for (int64_t row = 0; row < m.rows; ++row) {
      ahead();
      const float* left = m.left + row * m.left_by_row;
      float* out = m.out + row * m.out_by_row;
      Floats sums[kVectors];
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) sums[v] = Load(out + v * kLanes);
      for (uint64_t word = words[row]; word; word &= word - 1) {
        const int64_t term = __builtin_ctzll(word);
        const float factor = left[term * m.left_by_term], *right = m.right + term * kPanel;
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v) sums[v] += factor * Load(right + v * kLanes);
      }
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) Store(out + v * kLanes, sums[v]);
    }
  });
}

inline void Project(const Projection& p, int64_t first, int64_t last) {
  Panels weights(p);
  weights.Read(p.weights, p.y.width);
  const Scratch x(kWord, StrideFor(p.x.width)), y(kWord, StrideFor(p.y.width));
  const Scratch bias(1, y.stride);
  if (p.bias) CopyRow(p.bias, bias.data, p.y.width);
  uint64_t words[kWord];
  while (first < last) {
    const Kept kept(p, first, last, [&](int64_t row) { WriteRow(p.y, row, bias.data); });
    Ahead ahead(p, first, last, Steps(p));
    for (int i = 0; i < kept.count; ++i) {
      ReadRow(p.x, kept.rows[i], x[i]);
      CopyRow(bias.data, y[i], RoundUp(p.y.width, kLanes));
    }
    for (int64_t term = 0; term < p.x.width; term += kWord) {
      if (p.bits) kept.Words(p, term, words);
      for (int64_t column = 0; column < p.y.width; column += kPanel) {
        const Matrices m = {kept.count, Min(kWord, p.x.width - term),
                            Min(kPanel, RoundUp(p.y.width - column, kLanes)), x.stride, 1,
                            x.data + term, weights.At(term, column), y.data + column,
                            kPanel, y.stride, true};
        p.bits ? MultiplyMasked(m, words, ahead) : Multiply(m, ahead);
      }
    }
    for (int i = 0; i < kept.count; ++i) WriteRow(p.y, kept.rows[i], y[i]);
  }
}

// Bit j of word i becomes bit i of word j, by swapping ever smaller squares.
inline void Transpose(uint64_t* words) {
  uint64_t low = 0xffffffff;
  for (int size = 32; size; size /= 2, low ^= low << size)
    for (int start = 0; start < kWord; start += 2 * size)
      for (int i = start; i < start + size; ++i) {
        const uint64_t swapped = (words[i] >> size ^ words[i + size]) & low;
        words[i] ^= swapped << size, words[i + size] ^= swapped;
      }
}

// xᵀ·y over these rows, and below it the sums of y's columns, which are the bias's gradient.
inline void WeightGradient(const Projection& p, int64_t first, int64_t last, float* out) {
  const Panels gradient(p);
  const Scratch x(kWord, StrideFor(p.x.width)), row_of_y(1, StrideFor(p.y.width));
  const Scratch y(RoundUp(p.y.width, kPanel) / kPanel * kWord, kPanel), sums(2, row_of_y.stride);
  const int64_t width = RoundUp(p.y.width, kLanes), terms = RoundUp(p.x.width, kWord);
  const Scratch mask(1, 2 * terms);  // A word for each column of x, with a bit for each row.
  uint64_t* words = reinterpret_cast<uint64_t*>(mask.data);
  const auto add = [=](float* to, const float* from) {
    for (int64_t c = 0; c < width; c += kLanes) Store(to + c, Load(to + c) + Load(from + c));
  };
  const auto read_y = [&](int64_t row) {
    ReadRow(p.y, row, row_of_y.data);
    add(sums[0], row_of_y.data);
  };
  while (first < last) {
    const Kept kept(p, first, last, [&](int64_t row) { if (p.bias) read_y(row); });
    Ahead ahead(p, first, last, Steps(p));
    for (int i = 0; i < kept.count; ++i) {
      ReadRow(p.x, kept.rows[i], x[i]);
      read_y(kept.rows[i]);
      for (int64_t c = 0; c < width; c += kLanes)
        Store(y[c / kPanel * kWord + i] + c % kPanel, Load(row_of_y.data + c));
    }
    add(sums[1], sums[0]);  // Summing block by block keeps the rounding small.
    std::memset(sums[0], 0, 4 * width);
    for (int64_t term = 0; p.bits && term < terms; term += kWord) {
      std::memset(words + term, 0, 8 * kWord);
      kept.Words(p, term, words + term);
      Transpose(words + term);
    }
    for (int64_t column = 0; column < width; column += kPanel) {
      const Matrices m = {p.x.width, kept.count, Min(kPanel, width - column), 1, x.stride,
                          x.data, y[column / kPanel * kWord], gradient.At(0, column),
                          kPanel, kPanel, true};
      p.bits ? MultiplyMasked(m, words, ahead) : Multiply(m, ahead);
    }
  }
  gradient.Write(out, p.y.width);
  CopyRow(sums[1], out + p.x.width * p.y.width, p.y.width);
}

// x = y · weightsᵀ where the mask keeps a value, and zero elsewhere. Each such dot product is held
// as a vector of partial sums until the last panel is done.
inline void MaskedInputGradient(const Projection& p, int64_t first, int64_t last) {
  Panels weights(p);
  weights.Read(p.weights, p.y.width);
  const Scratch x(kWord, StrideFor(p.x.width)), y(kWord, StrideFor(p.y.width));
  const Scratch zeros(1, x.stride), partials(kWord * kWord, kLanes), totals(1, kWord * kWord);
  uint64_t words[kWord];
  while (first < last) {
    const Kept kept(p, first, last, [&](int64_t row) { WriteRow(p.x, row, zeros.data); });
    Ahead ahead(p, first, last, Steps(p));
    for (int i = 0; i < kept.count; ++i) {
      ReadRow(p.y, kept.rows[i], y[i]);
      CopyRow(zeros.data, x[i], RoundUp(p.x.width, kLanes));
    }
    for (int64_t term = 0; term < p.x.width; term += kWord) {
      kept.Words(p, term, words);
      float* end = partials.data;
      for (int64_t column = 0; column < p.y.width; column += kPanel) {
        const auto panel = weights.At(term, column);
        WithVectors<kPanelVectors>(p.y.width - column, [&, panel](auto vectors) {
          constexpr int kVectors = vectors.value;
          float* partial = partials.data;
          for (int i = 0, count = kept.count; i < count; ++i) {
            ahead();
            Floats own[kVectors];
#pragma GCC unroll 8
            for (int v = 0; v < kVectors; ++v) own[v] = Load(y[i] + column + v * kLanes);
            for (uint64_t word = words[i]; word; word &= word - 1, partial += kLanes) {
              const float* other = panel + __builtin_ctzll(word) * int64_t{kPanel};
              Floats sums[2] = {Load(partial), own[0] * Load(other)};
#pragma GCC unroll 8
              for (int v = 1; v < kVectors; ++v)
                sums[v < kVectors / 2] += own[v] * Load(other + v * kLanes);
              Store(partial, sums[0] + sums[1]);
            }
          }
          end = partial;
        });
      }
      float* total = totals.data;
      for (float* at = partials.data; at < end; at += 4 * kLanes, total += 4) {
        StoreTotals(total, Load(at), Load(at + kLanes), Load(at + 2 * kLanes),
                    Load(at + 3 * kLanes));
        for (int v = 0; v < 4; ++v) Store(at + v * kLanes, Floats{});
      }
      total = totals.data;
      for (int i = 0; i < kept.count; ++i)
        for (uint64_t word = words[i]; word; word &= word - 1)
          x[i][term + __builtin_ctzll(word)] = *total++;
    }
    for (int i = 0; i < kept.count; ++i) WriteRow(p.x, kept.rows[i], x[i]);
  }
}

}  // namespace jgraph::JGRAPH_ISA
