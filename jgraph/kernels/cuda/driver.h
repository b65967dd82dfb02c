// The part of the CUDA driver API that we call. It is opened at run time, so building needs no CUDA.
#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <stdexcept>
#include <string>

struct CUctx_st;
struct CUfunc_st;
struct CUmod_st;
struct CUstream_st;

namespace jgraph::cuda {

inline void* DriverSymbol(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library) throw std::runtime_error("NVIDIA's driver, libcuda.so.1, cannot be opened");
  void* const symbol = dlsym(library, name);
  if (!symbol) throw std::runtime_error(std::string("NVIDIA's driver lacks ") + name);
  return symbol;
}

// Throws unless the driver answers CUDA_SUCCESS.
template <typename... Arguments>
class DriverCall {
 public:
  explicit DriverCall(const char* name)
      : name_(name), function_(reinterpret_cast<int (*)(Arguments...)>(DriverSymbol(name))) {}

  void operator()(Arguments... arguments) const {
    const int status = function_(arguments...);
    if (status == 0) return;
    const char* text = nullptr;
    reinterpret_cast<int (*)(int, const char**)>(DriverSymbol("cuGetErrorName"))(status, &text);
    throw std::runtime_error(std::string(name_) + " gave " + (text ? text : "an unknown error"));
  }

 private:
  const char* name_;
  int (*function_)(Arguments...);
};

// cuda.h renames some functions to _v2 by macro. The symbols without that ending are obsolete.
struct Driver {
  DriverCall<unsigned> init{"cuInit"};
  DriverCall<int*, int> get_device{"cuDeviceGet"};
  DriverCall<CUctx_st**, int> retain_primary_context{"cuDevicePrimaryCtxRetain"};
  DriverCall<CUstream_st*, CUctx_st**> get_stream_context{"cuStreamGetCtx"};
  DriverCall<CUctx_st*> push_context{"cuCtxPushCurrent_v2"};
  DriverCall<CUctx_st**> pop_context{"cuCtxPopCurrent_v2"};
  DriverCall<CUmod_st**, const void*> load_module{"cuModuleLoadData"};
  DriverCall<CUfunc_st**, CUmod_st*, const char*> get_function{"cuModuleGetFunction"};
  DriverCall<unsigned long long, unsigned, size_t, CUstream_st*> fill{"cuMemsetD32Async"};
  // The grid's three sizes, the block's three, and the bytes of dynamic shared memory.
  DriverCall<CUfunc_st*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
             CUstream_st*, void**, void**>
      launch{"cuLaunchKernel"};
};

inline const Driver& TheDriver() {
  static const Driver driver;
  return driver;
}

}  // namespace jgraph::cuda
