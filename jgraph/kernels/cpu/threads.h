// Spreading rows over XLA's thread pool.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>

#include "loops.h"
#include "xla/ffi/api/ffi.h"

namespace jgraph {

namespace ffi = xla::ffi;

constexpr int64_t kChunkWork = 1 << 18;  // Long enough to outweigh waking a thread.

// Runs body(chunk, chunks) for every chunk of a job that touches about `work` values.
//
// Waiting here for the pool would deadlock once all its threads do so, as they do with several
// devices in one process. So XLA gets a future, which the last worker completes.
template <typename Body>
ffi::Future InChunks(ffi::ThreadPool& pool, int64_t work, Body body) {
  const int64_t chunks = std::max<int64_t>(1, work / kChunkWork);
  const int64_t workers = std::clamp<int64_t>(pool.num_threads(), 1, chunks);
  ffi::CountDownPromise done(workers);
  ffi::Future future(done);
  auto worker = [=, next = std::make_shared<std::atomic<int64_t>>(0)]() mutable {
    for (int64_t chunk; (chunk = next->fetch_add(1)) < chunks;) body(chunk, chunks);
    done.CountDown();
  };
  for (int64_t i = 1; i < workers; ++i) pool.Schedule(decltype(worker)(worker));
  worker();
  return future;
}

// Runs body(first, last) on runs of rows that hold about equal numbers of entries.
template <typename Body>
ffi::Future OverRows(ffi::ThreadPool& pool, Rows rows, int64_t width, Body body) {
  // Writing a row costs about as much as reading an entry.
  const auto cost_before = [=](int64_t row) { return rows.bounds[2 * row] + row; };
  const int64_t cost = cost_before(rows.count);
  return InChunks(pool, cost * std::max<int64_t>(width, 16), [=](int64_t chunk, int64_t chunks) {
    const auto first_row = [&](int64_t of_chunk) {
      int64_t low = 0, high = rows.count;
      while (low < high) {
        const int64_t middle = (low + high) / 2;
        if (cost_before(middle) < cost * of_chunk / chunks) low = middle + 1;
        else high = middle;
      }
      return low;
    };
    body(first_row(chunk), first_row(chunk + 1));
  });
}

}  // namespace jgraph
