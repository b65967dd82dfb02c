// What the handlers ask of the row loops, which exist for each instruction set and for CUDA.
#pragma once

#if defined(__CUDACC_RTC__)  // NVRTC has no standard headers.
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using int32_t = int;
using uint32_t = unsigned;
using int64_t = long;
using uintptr_t = unsigned long;
#else
#include <cstdint>
#endif

namespace jgraph {

// jgraph.tile.Rows, with the tile's choice of whether self-loops count.
struct Rows {
  const int32_t* bounds;
  const int32_t* columns;
  const int32_t* slots;  // Null when entry e's values lie in slot e.
  int64_t count;
  int64_t span;  // A row ends at bounds[2 * row + span]: 2 takes its loops, 1 leaves them out.
};

// Lets through only the (edge, column) pairs whose message equals their receiver's maximum.
struct Gate {
  const float* weights;  // Null for ones.
  const float* senders;  // Null when there is no gate.
  const float* peaks;
  bool transposed;  // Rows are senders.
};

// Dense arrays are row-major and `width` wide, each head taking width / heads columns.
struct Product {
  Rows rows;
  int64_t width, heads;
  const float* weights;     // [slots, heads], or null for ones.
  const void* by_column;    // The rows that Rows::columns points into.
  bool bfloat16;            // The type of by_column; otherwise float.
  const float* by_row;      // Only for dots.
  Gate gate;
  float* out;
};

enum class Kind { kSums, kPeaks, kDots };
enum class Pass { kForward, kByReceiver, kBySender };

// Softmax over each receiver's entries. See attention.py for the formulas.
struct Attention {
  Rows rows;
  const int32_t* owned;                   // So many leading rows get a self-loop. Null for none.
  int64_t heads, key_width, value_width;  // The widths are those of one head.
  bool additive;
  float scale, clip;  // If additive, the scale is that of negative scores only.
  const float *queries, *keys, *values;
  const float* bias;  // [slots, bias_heads], or null.
  int64_t bias_heads;
  const float *keep, *loop_keep;       // [slots, heads] and [receivers, heads]; the latter may be null.
  float *peaks, *means, *totals;       // The results of the forward pass.
  const float *by_means, *by_totals;   // Their cotangents.
  float* notes;  // [receivers, 3, heads]: what the receivers' pass leaves for the senders'.
  float *own_gradient, *other_gradient;  // By receiver: queries, bias. By sender: keys, values.
  struct { bool queries, keys, values; } bfloat16;  // Those that are not float.
};

// A packed row is ceil(width * bits / 8) bytes of levels, low bits first, then two floats: the
// row's minimum, and the step between levels.
struct Packing {
  int64_t rows, width, bits, row_bytes;
  const uint32_t* seed;  // Null to unpack.
  float* floats;
  uint8_t* bytes;
};

// out[rows, width] = left[rows, terms] right[terms, width], with these strides.
struct Matrices {
  int64_t rows, terms, width, left_by_row, left_by_term;
  const float *left, *right;
  float* out;
  int64_t right_by_term, out_by_row;
  bool adds;  // To what `out` holds.
};

// Images as a matrix with a row for each place of a square kernel, padded by half its size.
struct Patches {
  float* pixels;  // [images, height, width, channels]
  int64_t height, width, channels, size, stride;
  int64_t down, across;  // The places in one image.
};

// Row-major matrices that stand side by side as one, `width` columns in all. With none, patches.
struct Side {
  static constexpr int kMostParts = 4;
  struct { void* data; int64_t width; bool bfloat16; } parts[kMostParts];
  int count;
  int64_t width;
  Patches patches;
};

// y = x weights + bias. For the gradients, y holds the cotangents.
struct Projection {
  Side x, y;
  const uint16_t* bits;  // As in Mask: the values of x that count. Null for all.
  const float *weights, *bias;
};

// out[r] = receiver_scales[r] Σ sender_scales[c] x[c], over row r's columns. Without the rows' own
// loops, r itself is one of them.
struct Propagation {
  Rows rows;
  int64_t width;
  const float *sender_scales, *receiver_scales;  // Null for ones.
  const void* x;
  void* out;
  bool bfloat16;  // The type of both.
};

// See norm.py. Forward, `columns` gets the mean, the variance and the gain, which are the
// `moments` of the backward pass. There it gets the gradients of the scale and the shift.
struct Norm {
  int64_t rows, width, stride;  // A thread takes `width` columns of rows that are `stride` long.
  float epsilon;
  bool relu;
  const bool* real;
  const float *x, *scale, *shift, *moments, *by_y;
  float *out, *columns;
};

// See masks.py. Column c of a row is bit c % 16 of its word c / 16.
struct Mask {
  int64_t width;
  uint16_t* bits;
  const void* x;  // When drawing, null if there is no ReLU.
  void* out;
  bool bfloat16;  // The type of both.
  float gain;
  const uint32_t *row_seeds, *column_seeds;
  uint32_t threshold;
};

// Each loop computes rows [first, last). A row's entries are taken in order by one thread, so
// results do not depend on the number of threads.
struct Loops {
  const char* name;
  void (*sums)(const Product&, int64_t first, int64_t last);
  void (*peaks)(const Product&, int64_t first, int64_t last);
  void (*dots)(const Product&, int64_t first, int64_t last);
  void (*attend)(const Attention&, int64_t first, int64_t last);
  void (*attend_back_by_receiver)(const Attention&, int64_t first, int64_t last);
  void (*attend_back_by_sender)(const Attention&, int64_t first, int64_t last);
  void (*quantise)(const Packing&, int64_t first, int64_t last);
  void (*dequantise)(const Packing&, int64_t first, int64_t last);
  void (*draw_mask)(const Mask&, int64_t first, int64_t last);
  void (*apply_mask)(const Mask&, int64_t first, int64_t last);
  void (*propagate)(const Propagation&, int64_t first, int64_t last);
  void (*project)(const Projection&, int64_t first, int64_t last);
  void (*masked_input_gradient)(const Projection&, int64_t first, int64_t last);
  void (*weight_gradient)(const Projection&, int64_t first, int64_t last, float* out);
  void (*multiply)(const Matrices&);
  void (*normalise)(const Norm&);
  void (*normalise_back)(const Norm&);
};

#if !defined(__CUDACC_RTC__)
namespace plain { extern const Loops kLoops; }
namespace avx2 { extern const Loops kLoops; }
namespace avx512 { extern const Loops kLoops; }
#endif

}  // namespace jgraph
