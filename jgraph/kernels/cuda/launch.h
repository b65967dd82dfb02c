// What handlers.cc asks of the driver. Each call gives an error's text, which is empty on success.
#pragma once

#include <string>

#include "../cpu/loops.h"

struct CUstream_st;

namespace jgraph::cuda {

// Loads kernels.cu, compiled, onto a device. This may wait for the device, so it comes before any
// step: a step that waited between two collectives could deadlock.
std::string Load(int ordinal, const void* image);

// These only queue their work.
std::string Zero(CUstream_st* stream, float* values, int64_t count);
std::string Launch(CUstream_st* stream, const Product&, Kind);
std::string Launch(CUstream_st* stream, const Attention&, Pass);
std::string Launch(CUstream_st* stream, const Packing&);

}  // namespace jgraph::cuda
