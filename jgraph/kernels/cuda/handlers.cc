// The FFI handlers on a GPU.
#include "../cpu/calls.h"
#include "launch.h"

namespace jgraph {
namespace {

struct Gpu {
  using Tag = ffi::PlatformStream<CUstream_st*>;

  struct Context {
    Context(CUstream_st* stream) : stream(stream) {}
    CUstream_st* stream;
    std::string error;  // The first of this call.
  };

  template <typename... Job>
  static ffi::Error Launch(Context& context, const Job&... job) {
    if (context.error.empty()) context.error = cuda::Launch(context.stream, job...);
    return context.error.empty() ? ffi::Error::Success() : ffi::Error::Internal(context.error);
  }

  static void Prepare(Context& context, FloatsOut& result, bool zeroed) {
    if (zeroed && context.error.empty())
      context.error = cuda::Zero(context.stream, result->typed_data(), result->element_count());
  }
  static ffi::Error Multiply(Context& context, const Product& product, Kind kind) {
    return Launch(context, product, kind);
  }
  static ffi::Error Attend(Context& context, const Attention& attention, Pass pass) {
    return Launch(context, attention, pass);
  }
  static ffi::Error Pack(Context& context, const Packing& packing) {
    return Launch(context, packing);
  }
};

}  // namespace

// Gives an error's text, which is empty on success and lasts until this thread's next call.
JGRAPH_EXPORT const char* jgraph_load(int ordinal, const void* image) {
  thread_local std::string error;
  error = cuda::Load(ordinal, image);
  return error.c_str();
}

JGRAPH_SPARSE_HANDLERS(Gpu);

}  // namespace jgraph
