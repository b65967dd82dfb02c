// The GPU kernels. NVRTC compiles this file on first use, without any standard header.
#include "attention.h"
#include "products.h"
#include "quantiser.h"

using namespace jgraph;
using namespace jgraph::cuda;

// Left to itself, ptxas spills registers to fit a fourth block on a multiprocessor.
#define JGRAPH_KERNEL extern "C" __global__ void __launch_bounds__(kThreads, 3)

JGRAPH_KERNEL jgraph_sums(const Product p, const Seating seating) {
  RunBlock(Sums{{p}}, p.rows, seating);
}

JGRAPH_KERNEL jgraph_peaks(const Product p, const Seating seating) {
  RunBlock(Peaks{{p}}, p.rows, seating);
}

JGRAPH_KERNEL jgraph_dots(const Product p, const Seating seating) {
  RunBlock(Dots{{p}}, p.rows, seating);
}

JGRAPH_KERNEL jgraph_attend(const Attention a, const Seating seating) {
  RunBlock(Attend{{a}}, a.rows, seating);
}

JGRAPH_KERNEL jgraph_attend_back_by_receiver(const Attention a, const Seating seating) {
  RunBlock(AttendBack<false>{{a}}, a.rows, seating);
}

JGRAPH_KERNEL jgraph_attend_back_by_sender(const Attention a, const Seating seating) {
  RunBlock(AttendBack<true>{{a}}, a.rows, seating);
}

JGRAPH_KERNEL jgraph_pack(const Packing p) {
  if (FirstRow() + Warp() < p.rows) Quantise(p, FirstRow() + Warp(), Lane());
}

JGRAPH_KERNEL jgraph_unpack(const Packing p) {
  if (FirstRow() + Warp() < p.rows) Dequantise(p, FirstRow() + Warp(), Lane());
}
