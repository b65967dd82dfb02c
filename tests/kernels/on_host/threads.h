// What CUDA gives a kernel, for a host: each lane of a block is a thread. Blocks run in turn.
#pragma once

#include <linux/futex.h>
#include <math.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <thread>
#include <vector>

#define __device__
#define __global__
// GCC's ThreadSanitizer misses the store of a call's result, so no call may be left.
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __shared__ static

struct Index {
  unsigned x;
};
inline thread_local Index threadIdx, blockIdx;

[[noreturn]] inline void Fail(const char* what) {
  fprintf(stderr, "thread %u of block %u: %s\n", threadIdx.x, blockIdx.x, what);
  _Exit(3);
}

constexpr unsigned kBlockThreads = 256;

// One lane's shuffles to another. Since each waits for the other's, at most two are under way.
struct Mailbox {
  unsigned values[2], masks[2], sent, is_awaited;
};

struct Block {
  Mailbox mailboxes[kBlockThreads][32];              // By receiving thread and sending lane.
  std::map<unsigned, long> shuffles[kBlockThreads];  // How many each has made with each mask.
  pthread_barrier_t barriers[2], block_end, launch;
  std::function<void()> kernel;
  unsigned blocks;
};
inline Block* block;

// With one barrier, ThreadSanitizer would order a thread that leaves it late after those that have
// already come to it again.
inline void __syncthreads() {
  thread_local unsigned turn;
  pthread_barrier_wait(&block->barriers[turn++ % 2]);
}

// ThreadSanitizer does not see this wait, since on a GPU a shuffle orders no access to memory.
__attribute__((no_sanitize("thread"))) inline unsigned Exchange(Mailbox& out, Mailbox& in,
                                                                unsigned mask, unsigned value) {
  const unsigned turn = out.sent;
  out.values[turn % 2] = value, out.masks[turn % 2] = mask;
  __atomic_store_n(&out.sent, turn + 1, __ATOMIC_SEQ_CST);
  if (__atomic_load_n(&out.is_awaited, __ATOMIC_SEQ_CST))
    syscall(SYS_futex, &out.sent, FUTEX_WAKE_PRIVATE, 1, nullptr, nullptr, 0);
  __atomic_store_n(&in.is_awaited, 1, __ATOMIC_SEQ_CST);
  while (__atomic_load_n(&in.sent, __ATOMIC_SEQ_CST) == turn)
    syscall(SYS_futex, &in.sent, FUTEX_WAIT_PRIVATE, turn, nullptr, nullptr, 0);
  __atomic_store_n(&in.is_awaited, 0, __ATOMIC_SEQ_CST);
  if (in.masks[turn % 2] != mask) Fail("two lanes of a shuffle gave different masks");
  return in.values[turn % 2];
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int step) {
  const unsigned own = threadIdx.x, lane = own % 32, other = lane ^ step;
  if (other >= 32 || !(mask >> lane & 1) || !(mask >> other & 1)) Fail("a shuffle left its mask");
  ++block->shuffles[own][mask];
  Mailbox &out = block->mailboxes[own ^ step][lane], &in = block->mailboxes[own][other];
  return __builtin_bit_cast(T, Exchange(out, in, mask, __builtin_bit_cast(unsigned, value)));
}

// Every lane that a mask names must have made each shuffle with that mask.
inline void CheckMasks() {
  for (unsigned thread = 0; thread < kBlockThreads; ++thread)
    for (const auto& [mask, count] : block->shuffles[thread])
      for (int lane = 0; lane < 32; ++lane) {
        const auto& theirs = block->shuffles[thread / 32 * 32 + lane];
        if (mask >> lane & 1 && (!theirs.count(mask) || theirs.at(mask) != count))
          Fail("a lane missed a shuffle whose mask names it");
      }
}

inline void Serve(unsigned thread) {
  threadIdx.x = thread;
  while (true) {
    pthread_barrier_wait(&block->launch);
    for (blockIdx.x = 0; blockIdx.x < block->blocks; ++blockIdx.x) {
      block->kernel();
      pthread_barrier_wait(&block->block_end);
    }
    pthread_barrier_wait(&block->launch);
  }
}

// The threads last as long as the process, since a sanitizer makes them slow to start.
inline void RunGrid(unsigned blocks, std::function<void()> kernel) {
  if (!block) {
    // Recent versions of Linux size a process's table of waiting threads by its cores.
    prctl(/*PR_FUTEX_HASH=*/78, /*PR_FUTEX_HASH_SET_SLOTS=*/1, 4096, 0, 0);
    block = new Block();
    for (auto& barrier : block->barriers) pthread_barrier_init(&barrier, nullptr, kBlockThreads);
    pthread_barrier_init(&block->block_end, nullptr, kBlockThreads);
    pthread_barrier_init(&block->launch, nullptr, kBlockThreads + 1);
    for (unsigned thread = 0; thread < kBlockThreads; ++thread) std::thread(Serve, thread).detach();
  }
  block->blocks = blocks, block->kernel = kernel;
  pthread_barrier_wait(&block->launch);  // They start,
  pthread_barrier_wait(&block->launch);  // and have finished.
  CheckMasks();
}
