// The FFI handlers that native.py calls. It has checked shapes and types, and passes an empty
// buffer for an array that is absent.
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <string_view>

#include "threads.h"

#define JGRAPH_EXPORT extern "C" __attribute__((visibility("default")))

namespace jgraph {
namespace {

using Ints = ffi::Buffer<ffi::S32>;
using Bytes = ffi::Buffer<ffi::U8>;
using Floats = ffi::Buffer<ffi::F32>;
using FloatsOut = ffi::ResultBuffer<ffi::F32>;

// The widest instruction set that this CPU has and JGRAPH_CPU_ISA allows.
const Loops& ChooseLoops() {
#if defined(JGRAPH_X86)
  const char* variable = std::getenv("JGRAPH_CPU_ISA");
  const std::string_view limit = variable ? variable : "";
  if (limit == "plain") return plain::kLoops;
  if (limit != "avx2" && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq"))
    return avx512::kLoops;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return avx2::kLoops;
#endif
  return plain::kLoops;
}

const Loops& TheLoops() {
  static const Loops& loops = ChooseLoops();
  return loops;
}

template <typename Buffer>
auto* OrNull(const Buffer& buffer) {
  return buffer.element_count() ? buffer.typed_data() : nullptr;
}

// XLA maps a step's temporaries afresh each time, and faulting them in 4 KiB at a time can take as
// long as the arithmetic. Like NumPy, ask for huge pages under a large result. It is only a hint.
void PreferHugePages([[maybe_unused]] FloatsOut& result) {
#if defined(MADV_HUGEPAGE)
  constexpr uintptr_t kHuge = 2 << 20;
  const auto start = reinterpret_cast<uintptr_t>(result->untyped_data());
  const uintptr_t first = (start + kHuge - 1) & -kHuge, last = (start + result->size_bytes()) & -kHuge;
  if (first + kHuge < last) madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
#endif
}

Rows MakeRows(Ints bounds, Ints columns, Ints slots, bool loops) {
  const int64_t count = bounds.element_count() / 2;
  return {bounds.typed_data(), columns.typed_data(), OrNull(slots), count, loops ? 2 : 1};
}

ffi::Future RunProduct(ffi::ThreadPool pool, Ints bounds, Ints columns, Ints slots, Floats weights,
                       ffi::AnyBuffer by_column, Floats by_row, Floats gate_weights,
                       Floats gate_senders, Floats gate_peaks, FloatsOut out,
                       std::string_view kind, bool loops, bool transposed, int64_t heads) {
  PreferHugePages(out);
  const Product product = {
      MakeRows(bounds, columns, slots, loops),
      by_column.dimensions()[1],
      heads,
      OrNull(weights),
      by_column.untyped_data(),
      by_column.element_type() == ffi::BF16,
      OrNull(by_row),
      {OrNull(gate_weights), OrNull(gate_senders), OrNull(gate_peaks), transposed},
      out->typed_data()};
  const Loops& all = TheLoops();
  const auto loop = kind == "sums" ? all.sums : kind == "peaks" ? all.peaks : all.dots;
  // No row visits the slots of padding or of loops that are left out.
  if (kind == "dots") std::fill_n(product.out, out->element_count(), 0.0f);
  return OverRows(pool, product.rows, product.width,
                  [=](int64_t first, int64_t last) { loop(product, first, last); });
}

// The results are, forward: peaks, means and totals. By receiver: the gradients of the queries and
// the bias, and the notes. By sender: the gradients of the keys and the values.
ffi::Future RunAttention(ffi::ThreadPool pool, Ints bounds, Ints columns, Ints slots, Ints owned,
                         Floats queries, Floats keys, Floats values, Floats bias, Floats keep,
                         Floats loop_keep, Floats peaks, Floats means, Floats totals,
                         Floats by_means, Floats by_totals, Floats notes, FloatsOut out0,
                         FloatsOut out1, FloatsOut out2, std::string_view direction, bool loops,
                         bool additive, float scale, float clip) {
  const bool forward = direction == "forward", by_sender = direction == "by_sender";
  for (FloatsOut* out : {&out0, &out1, &out2}) PreferHugePages(*out);
  const Attention attention = {
      MakeRows(bounds, columns, slots, loops), loops ? 0 : *owned.typed_data(),
      values.dimensions()[1], keys.dimensions()[2], values.dimensions()[2],
      additive, scale, clip,
      queries.typed_data(), keys.typed_data(), values.typed_data(),
      OrNull(bias), bias.dimensions().back(),
      keep.typed_data(), OrNull(loop_keep),
      (forward ? *out0 : peaks).typed_data(),
      (forward ? *out1 : means).typed_data(),
      (forward ? *out2 : totals).typed_data(),
      by_means.typed_data(), by_totals.typed_data(),
      (by_sender ? notes : *out2).typed_data(),
      out0->typed_data(), out1->typed_data()};
  const Loops& all = TheLoops();
  const auto loop = forward     ? all.attend
                    : by_sender ? all.attend_back_by_sender
                                : all.attend_back_by_receiver;
  // No row visits the bias of padding or of loops that are left out.
  if (!forward && !by_sender) std::fill_n(out1->typed_data(), out1->element_count(), 0.0f);
  const int64_t width = attention.heads * (attention.key_width + attention.value_width);
  return OverRows(pool, attention.rows, width,
                  [=](int64_t first, int64_t last) { loop(attention, first, last); });
}

ffi::Future OverPackedRows(ffi::ThreadPool pool, decltype(Loops::quantise) loop, Floats floats,
                           Bytes bytes, int64_t bits, uint32_t seed) {
  const int64_t rows = floats.dimensions()[0];
  const Packing packing = {floats.dimensions()[1], bits, bytes.dimensions()[1], seed,
                           floats.typed_data(), bytes.typed_data()};
  return InChunks(pool, floats.element_count(), [=](int64_t chunk, int64_t chunks) {
    loop(packing, rows * chunk / chunks, rows * (chunk + 1) / chunks);
  });
}

ffi::Future RunQuantise(ffi::ThreadPool pool, Floats rows, ffi::Buffer<ffi::U32> seed,
                        ffi::Result<Bytes> out, int64_t bits) {
  return OverPackedRows(pool, TheLoops().quantise, rows, *out, bits, *seed.typed_data());
}

ffi::Future RunDequantise(ffi::ThreadPool pool, Bytes packed, FloatsOut out, int64_t bits) {
  PreferHugePages(out);
  return OverPackedRows(pool, TheLoops().dequantise, *out, packed, bits, 0);
}

ffi::Error RunLinear(Floats x, Floats other, Ints leading, FloatsOut out, bool transposed) {
  const int64_t rows = std::clamp<int64_t>(*leading.typed_data(), 0, x.dimensions()[0]);
  const int64_t columns = x.dimensions()[1], width = other.dimensions()[1];
  float* result = out->typed_data();
  const int64_t written = transposed ? (rows ? columns : 0) : rows;
  std::fill(result + written * width, result + out->element_count(), 0.0f);
  const float *left = x.typed_data(), *right = other.typed_data();
  TheLoops().multiply(transposed ? Matrices{columns, rows, width, 1, columns, left, right, result}
                                 : Matrices{rows, columns, width, columns, 1, left, right, result});
  return ffi::Error::Success();
}

ffi::Error RunNorm(Floats x, Floats scale, Floats shift, ffi::Buffer<ffi::PRED> real,
                   Floats moments, Floats by_y, FloatsOut out, FloatsOut columns, float epsilon,
                   bool relu) {
  const Norm norm = {x.dimensions()[0], x.dimensions()[1], epsilon, relu, real.typed_data(),
                     x.typed_data(), scale.typed_data(), shift.typed_data(), OrNull(moments),
                     OrNull(by_y), out->typed_data(), columns->typed_data()};
  (norm.by_y ? TheLoops().normalise_back : TheLoops().normalise)(norm);
  return ffi::Error::Success();
}

}  // namespace

JGRAPH_EXPORT const char* jgraph_digest() { return JGRAPH_DIGEST; }
JGRAPH_EXPORT const char* jgraph_instruction_set() { return TheLoops().name; }

JGRAPH_EXPORT XLA_FFI_Error* jgraph_product(XLA_FFI_CallFrame*);
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    jgraph_product, RunProduct,
    ffi::Ffi::Bind().Ctx<ffi::ThreadPool>()
        .Arg<Ints>().Arg<Ints>().Arg<Ints>()
        .Arg<Floats>().Arg<ffi::AnyBuffer>().Arg<Floats>()
        .Arg<Floats>().Arg<Floats>().Arg<Floats>()
        .Ret<Floats>()
        .Attr<std::string_view>("kind").Attr<bool>("loops").Attr<bool>("transposed")
        .Attr<int64_t>("heads"));

JGRAPH_EXPORT XLA_FFI_Error* jgraph_attention(XLA_FFI_CallFrame*);
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    jgraph_attention, RunAttention,
    ffi::Ffi::Bind().Ctx<ffi::ThreadPool>()
        .Arg<Ints>().Arg<Ints>().Arg<Ints>().Arg<Ints>()
        .Arg<Floats>().Arg<Floats>().Arg<Floats>().Arg<Floats>().Arg<Floats>().Arg<Floats>()
        .Arg<Floats>().Arg<Floats>().Arg<Floats>().Arg<Floats>().Arg<Floats>().Arg<Floats>()
        .Ret<Floats>().Ret<Floats>().Ret<Floats>()
        .Attr<std::string_view>("direction").Attr<bool>("loops").Attr<bool>("additive")
        .Attr<float>("scale").Attr<float>("clip"));

JGRAPH_EXPORT XLA_FFI_Error* jgraph_quantise(XLA_FFI_CallFrame*);
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    jgraph_quantise, RunQuantise,
    ffi::Ffi::Bind().Ctx<ffi::ThreadPool>()
        .Arg<Floats>().Arg<ffi::Buffer<ffi::U32>>().Ret<Bytes>().Attr<int64_t>("bits"));

JGRAPH_EXPORT XLA_FFI_Error* jgraph_dequantise(XLA_FFI_CallFrame*);
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    jgraph_dequantise, RunDequantise,
    ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<Bytes>().Ret<Floats>().Attr<int64_t>("bits"));

JGRAPH_EXPORT XLA_FFI_Error* jgraph_linear(XLA_FFI_CallFrame*);
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    jgraph_linear, RunLinear,
    ffi::Ffi::Bind().Arg<Floats>().Arg<Floats>().Arg<Ints>().Ret<Floats>()
        .Attr<bool>("transposed"));

JGRAPH_EXPORT XLA_FFI_Error* jgraph_norm(XLA_FFI_CallFrame*);
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    jgraph_norm, RunNorm,
    ffi::Ffi::Bind().Arg<Floats>().Arg<Floats>().Arg<Floats>().Arg<ffi::Buffer<ffi::PRED>>()
        .Arg<Floats>().Arg<Floats>().Ret<Floats>().Ret<Floats>()
        .Attr<float>("epsilon").Attr<bool>("relu"));

}  // namespace jgraph
