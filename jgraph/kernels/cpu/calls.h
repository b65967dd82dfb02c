// What native.py passes to the sparse handlers, on a CPU or a GPU. It has checked shapes and types,
// and passes an empty buffer for an array that is absent.
#pragma once

#include <string_view>
#include <utility>

#include "loops.h"
#include "xla/ffi/api/ffi.h"

#define JGRAPH_EXPORT extern "C" __attribute__((visibility("default")))

namespace jgraph {

namespace ffi = xla::ffi;

using Ints = ffi::Buffer<ffi::S32>;
using Bytes = ffi::Buffer<ffi::U8>;
using Floats = ffi::Buffer<ffi::F32>;
using FloatsOut = ffi::ResultBuffer<ffi::F32>;

template <typename Buffer>
auto* OrNull(const Buffer& buffer) {
  return buffer.element_count() ? buffer.typed_data() : nullptr;
}

inline bool IsBfloat16(ffi::AnyBuffer buffer) { return buffer.element_type() == ffi::BF16; }
inline auto* Start(ffi::AnyBuffer buffer) { return static_cast<const float*>(buffer.untyped_data()); }

inline Rows MakeRows(Ints bounds, Ints columns, Ints slots, bool loops) {
  const int64_t count = bounds.element_count() / 2;
  return {bounds.typed_data(), columns.typed_data(), OrNull(slots), count, loops ? 2 : 1};
}

// Each of these unpacks a call for Device, whose Context is what XLA runs it on.
template <typename Device>
auto RunProduct(typename Device::Context context, Ints bounds, Ints columns, Ints slots,
                Floats weights, ffi::AnyBuffer by_column, Floats by_row, Floats gate_weights,
                Floats gate_senders, Floats gate_peaks, FloatsOut out, std::string_view kind,
                bool loops, bool transposed, int64_t heads) {
  const Product product = {
      MakeRows(bounds, columns, slots, loops),
      by_column.dimensions()[1],
      heads,
      OrNull(weights),
      by_column.untyped_data(),
      IsBfloat16(by_column),
      OrNull(by_row),
      {OrNull(gate_weights), OrNull(gate_senders), OrNull(gate_peaks), transposed},
      out->typed_data()};
  // No row visits the slots of padding or of loops that are left out.
  Device::Prepare(context, out, /*zeroed=*/kind == "dots");
  const auto which = kind == "sums" ? Kind::kSums : kind == "peaks" ? Kind::kPeaks : Kind::kDots;
  return Device::Multiply(context, product, which);
}

// The results are, forward: peaks, means and totals. By receiver: the gradients of the queries and
// the bias, and the notes. By sender: the gradients of the keys and the values.
template <typename Device>
auto RunAttention(typename Device::Context context, Ints bounds, Ints columns, Ints slots,
                  Ints owned, ffi::AnyBuffer queries, ffi::AnyBuffer keys, ffi::AnyBuffer values,
                  Floats bias, Floats keep, Floats loop_keep,
                  Floats peaks, Floats means, Floats totals, Floats by_means,
                  Floats by_totals, Floats notes, FloatsOut out0, FloatsOut out1, FloatsOut out2,
                  std::string_view direction, bool loops, bool additive, float scale, float clip) {
  const bool forward = direction == "forward", by_sender = direction == "by_sender";
  const Attention attention = {
      MakeRows(bounds, columns, slots, loops), loops ? nullptr : owned.typed_data(),
      values.dimensions()[1], keys.dimensions()[2], values.dimensions()[2],
      additive, scale, clip,
      Start(queries), Start(keys), Start(values),
      OrNull(bias), bias.dimensions().back(),
      keep.typed_data(), OrNull(loop_keep),
      (forward ? *out0 : peaks).typed_data(),
      (forward ? *out1 : means).typed_data(),
      (forward ? *out2 : totals).typed_data(),
      by_means.typed_data(), by_totals.typed_data(),
      (by_sender ? notes : *out2).typed_data(),
      out0->typed_data(), out1->typed_data(),
      {IsBfloat16(queries), IsBfloat16(keys), IsBfloat16(values)}};
  Device::Prepare(context, out0, false);
  Device::Prepare(context, out1, /*zeroed=*/!forward && !by_sender);  // The bias, as for dots.
  Device::Prepare(context, out2, false);
  const auto pass = forward ? Pass::kForward : by_sender ? Pass::kBySender : Pass::kByReceiver;
  return Device::Attend(context, attention, pass);
}

inline Packing MakePacking(Floats floats, Bytes bytes, int64_t bits, const uint32_t* seed) {
  return {floats.dimensions()[0], floats.dimensions()[1], bits, bytes.dimensions()[1], seed,
          floats.typed_data(), bytes.typed_data()};
}

template <typename Device>
auto RunQuantise(typename Device::Context context, Floats rows, ffi::Buffer<ffi::U32> seed,
                 ffi::Result<Bytes> out, int64_t bits) {
  return Device::Pack(context, MakePacking(rows, *out, bits, seed.typed_data()));
}

template <typename Device>
auto RunDequantise(typename Device::Context context, Bytes packed, FloatsOut out, int64_t bits) {
  Device::Prepare(context, out, false);
  return Device::Pack(context, MakePacking(*out, packed, bits, nullptr));
}

}  // namespace jgraph

#define JGRAPH_HANDLER(name, function, binding)          \
  JGRAPH_EXPORT XLA_FFI_Error* name(XLA_FFI_CallFrame*); \
  XLA_FFI_DEFINE_HANDLER_SYMBOL(name, function, binding)

#define JGRAPH_SPARSE_HANDLERS(Device)                                                     \
  JGRAPH_EXPORT const char* jgraph_digest() { return JGRAPH_DIGEST; }                      \
  JGRAPH_HANDLER(jgraph_product, RunProduct<Device>,                                       \
                 ffi::Ffi::Bind().Ctx<Device::Tag>()                                       \
                     .Arg<Ints>().Arg<Ints>().Arg<Ints>()                                  \
                     .Arg<Floats>().Arg<ffi::AnyBuffer>().Arg<Floats>()                    \
                     .Arg<Floats>().Arg<Floats>().Arg<Floats>()                            \
                     .Ret<Floats>()                                                        \
                     .Attr<std::string_view>("kind").Attr<bool>("loops")                   \
                     .Attr<bool>("transposed").Attr<int64_t>("heads"));                    \
  JGRAPH_HANDLER(jgraph_attention, RunAttention<Device>,                                   \
                 ffi::Ffi::Bind().Ctx<Device::Tag>()                                       \
                     .Arg<Ints>().Arg<Ints>().Arg<Ints>().Arg<Ints>()                      \
                     .Arg<ffi::AnyBuffer>().Arg<ffi::AnyBuffer>().Arg<ffi::AnyBuffer>()    \
                     .Arg<Floats>()                                                        \
                     .Arg<Floats>().Arg<Floats>().Arg<Floats>().Arg<Floats>()              \
                     .Arg<Floats>().Arg<Floats>().Arg<Floats>().Arg<Floats>()              \
                     .Ret<Floats>().Ret<Floats>().Ret<Floats>()                            \
                     .Attr<std::string_view>("direction").Attr<bool>("loops")              \
                     .Attr<bool>("additive").Attr<float>("scale").Attr<float>("clip"));    \
  JGRAPH_HANDLER(jgraph_quantise, RunQuantise<Device>,                                     \
                 ffi::Ffi::Bind().Ctx<Device::Tag>()                                       \
                     .Arg<Floats>().Arg<ffi::Buffer<ffi::U32>>().Ret<Bytes>()              \
                     .Attr<int64_t>("bits"));                                              \
  JGRAPH_HANDLER(jgraph_dequantise, RunDequantise<Device>,                                 \
                 ffi::Ffi::Bind().Ctx<Device::Tag>()                                       \
                     .Arg<Bytes>().Ret<Floats>().Attr<int64_t>("bits"))
