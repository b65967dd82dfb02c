// The FFI handlers that native.py calls. It has checked shapes and types, and passes an empty
// buffer for an array that is absent.
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "threads.h"

#define JGRAPH_EXPORT extern "C" __attribute__((visibility("default")))

namespace jgraph {
namespace {

using Ints = ffi::Buffer<ffi::S32>;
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

Rows MakeRows(Ints bounds, Ints columns, Ints slots, bool loops) {
  const int64_t count = bounds.element_count() / 2;
  return {bounds.typed_data(), columns.typed_data(), OrNull(slots), count, loops ? 2 : 1};
}

ffi::Future RunProduct(ffi::ThreadPool pool, Ints bounds, Ints columns, Ints slots, Floats weights,
                       ffi::AnyBuffer by_column, Floats by_row, Floats gate_weights,
                       Floats gate_senders, Floats gate_peaks, FloatsOut out,
                       std::string_view kind, bool loops, bool transposed, int64_t heads) {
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

}  // namespace jgraph
