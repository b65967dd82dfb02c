// Starts a block for every kWarps rows: on a GPU, or one after another if compiled as plain C++.
#include "launch.h"

#include "attention.h"
#include "products.h"
#include "quantiser.h"

namespace jgraph::cuda {
namespace {

template <typename Job>
struct RowBlocks {
  Job job;
  Rows rows;
  Seating seating;
  using Shared = typename Job::State[kWarps][kLanes];

  JGRAPH_DEVICE void Run(int64_t block, Shared& shared) const {
    RunBlock(job, rows, seating, block, shared);
  }
};

struct PackedBlocks {
  Packing packing;
  using Shared = char;

  JGRAPH_DEVICE void Run(int64_t block, Shared&) const {
    EachThread([&](int warp, int lane) {
      const int64_t row = block * kWarps + warp;
      if (row >= packing.rows) return;
      if (packing.seed) Quantise(packing, row, lane);
      else Dequantise(packing, row, lane);
    });
  }
};

#if defined(__CUDACC__)
template <typename Blocks>
__global__ void __launch_bounds__(kThreads) Kernel(const Blocks blocks) {
  __shared__ typename Blocks::Shared shared;
  blocks.Run(blockIdx.x, shared);
}
#endif

template <typename Blocks>
const char* Start([[maybe_unused]] CUstream_st* stream, int64_t rows, const Blocks& blocks) {
  const int64_t count = (rows + kWarps - 1) / kWarps;
#if defined(__CUDACC__)
  if (count) Kernel<<<count, kThreads, 0, stream>>>(blocks);
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
#else
  for (int64_t block = 0; block < count; ++block) {
    typename Blocks::Shared shared;
    blocks.Run(block, shared);
  }
  return nullptr;
#endif
}

template <typename Job>
const char* OverRows(CUstream_st* stream, Job job, const Rows& rows, Seating seating) {
  return Start(stream, rows.count, RowBlocks<Job>{job, rows, seating});
}

}  // namespace

void Zero([[maybe_unused]] CUstream_st* stream, float* values, int64_t count) {
  if (!count) return;
#if defined(__CUDACC__)
  cudaMemsetAsync(values, 0, count * sizeof(float), stream);
#else
  memset(values, 0, count * sizeof(float));
#endif
}

const char* Launch(CUstream_st* stream, const Product& p, Kind kind) {
  const Seating seating(p.heads, p.width / p.heads);
  if (kind == Kind::kSums) return OverRows(stream, Sums{{p}}, p.rows, seating);
  if (kind == Kind::kPeaks) return OverRows(stream, Peaks{{p}}, p.rows, seating);
  return OverRows(stream, Dots{{p}}, p.rows, seating);
}

const char* Launch(CUstream_st* stream, const Attention& a, Pass pass) {
  if (a.bias && a.bias_heads != a.heads) return "the bias needs a column for each head";
  const Seating seating(a.heads, a.key_width > a.value_width ? a.key_width : a.value_width);
  if (pass == Pass::kForward) return OverRows(stream, Attend{{a}}, a.rows, seating);
  if (pass == Pass::kBySender) return OverRows(stream, AttendBack<true>{{a}}, a.rows, seating);
  return OverRows(stream, AttendBack<false>{{a}}, a.rows, seating);
}

const char* Launch(CUstream_st* stream, const Packing& packing) {
  return Start(stream, packing.rows, PackedBlocks{packing});
}

}  // namespace jgraph::cuda
