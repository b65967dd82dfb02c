// A stand-in for libcuda.so.1 with two devices, which runs kernels.cu on the host's threads.
// With NVIDIA's cuda.h on the path, the compiler checks each definition against its declaration.
#include <mutex>
#include <string>

#if __has_include(<cuda.h>)
#include <cuda.h>
#else
enum CUresult : int {};
using CUdevice = int;
using CUdeviceptr = unsigned long long;
using CUcontext = struct CUctx_st*;
using CUfunction = struct CUfunc_st*;
using CUmodule = struct CUmod_st*;
using CUstream = struct CUstream_st*;
#define cuCtxPushCurrent cuCtxPushCurrent_v2
#define cuCtxPopCurrent cuCtxPopCurrent_v2
#endif

#include "threads.h"
// Only now is all that the kernels need declared.
#include "kernels.cu"

struct CUctx_st {};
struct CUstream_st {
  CUcontext context;
};
struct CUmod_st {
  CUcontext context;
};
struct CUfunc_st {
  CUcontext context;
  void (*run)(void** parameters);
};

namespace {

const CUresult kSuccess = CUresult(0), kInvalidValue = CUresult(1), kNotInitialized = CUresult(3),
               kInvalidDevice = CUresult(101), kInvalidImage = CUresult(200),
               kInvalidContext = CUresult(201), kInvalidHandle = CUresult(400),
               kNotFound = CUresult(500), kOutOfResources = CUresult(701);

CUctx_st contexts[2];
CUstream_st streams[2] = {{&contexts[0]}, {&contexts[1]}};
bool initialized;
std::mutex busy;
thread_local std::vector<CUcontext> pushed;

template <typename Job>
void Call(void (*kernel)(Job), void** parameters) {
  kernel(*static_cast<Job*>(parameters[0]));
}
template <typename Job>
void Call(void (*kernel)(Job, Seating), void** parameters) {
  kernel(*static_cast<Job*>(parameters[0]), *static_cast<Seating*>(parameters[1]));
}

#define KERNEL(name) {#name, [](void** parameters) { Call(name, parameters); }}
const std::map<std::string, void (*)(void**)> kKernels = {
    KERNEL(jgraph_sums), KERNEL(jgraph_peaks), KERNEL(jgraph_dots), KERNEL(jgraph_attend),
    KERNEL(jgraph_attend_back_by_receiver), KERNEL(jgraph_attend_back_by_sender),
    KERNEL(jgraph_pack), KERNEL(jgraph_unpack)};

}  // namespace

extern "C" {

// For the tests.
long launches;
bool refuse_launches;
CUstream stream_of(int device) { return &streams[device]; }

CUresult cuInit(unsigned flags) {
  initialized = true;
  return flags ? kInvalidValue : kSuccess;
}

CUresult cuDriverGetVersion(int* version) {
  *version = 12080;
  return kSuccess;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  *name = error == kInvalidImage     ? "CUDA_ERROR_INVALID_IMAGE"
          : error == kOutOfResources ? "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"
                                     : nullptr;
  return *name ? kSuccess : kInvalidValue;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return !initialized ? kNotInitialized : ordinal == 0 || ordinal == 1 ? kSuccess : kInvalidDevice;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = &contexts[device];
  return kSuccess;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  *context = stream->context;
  return kSuccess;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  if (!pushed.empty()) Fail("a context was left current");
  pushed.push_back(context);
  return kSuccess;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (pushed.empty()) return kInvalidContext;
  *context = pushed.back();
  pushed.pop_back();
  return kSuccess;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (pushed.empty()) return kInvalidContext;
  if (memcmp(image, "\177ELF", 4)) return kInvalidImage;
  *module = new CUmod_st{pushed.back()};
  return kSuccess;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  if (!kKernels.count(name)) return kNotFound;
  *function = new CUfunc_st{module->context, kKernels.at(name)};
  return kSuccess;
}

CUresult cuMemsetD32Async(CUdeviceptr start, unsigned value, size_t count, CUstream) {
  if (pushed.empty()) return kInvalidContext;
  const std::lock_guard lock(busy);
  std::fill_n(reinterpret_cast<unsigned*>(start), count, value);
  return kSuccess;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared,
                        CUstream stream, void** parameters, void** extra) {
  if (pushed.empty()) return kInvalidContext;
  if (function->context != pushed.back() || stream->context != pushed.back()) return kInvalidHandle;
  if (blocks == 0 || extra) return kInvalidValue;
  if (threads != kBlockThreads || blocks_y * blocks_z * threads_y * threads_z != 1 || shared)
    Fail("this shape of launch is not emulated");
  if (refuse_launches) return kOutOfResources;
  const std::lock_guard lock(busy);
  ++launches;
  RunGrid(blocks, [&] { function->run(parameters); });
  return kSuccess;
}

}  // extern "C"
