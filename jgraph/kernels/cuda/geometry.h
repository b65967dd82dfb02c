// How a launch shares rows out among threads. The host and the device both read this.
#pragma once

#include "../cpu/loops.h"

namespace jgraph::cuda {

// A block takes kWarps rows, one for each of its warps.
constexpr int kLanes = 32, kWarps = 8, kThreads = kLanes * kWarps;
constexpr int kHubEntries = 256;  // A longer row is split among the warps of its block.

// A lane takes four columns of one head, and a group of lanes takes that head. A team is as many
// groups as there are heads, and the teams of a warp take a row's entries in turn. Heads that do
// not fit one warp take several sweeps over the entries.
struct Seating {
  int heads;
  int group, team;  // In lanes, and powers of two.
  int stretches;    // The sweeps that one head needs.
  int sweeps;
};

}  // namespace jgraph::cuda
