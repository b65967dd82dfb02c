// Compiled once for each instruction set, whose name is JGRAPH_ISA.
#include "attention.h"
#include "batches.h"
#include "masks.h"
#include "products.h"
#include "projection.h"
#include "quantiser.h"

#define JGRAPH_QUOTE(name) #name
#define JGRAPH_NAME(name) JGRAPH_QUOTE(name)

namespace jgraph::JGRAPH_ISA {

const Loops kLoops = {JGRAPH_NAME(JGRAPH_ISA), Sums, Peaks, Dots,
                      Attend, AttendBack<false>, AttendBack<true>,
                      Quantise, Dequantise, DrawMask, ApplyMask,
                      Propagate, Project, MaskedInputGradient, WeightGradient,
                      MultiplyInCache, Normalise, NormaliseBack};

}  // namespace jgraph::JGRAPH_ISA
