// The FFI handlers on a CPU.
#include <cstdlib>

#if defined(JGRAPH_X86)
#include <cpuid.h>
#endif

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
  if (limit == "plain" || !__builtin_cpu_supports("bmi")) return plain::kLoops;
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

using AnyOut = ffi::Result<ffi::AnyBuffer>;

void* Prepared(AnyOut& result) {
  PreferHugePages(result->untyped_data(), result->size_bytes());
  return result->untyped_data();
}

ffi::Future RunDraw(ffi::ThreadPool pool, Seeds rows, Seeds columns, ffi::AnyBuffer x,
                    ffi::Result<Bits> bits, uint32_t threshold) {
  const Mask mask = {columns.dimensions()[0], bits->typed_data(),
                     x.element_count() ? x.untyped_data() : nullptr, nullptr, IsBfloat16(x), 0,
                     rows.typed_data(), columns.typed_data(), threshold};
  return OverDenseRows(pool, TheLoops().draw_mask, mask, rows.dimensions()[0]);
}

ffi::Future RunMask(ffi::ThreadPool pool, Bits bits, ffi::AnyBuffer x, AnyOut out, float gain) {
  const Mask mask = {x.dimensions()[1], bits.typed_data(), x.untyped_data(), Prepared(out),
                     IsBfloat16(x), gain};
  return OverDenseRows(pool, TheLoops().apply_mask, mask, x.dimensions()[0]);
}

ffi::Future RunPropagate(ffi::ThreadPool pool, Ints bounds, Ints columns, Floats sender_scales,
                         Floats receiver_scales, ffi::AnyBuffer x, AnyOut out, bool loops) {
  const Rows rows = {bounds.typed_data(), columns.typed_data(), nullptr, out->dimensions()[0],
                     loops ? 2 : 1};
  const Propagation job = {rows, x.dimensions()[1], OrNull(sender_scales), OrNull(receiver_scales),
                           x.untyped_data(), Prepared(out), IsBfloat16(x)};
  return OverRows(pool, rows, job.width,
                  [=](int64_t first, int64_t last) { TheLoops().propagate(job, first, last); });
}

// `given` are the parts of x, and then those of y that are not results. The rows are cut into
// `runs`, each of which has its own copy of the weights, or its own result for their gradient.
ffi::Future RunProject(ffi::ThreadPool pool, Bits bits, Floats weights, Floats bias,
                       ffi::RemainingArgs given, ffi::RemainingRets results,
                       std::string_view onto, int64_t x_parts, int64_t runs) {
  Projection job = {{}, {}, OrNull(bits), weights.typed_data(), OrNull(bias)};
  const auto append = [](Side& side, ffi::AnyBuffer part) {
    side.parts[side.count++] = {part.untyped_data(), part.dimensions()[1], IsBfloat16(part)};
    side.width += part.dimensions()[1];
  };
  for (size_t i = 0; i < given.size(); ++i)
    append(int64_t(i) < x_parts ? job.x : job.y, given.get<ffi::AnyBuffer>(i).value());
  for (size_t i = 0; onto != "weights" && i < results.size(); ++i) {
    AnyOut part = results.get<ffi::AnyBuffer>(i).value();
    Prepared(part);
    append(onto == "x" ? job.x : job.y, *part);
  }
  const int64_t rows = given.get<ffi::AnyBuffer>(0)->dimensions()[0];
  auto* gradients = static_cast<float*>(results.get<ffi::AnyBuffer>(0).value()->untyped_data());
  const auto loop = onto == "y" ? TheLoops().project
                    : onto == "x" ? TheLoops().masked_input_gradient : nullptr;
  return InChunks(pool, runs * kChunkWork, [=](int64_t run, int64_t) {
    const int64_t first = rows * run / runs, last = rows * (run + 1) / runs;
    if (loop) return loop(job, first, last);
    TheLoops().weight_gradient(job, first, last, gradients + run * (job.x.width + 1) * job.y.width);
  });
}

// A projection of patches. Onto "y" it takes the images and the kernel, onto "x" the cotangents and
// the transposed kernel, and onto "weights" the images and the cotangents. A run has whole images.
ffi::Future RunConvolve(ffi::ThreadPool pool, Floats first, Floats second, FloatsOut out,
                        std::string_view onto, int64_t size, int64_t stride, int64_t runs) {
  const bool onto_x = onto == "x", onto_weights = onto == "weights";
  const Floats x = onto_x ? *out : first, y = onto_x ? first : onto_weights ? second : *out;
  const auto in = x.dimensions(), places = y.dimensions();
  const Side patches = {{}, 0, size * size * in[3],
                        {x.typed_data(), in[1], in[2], in[3], size, stride, places[1], places[2]}};
  const Side rows = {{{y.typed_data(), places[3], false}}, 1, places[3]};
  const Projection job = {onto_x ? rows : patches, onto_x ? patches : rows, nullptr,
                          second.typed_data()};
  const int64_t images = in[0], pixels = in[1] * in[2] * in[3], each = places[1] * places[2];
  return InChunks(pool, runs * kChunkWork, [=, result = out->typed_data()](int64_t run, int64_t) {
    const int64_t start = images * run / runs, stop = images * (run + 1) / runs;
    if (onto_x) std::fill(result + start * pixels, result + stop * pixels, 0.0f);
    if (!onto_weights) return TheLoops().project(job, start * each, stop * each);
    TheLoops().weight_gradient(job, start * each, stop * each,
                               result + run * (job.x.width + 1) * job.y.width);
  });
}

// Threads share out the rows of the result.
ffi::Future RunLinear(ffi::ThreadPool pool, Floats x, Floats other, Ints leading, FloatsOut out,
                      bool transposed) {
  const int64_t real = std::clamp<int64_t>(*leading.typed_data(), 0, x.dimensions()[0]);
  const int64_t columns = x.dimensions()[1], width = other.dimensions()[1];
  const float *left = x.typed_data(), *right = other.typed_data();
  float* result = out->typed_data();
  const Matrices all =
      transposed ? Matrices{columns, real, width, 1, columns, left, right, result, width, width}
                 : Matrices{real, columns, width, columns, 1, left, right, result, width, width};
  const int64_t written = all.terms ? all.rows : 0, blocks = (all.rows + 5) / 6;
  const int64_t size = out->element_count(), products = real * columns * width;
  const int64_t shares = std::min<int64_t>({pool.num_threads(), blocks / 4, products >> 21});
  return InChunks(pool, shares * kChunkWork, [=](int64_t i, int64_t n) {
    if (i == n - 1) std::fill(result + written * width, result + size, 0.0f);
    const int64_t first = blocks * i / n * 6, last = std::min(blocks * (i + 1) / n * 6, all.rows);
    Matrices own = all;
    own.rows = last - first, own.left += first * all.left_by_row, own.out += first * width;
    TheLoops().multiply(own);
  });
}

// Threads share out the columns, in runs of 32.
ffi::Future RunNorm(ffi::ThreadPool pool, Floats x, Floats scale, Floats shift,
                    ffi::Buffer<ffi::PRED> real, Floats moments, Floats by_y, FloatsOut out,
                    FloatsOut columns, float epsilon, bool relu) {
  const int64_t rows = x.dimensions()[0], width = x.dimensions()[1], runs = (width + 31) / 32;
  const Norm all = {rows, width, width, epsilon, relu, real.typed_data(),
                    x.typed_data(), scale.typed_data(), shift.typed_data(), OrNull(moments),
                    OrNull(by_y), out->typed_data(), columns->typed_data()};
  const int64_t shares = std::min<int64_t>({pool.num_threads(), runs, rows * width >> 16});
  return InChunks(pool, shares * kChunkWork, [=](int64_t i, int64_t n) {
    const int64_t first = runs * i / n * 32;
    Norm own = all;
    own.width = std::min(runs * (i + 1) / n * 32, width) - first;
    own.x += first, own.scale += first, own.shift += first, own.out += first, own.columns += first;
    if (own.by_y) own.by_y += first, own.moments += first;
    (own.by_y ? TheLoops().normalise_back : TheLoops().normalise)(own);
  });
}

}  // namespace

JGRAPH_EXPORT const char* jgraph_instruction_set() { return TheLoops().name; }

JGRAPH_EXPORT bool jgraph_has_bfloat16_instructions() {
#if defined(JGRAPH_X86)
  unsigned eax = 0, unused;
  __get_cpuid_count(7, 1, &eax, &unused, &unused, &unused);
  return &TheLoops() == &avx512::kLoops && (eax & bit_AVX512BF16);
#else
  return false;
#endif
}

JGRAPH_SPARSE_HANDLERS(Cpu);
JGRAPH_HANDLER(jgraph_draw, RunDraw,
               ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<Seeds>().Arg<Seeds>()
                   .Arg<ffi::AnyBuffer>().Ret<Bits>().Attr<uint32_t>("threshold"));
JGRAPH_HANDLER(jgraph_mask, RunMask,
               ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<Bits>().Arg<ffi::AnyBuffer>()
                   .Ret<ffi::AnyBuffer>().Attr<float>("gain"));
JGRAPH_HANDLER(jgraph_propagate, RunPropagate,
               ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<Ints>().Arg<Ints>().Arg<Floats>()
                   .Arg<Floats>().Arg<ffi::AnyBuffer>().Ret<ffi::AnyBuffer>().Attr<bool>("loops"));
JGRAPH_HANDLER(jgraph_project, RunProject,
               ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<Bits>().Arg<Floats>().Arg<Floats>()
                   .RemainingArgs().RemainingRets().Attr<std::string_view>("onto")
                   .Attr<int64_t>("x_parts").Attr<int64_t>("runs"));
JGRAPH_HANDLER(jgraph_convolve, RunConvolve,
               ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<Floats>().Arg<Floats>().Ret<Floats>()
                   .Attr<std::string_view>("onto").Attr<int64_t>("size").Attr<int64_t>("stride")
                   .Attr<int64_t>("runs"));
JGRAPH_HANDLER(jgraph_linear, RunLinear,
               ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<Floats>().Arg<Floats>().Arg<Ints>()
                   .Ret<Floats>().Attr<bool>("transposed"));
JGRAPH_HANDLER(jgraph_norm, RunNorm,
               ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<Floats>().Arg<Floats>().Arg<Floats>()
                   .Arg<ffi::Buffer<ffi::PRED>>().Arg<Floats>().Arg<Floats>()
                   .Ret<Floats>().Ret<Floats>().Attr<float>("epsilon").Attr<bool>("relu"));

}  // namespace jgraph
