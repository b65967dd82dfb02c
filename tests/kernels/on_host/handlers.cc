// Lets XLA's CPU runtime call the installed GPU handlers, by giving them a stream.
//
// Each buffer is copied to an allocation of its own, whose ends AddressSanitizer guards. Results
// start as NaN, so a value that no thread writes shows.
#include <cstdlib>
#include <cstring>
#include <vector>

#include "xla/ffi/api/c_api.h"

extern "C" {
void* stream_of(int device);
XLA_FFI_Handler* wrapped[4];
int current_device;
}

namespace {

size_t Bytes(const XLA_FFI_Buffer& buffer) {
  size_t bytes = buffer.dtype == XLA_FFI_DataType_U8 ? 1 : buffer.dtype == XLA_FFI_DataType_BF16 ? 2 : 4;
  for (int64_t axis = 0; axis < buffer.rank; ++axis) bytes *= buffer.dims[axis];
  return bytes;
}

XLA_FFI_Error* OnDevice(XLA_FFI_Handler* handler, XLA_FFI_CallFrame* frame) {
  if (frame->extension_start) return handler(frame);  // XLA only asks for its metadata.
  XLA_FFI_Api api = *frame->api;
  api.XLA_FFI_Stream_Get = [](XLA_FFI_Stream_Get_Args* call) -> XLA_FFI_Error* {
    call->stream = stream_of(current_device);
    return nullptr;
  };
  const int64_t inputs = frame->args.size, all = inputs + frame->rets.size;
  const auto original = [&](int64_t i) {
    return static_cast<XLA_FFI_Buffer*>(i < inputs ? frame->args.args[i] : frame->rets.rets[i - inputs]);
  };
  std::vector<XLA_FFI_Buffer> copies(all);
  std::vector<void*> addresses(all);
  for (int64_t i = 0; i < all; ++i) {
    copies[i] = *original(i), addresses[i] = &copies[i];
    const size_t bytes = Bytes(copies[i]);
    copies[i].data = memset(malloc(bytes), 0xff, bytes);
    if (i < inputs && bytes) memcpy(copies[i].data, original(i)->data, bytes);
  }
  XLA_FFI_CallFrame own = *frame;
  own.api = &api, own.args.args = addresses.data(), own.rets.rets = addresses.data() + inputs;
  XLA_FFI_Error* error = handler(&own);
  for (int64_t i = 0; i < all; ++i) {
    if (i >= inputs && Bytes(copies[i])) memcpy(original(i)->data, copies[i].data, Bytes(copies[i]));
    free(copies[i].data);
  }
  return error;
}

}  // namespace

extern "C" {
XLA_FFI_Error* jgraph_product(XLA_FFI_CallFrame* frame) { return OnDevice(wrapped[0], frame); }
XLA_FFI_Error* jgraph_attention(XLA_FFI_CallFrame* frame) { return OnDevice(wrapped[1], frame); }
XLA_FFI_Error* jgraph_quantise(XLA_FFI_CallFrame* frame) { return OnDevice(wrapped[2], frame); }
XLA_FFI_Error* jgraph_dequantise(XLA_FFI_CallFrame* frame) { return OnDevice(wrapped[3], frame); }
}
