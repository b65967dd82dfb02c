// The FFI handlers on a CPU.
#include <cstdlib>

#include "calls.h"
#include "pages.h"
#include "threads.h"

namespace jgraph {
namespace {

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

template <typename Job>
ffi::Future OverDenseRows(ffi::ThreadPool& pool, void (*loop)(const Job&, int64_t, int64_t),
                          Job job, int64_t rows) {
  return InChunks(pool, rows * job.width, [=](int64_t chunk, int64_t chunks) {
    loop(job, rows * chunk / chunks, rows * (chunk + 1) / chunks);
  });
}

struct Cpu {
  using Tag = ffi::ThreadPool;
  using Context = ffi::ThreadPool;

  static void Prepare(Context&, FloatsOut& result, bool zeroed) {
    PreferHugePages(result->untyped_data(), result->size_bytes());
    if (zeroed) std::fill_n(result->typed_data(), result->element_count(), 0.0f);
  }

  static ffi::Future Multiply(Context& pool, const Product& product, Kind kind) {
    const Loops& all = TheLoops();
    const auto loop = kind == Kind::kSums ? all.sums : kind == Kind::kPeaks ? all.peaks : all.dots;
    return OverRows(pool, product.rows, product.width,
                    [=](int64_t first, int64_t last) { loop(product, first, last); });
  }

  static ffi::Future Attend(Context& pool, const Attention& attention, Pass pass) {
    const Loops& all = TheLoops();
    const auto loop = pass == Pass::kForward    ? all.attend
                      : pass == Pass::kBySender ? all.attend_back_by_sender
                                                : all.attend_back_by_receiver;
    const int64_t width = attention.heads * (attention.key_width + attention.value_width);
    return OverRows(pool, attention.rows, width,
                    [=](int64_t first, int64_t last) { loop(attention, first, last); });
  }

  static ffi::Future Pack(Context& pool, const Packing& packing) {
    const auto loop = packing.seed ? TheLoops().quantise : TheLoops().dequantise;
    return OverDenseRows(pool, loop, packing, packing.rows);
  }
};

using Seeds = ffi::Buffer<ffi::U32>;
using Bits = ffi::Buffer<ffi::U16>;

ffi::Future RunDraw(ffi::ThreadPool pool, Seeds rows, Seeds columns, Floats x,
                    ffi::Result<Bits> bits, uint32_t threshold) {
  const Mask mask = {columns.dimensions()[0], bits->typed_data(), OrNull(x), nullptr, 0,
                     rows.typed_data(), columns.typed_data(), threshold};
  return OverDenseRows(pool, TheLoops().draw_mask, mask, rows.dimensions()[0]);
}

ffi::Future RunMask(ffi::ThreadPool pool, Bits bits, Floats x, FloatsOut out, float gain) {
  Cpu::Prepare(pool, out, false);
  const Mask mask = {x.dimensions()[1], bits.typed_data(), x.typed_data(), out->typed_data(), gain};
  return OverDenseRows(pool, TheLoops().apply_mask, mask, x.dimensions()[0]);
}

// The transposed product has a result for each of several runs of rows, which threads share out.
ffi::Future RunLinear(ffi::ThreadPool pool, Floats x, Floats other, Ints leading, FloatsOut out,
                      bool transposed) {
  const int64_t rows = std::clamp<int64_t>(*leading.typed_data(), 0, x.dimensions()[0]);
  const int64_t columns = x.dimensions()[1], width = other.dimensions()[1];
  const int64_t runs = out->dimensions()[0], size = out->element_count() / runs;
  const float *left = x.typed_data(), *right = other.typed_data();
  return InChunks(pool, runs * kChunkWork, [=, results = out->typed_data()](int64_t run, int64_t) {
    const int64_t first = rows * run / runs, terms = rows * (run + 1) / runs - first;
    const int64_t written = transposed ? (terms ? columns : 0) : rows;
    float* result = results + run * size;
    std::fill(result + written * width, result + size, 0.0f);
    TheLoops().multiply(transposed ? Matrices{columns, terms, width, 1, columns,
                                              left + first * columns, right + first * width, result}
                                   : Matrices{rows, columns, width, columns, 1, left, right, result});
  });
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

JGRAPH_EXPORT const char* jgraph_instruction_set() { return TheLoops().name; }

JGRAPH_SPARSE_HANDLERS(Cpu);
JGRAPH_HANDLER(jgraph_draw, RunDraw,
               ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<Seeds>().Arg<Seeds>().Arg<Floats>()
                   .Ret<Bits>().Attr<uint32_t>("threshold"));
JGRAPH_HANDLER(jgraph_mask, RunMask,
               ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<Bits>().Arg<Floats>().Ret<Floats>()
                   .Attr<float>("gain"));
JGRAPH_HANDLER(jgraph_linear, RunLinear,
               ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<Floats>().Arg<Floats>().Arg<Ints>()
                   .Ret<Floats>().Attr<bool>("transposed"));
JGRAPH_HANDLER(jgraph_norm, RunNorm,
               ffi::Ffi::Bind().Arg<Floats>().Arg<Floats>().Arg<Floats>()
                   .Arg<ffi::Buffer<ffi::PRED>>().Arg<Floats>().Arg<Floats>()
                   .Ret<Floats>().Ret<Floats>().Attr<float>("epsilon").Attr<bool>("relu"));

}  // namespace jgraph
