// Runs one launch. Threads are fibers. A few clusters are resident at a time, started in a shuffled
// order. A warp runs far ahead of the others before it is switched out, and its lanes run in a
// shuffled order, so that a missing barrier shows. All choices follow from the seed.
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <vector>

#include "runner.h"

machine::Index threadIdx, blockIdx, blockDim, gridDim;

namespace machine {
namespace {

constexpr size_t STACK_BYTES = 512 << 10;
constexpr unsigned POISON = 0xa5a5a5a5;

// What `__builtin_setjmp` saves.
using Context = void*[5];
struct Fiber { Context context; };
struct Block;
struct Cluster;
struct Warp;

struct Thread {
  Warp* warp;
  unsigned index;
  Fiber* fiber;
  unsigned cluster_phase;  // The phase that its last arrival completes; 0 when it has not arrived.
  struct { const void* address; unsigned long long value; } seen[16];
};

// Threads that wait until all of their group have come or exited.
struct Barrier {
  unsigned expected, arrived, phase;
  std::vector<Thread*> waiting;
};

struct Warp {
  Block* block;
  std::vector<Thread*> ready;
  bool queued;
  Barrier barrier;
  Collective kind;
  // Two sets, because a fast lane starts the next exchange before a slow one has read the last.
  unsigned values[2][32], present[2];
};

struct Block {
  Cluster* cluster;
  unsigned index;
  bool started, awaited;
  char* shared;
  Barrier barrier;
  std::vector<Warp> warps;
  std::vector<Thread> threads;
};

struct Cluster {
  Barrier barrier;
  std::vector<Block> blocks;
};

const Launch* launch;
Context scheduler;
Thread* current;
bool exited;
std::vector<Fiber*> idle;
std::vector<Warp*> queue;
std::vector<Thread*> parked;
std::vector<unsigned> unstarted;
unsigned live_clusters, fruitless_rounds;
bool preempted;

size_t shared_bytes() { return SHARED_BYTES + launch->dynamic_bytes; }

template <class T> T take_any(std::vector<T>& items) {
  std::swap(items[random_below(items.size())], items.back());
  T item = items.back();
  items.pop_back();
  return item;
}

void wake(Thread* thread) {
  Warp* warp = thread->warp;
  warp->ready.push_back(thread);
  if (!warp->queued) queue.push_back(warp);
  warp->queued = true;
}

void wake_all(std::vector<Thread*>& threads) {
  for (Thread* thread : threads) wake(thread);
  threads.clear();
}

// It may not be in the function that saved the context.
[[noreturn]] __attribute__((noinline)) void jump(Context& context) { __builtin_longjmp(context, 1); }

// The built-ins switch stacks without the system call that `swapcontext` makes.
__attribute__((noinline)) void suspend() {
  if (!__builtin_setjmp(current->fiber->context)) jump(scheduler);
}

void release_if_complete(Barrier& barrier) {
  if (barrier.arrived == 0 || barrier.arrived < barrier.expected) return;
  if (&barrier == &current->warp->block->barrier) races::block_barrier();
  barrier.arrived = 0;
  ++barrier.phase;
  wake_all(barrier.waiting);
}

void arrive_and_wait(Barrier& barrier) {
  barrier.waiting.push_back(current);
  ++barrier.arrived;
  release_if_complete(barrier);
  suspend();
}

void fiber_main() {
  for (;;) {
    launch->entry(launch->words);
    exited = true;
    suspend();
  }
}

__attribute__((noinline)) void resume(Thread* thread) {
  current = thread;
  threadIdx.x = thread->index;
  blockIdx.x = thread->warp->block->index;
  if (__builtin_setjmp(scheduler)) return;
  if (!thread->fiber && !idle.empty()) {
    thread->fiber = idle.back();
    idle.pop_back();
  }
  if (thread->fiber) jump(thread->fiber->context);
  static ucontext_t context;
  static char *stacks, *stacks_end;
  if (!stacks) getcontext(&context);
  // The odd size spreads the tops of the stacks over the cache's sets.
  constexpr size_t SPACING = STACK_BYTES + 320;
  if (stacks == stacks_end) stacks = map_guarded(256 * SPACING), stacks_end = stacks + 256 * SPACING;
  thread->fiber = new Fiber;
  context.uc_stack = {};
  context.uc_stack.ss_sp = stacks;
  context.uc_stack.ss_size = STACK_BYTES;
  stacks += SPACING;
  makecontext(&context, fiber_main, 0);
  setcontext(&context);
}

void start(Cluster& cluster) {
  unsigned index = take_any(unstarted) * launch->cluster;
  ++live_clusters;
  cluster.barrier = {launch->cluster * launch->block};
  for (Block& block : cluster.blocks) {
    block.cluster = &cluster;
    block.index = index++;
    block.started = block.awaited = false;
    block.barrier.expected = launch->block;
    if (races::is_checking()) races::watch("shared memory", block.shared, shared_bytes(), false);
    for (unsigned lane = 0; lane < launch->block; ++lane) {
      Warp& warp = block.warps[lane / 32];
      warp.block = &block;
      ++warp.barrier.expected;
      block.threads[lane] = {&warp, lane};
      wake(&block.threads[lane]);
    }
  }
}

void retire(Thread* thread) {
  Block& block = *thread->warp->block;
  Cluster& cluster = *block.cluster;
  idle.push_back(thread->fiber);
  fruitless_rounds = 0;
  if (thread->cluster_phase > cluster.barrier.phase) --cluster.barrier.arrived;
  for (Barrier* barrier : {&thread->warp->barrier, &block.barrier, &cluster.barrier}) {
    --barrier->expected;
    release_if_complete(*barrier);
  }
  if (block.barrier.expected > 0) return;
  if (launch->must_await && !block.awaited) fail("a block never waited for the previous kernel");
  // Whatever another block of the cluster still reads from here is gone.
  if (launch->cluster > 1) memset(block.shared, POISON, SHARED_BYTES);
  wake_all(parked);
  if (cluster.barrier.expected > 0) return;
  --live_clusters;
  if (!unstarted.empty()) start(cluster);
}

void run_warp(Warp& warp) {
  Block& block = *warp.block;
  // Whatever another block wrote here before this one started is lost.
  if (!block.started) memset(block.shared, POISON, shared_bytes());
  block.started = true;
  preempted = false;
  for (unsigned index = block.index; !warp.ready.empty() && !preempted && block.index == index;) {
    Thread* thread = take_any(warp.ready);
    exited = false;
    resume(thread);
    if (exited) retire(thread);
  }
  current = nullptr;
  warp.queued = !warp.ready.empty();
  if (warp.queued) queue.push_back(&warp);
}

}  // namespace

void run(const Launch& what) {
  launch = &what;
  gridDim = {what.grid, 1, 1};
  blockDim = {what.block, 1, 1};
  if (what.grid == 0 || what.block == 0 || what.block > 1024 || what.grid % what.cluster != 0)
    fail("cannot launch %u blocks of %u threads in clusters of %u", what.grid, what.block, what.cluster);
  races::begin(what);
  for (unsigned index = 0; index < what.grid / what.cluster; ++index) unstarted.push_back(index);
  std::vector<Cluster> resident(what.resident < unstarted.size() ? what.resident : unstarted.size());
  for (Cluster& cluster : resident) {
    cluster.blocks.resize(what.cluster);
    for (Block& block : cluster.blocks) {
      block.shared = map_guarded(shared_bytes());
      block.warps.resize((what.block + 31) / 32);
      block.threads.resize(what.block);
    }
    start(cluster);
  }
  while (live_clusters > 0) {
    if (!queue.empty()) {
      run_warp(*take_any(queue));
    } else if (parked.empty()) {
      fail("deadlock: threads wait at different barriers");
    } else if (++fruitless_rounds > 1000) {
      current = parked[0];
      fail("deadlock: %zu threads poll for a write that no resident block will make", parked.size());
    } else {
      wake_all(parked);
    }
  }
}

bool running_thread(unsigned& block, unsigned& thread) {
  if (current) block = current->warp->block->index, thread = current->index;
  return current;
}

const unsigned* exchange(Collective kind, unsigned mask, unsigned value, unsigned* present) {
  Warp& warp = *current->warp;
  unsigned set = warp.barrier.phase % 2, lane = current->index % 32;
  if (mask != ~0u) fail("a warp instruction has the partial mask %#x", mask);
  if (warp.barrier.arrived == 0) {
    warp.kind = kind;
    warp.present[set] = 0;
    memset(warp.values[set], POISON, sizeof warp.values[set]);
  }
  if (warp.kind != kind) fail("the lanes of a warp are at different warp instructions");
  warp.values[set][lane] = value;
  warp.present[set] |= 1u << lane;
  arrive_and_wait(warp.barrier);
  if (present) *present = warp.present[set];
  return warp.values[set];
}

void block_barrier() { arrive_and_wait(current->warp->block->barrier); }

void cluster_arrive() {
  Cluster& cluster = *current->warp->block->cluster;
  Barrier& barrier = cluster.barrier;
  if (current->cluster_phase) fail("two arrivals at the cluster barrier with no wait between them");
  current->cluster_phase = barrier.phase + 1;
  ++barrier.arrived;
  release_if_complete(barrier);
}

void cluster_wait() {
  Cluster& cluster = *current->warp->block->cluster;
  Barrier& barrier = cluster.barrier;
  if (!current->cluster_phase) fail("a wait at the cluster barrier with no arrival");
  if (barrier.phase < current->cluster_phase) {
    barrier.waiting.push_back(current);
    suspend();
  }
  current->cluster_phase = 0;
}

void* shared_memory() { return current->warp->block->shared; }

void* cluster_map(const void* local, unsigned rank) {
  Block& block = *current->warp->block;
  size_t offset = static_cast<const char*>(local) - block.shared;
  if (rank >= launch->cluster || offset >= SHARED_BYTES) fail("a bad address in the block of rank %u", rank);
  Block& remote = block.cluster->blocks[rank];
  if (remote.barrier.expected == 0) fail("an access to the shared memory of a block that has exited");
  return remote.shared + offset;
}

void await_previous_kernel() { current->warp->block->awaited = true; }

void polled(const void* address, unsigned long long value) {
  auto& seen = current->seen[reinterpret_cast<size_t>(address) * 0x9e3779b97f4a7c15 >> 60];
  if (seen.address == address && seen.value == value) {
    parked.push_back(current);
    suspend();
  } else {
    // Two addresses may share an entry, so a spinning thread must also give way by chance.
    if (seen.address == address || !seen.address) fruitless_rounds = 0;
    bool evicts = seen.address && seen.address != address;
    seen = {address, value};
    if (evicts && random_below(16) == 0) parked.push_back(current), suspend();
  }
}

void published() {
  fruitless_rounds = 0;
  if (random_below(4) != 0) return;
  // Others get to see this write before the thread's next one.
  wake_all(parked);
  wake(current);
  preempted = true;
  suspend();
}

}  // namespace machine
