// Loading and launching kernels.cu through the driver API.
#include "launch.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <string_view>

#include "driver.h"
#include "geometry.h"

namespace jgraph::cuda {
namespace {

constexpr const char* kKernels[] = {"jgraph_sums",
                                    "jgraph_peaks",
                                    "jgraph_dots",
                                    "jgraph_attend",
                                    "jgraph_attend_back_by_receiver",
                                    "jgraph_attend_back_by_sender",
                                    "jgraph_pack",
                                    "jgraph_unpack"};

// A function belongs to one context, and XLA runs each device in its primary context.
std::mutex functions_mutex;
std::map<std::pair<CUctx_st*, std::string_view>, CUfunc_st*> functions;

CUfunc_st* Function(CUctx_st* context, std::string_view name) {
  const std::lock_guard lock(functions_mutex);
  const auto found = functions.find({context, name});
  if (found == functions.end()) throw std::runtime_error("the kernels are not loaded on this GPU");
  return found->second;
}

template <typename Work>
std::string ErrorOf(Work work) {
  try {
    work();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return "";
}

template <typename Work>
void InContext(CUctx_st* context, Work work) {
  TheDriver().push_context(context);
  const std::string error = ErrorOf(work);
  CUctx_st* popped;
  TheDriver().pop_context(&popped);
  if (!error.empty()) throw std::runtime_error(error);
}

template <typename Work>
std::string OnStream(CUstream_st* stream, Work work) {
  return ErrorOf([&] {
    CUctx_st* context;
    TheDriver().get_stream_context(stream, &context);
    InContext(context, [&] { work(context); });
  });
}

template <typename... Parameters>
std::string Start(CUstream_st* stream, const char* name, int64_t rows, Parameters... parameters) {
  if (rows == 0) return "";  // The driver refuses an empty grid.
  return OnStream(stream, [&](CUctx_st* context) {
    void* addresses[] = {&parameters...};
    const unsigned blocks = (rows + kWarps - 1) / kWarps;
    TheDriver().launch(Function(context, name), blocks, 1, 1, kThreads, 1, 1, 0, stream, addresses,
                       nullptr);
  });
}

Seating Seat(int heads, int width) {
  int group = 1;
  while (group < kLanes && 4 * group < width) group *= 2;
  int team = group;
  while (team < kLanes && team < heads * group) team *= 2;
  const int stretches = std::max(1, (width + 4 * group - 1) / (4 * group));
  return {heads, group, team, stretches, (heads * group + team - 1) / team * stretches};
}

}  // namespace

std::string Load(int ordinal, const void* image) {
  return ErrorOf([&] {
    const Driver& driver = TheDriver();
    int device;
    CUctx_st* context;
    driver.init(0);
    driver.get_device(&device, ordinal);
    driver.retain_primary_context(&context, device);
    InContext(context, [&] {
      CUmod_st* module;
      driver.load_module(&module, image);
      for (const char* name : kKernels) {
        CUfunc_st* function;
        driver.get_function(&function, module, name);
        const std::lock_guard lock(functions_mutex);
        functions[{context, name}] = function;
      }
    });
  });
}

std::string Zero(CUstream_st* stream, float* values, int64_t count) {
  if (count == 0) return "";
  return OnStream(stream, [&](CUctx_st*) {
    TheDriver().fill(reinterpret_cast<uintptr_t>(values), 0, count, stream);
  });
}

std::string Launch(CUstream_st* stream, const Product& p, Kind kind) {
  const char* name = kind == Kind::kSums    ? "jgraph_sums"
                     : kind == Kind::kPeaks ? "jgraph_peaks"
                                            : "jgraph_dots";
  return Start(stream, name, p.rows.count, p, Seat(p.heads, p.width / p.heads));
}

std::string Launch(CUstream_st* stream, const Attention& a, Pass pass) {
  if (a.bias && a.bias_heads != a.heads) return "the bias needs a column for each head";
  const char* name = pass == Pass::kForward    ? "jgraph_attend"
                     : pass == Pass::kBySender ? "jgraph_attend_back_by_sender"
                                               : "jgraph_attend_back_by_receiver";
  return Start(stream, name, a.rows.count, a, Seat(a.heads, std::max(a.key_width, a.value_width)));
}

std::string Launch(CUstream_st* stream, const Packing& packing) {
  return Start(stream, packing.seed ? "jgraph_pack" : "jgraph_unpack", packing.rows, packing);
}

}  // namespace jgraph::cuda
