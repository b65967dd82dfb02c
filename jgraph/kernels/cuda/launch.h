// What handlers.cc asks of the kernels. Each call queues its work, and gives null or an error.
#pragma once

#include "../cpu/loops.h"

struct CUstream_st;

namespace jgraph::cuda {

void Zero(CUstream_st* stream, float* values, int64_t count);  // The next call reports its error.
const char* Launch(CUstream_st* stream, const Product&, Kind);
const char* Launch(CUstream_st* stream, const Attention&, Pass);
const char* Launch(CUstream_st* stream, const Packing&);

}  // namespace jgraph::cuda
