// The sparse handlers on a GPU. With JGRAPH_ON_HOST they are handlers for a CPU, for the tests.
#include "../cpu/calls.h"
#include "launch.h"

namespace jgraph {
namespace {

struct Gpu {
#if defined(JGRAPH_ON_HOST)
  using Tag = ffi::ThreadPool;
  using Context = ffi::ThreadPool;
  static CUstream_st* Stream(Context&) { return nullptr; }
#else
  using Tag = ffi::PlatformStream<CUstream_st*>;
  using Context = CUstream_st*;
  static CUstream_st* Stream(Context& stream) { return stream; }
#endif

  static ffi::Error Status(const char* error) {
    return error ? ffi::Error::Internal(error) : ffi::Error::Success();
  }
  static void Prepare(Context& context, FloatsOut& result, bool zeroed) {
    if (zeroed) cuda::Zero(Stream(context), result->typed_data(), result->element_count());
  }
  static ffi::Error Multiply(Context& context, const Product& product, Kind kind) {
    return Status(cuda::Launch(Stream(context), product, kind));
  }
  static ffi::Error Attend(Context& context, const Attention& attention, Pass pass) {
    return Status(cuda::Launch(Stream(context), attention, pass));
  }
  static ffi::Error Pack(Context& context, const Packing& packing) {
    return Status(cuda::Launch(Stream(context), packing));
  }
};

}  // namespace

JGRAPH_SPARSE_HANDLERS(Gpu);

}  // namespace jgraph
