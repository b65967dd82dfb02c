// Sparing a large step its page faults.
#pragma once

#include <sys/mman.h>

#include <cinttypes>
#include <cstdio>

namespace jgraph {

// XLA maps one block for all of a step's temporaries, afresh each time, and faulting it in 4 KiB at
// a time takes as long as the arithmetic. Like NumPy, ask for huge pages: for the whole mapping that
// a large result lies in, since XLA's own operations write most of it. It is only a hint.
inline void PreferHugePages([[maybe_unused]] const void* result, [[maybe_unused]] size_t bytes) {
#if defined(MADV_HUGEPAGE)
  constexpr size_t kWorthwhile = 16 << 20;  // Finding the mapping takes up to a millisecond.
  std::FILE* maps = bytes < kWorthwhile ? nullptr : std::fopen("/proc/self/maps", "re");
  if (!maps) return;
  const auto address = reinterpret_cast<uintptr_t>(result);
  uintptr_t start = 0, end = 0;
  while (end <= address && std::fscanf(maps, "%" SCNxPTR "-%" SCNxPTR "%*[^\n]", &start, &end) == 2) {}
  std::fclose(maps);
  if (start <= address && address < end)
    madvise(reinterpret_cast<void*>(start), end - start, MADV_HUGEPAGE);
#endif
}

}  // namespace jgraph
