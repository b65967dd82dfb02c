// Walking the entries of Rows.
#pragma once

#include "loops.h"
#include "vectors.h"

namespace jgraph::JGRAPH_ISA {

inline int64_t Begin(const Rows& rows, int64_t row) { return rows.bounds[2 * row]; }
inline int64_t End(const Rows& rows, int64_t row) { return rows.bounds[2 * row + rows.span]; }
inline int64_t Slot(const Rows& rows, int64_t entry) {
  return rows.slots ? rows.slots[entry] : entry;
}

// The column of an entry far enough ahead that its dense row can arrive from memory in time.
inline int64_t Upcoming(const Rows& rows, int64_t entry, int distance = 8) {
  return rows.columns[Min(entry + distance, rows.bounds[2 * rows.count] - 1)];
}

// GCC takes a function that only prefetches for one without effects, and drops calls to it.
template <typename T>
__attribute__((always_inline)) inline void Prefetch(const T* from, int64_t count) {
  for (int64_t i = 0; i < count; i += 64 / sizeof(T)) __builtin_prefetch(from + i);
}

}  // namespace jgraph::JGRAPH_ISA
