// How blocks wait for each other. Every counter is zero before and after a kernel.
//
// A block waits only for blocks that are known to have started, because they drew lower tickets.
// So there is no deadlock, however few blocks the GPU holds at once and in whatever order it starts them.
namespace fuse {

// For one thread: how many of `count` blocks came here before this one.
FUSE_DEVICE u32 arrive(u32* arrivals, u32 count) { return atomicInc(arrivals, count - 1); }

// `stamp` tells this launch's tile status from that of earlier ones, and from the zeros that preceded them.
struct alignas(8) Ticket { u32 number, stamp; };

// For one thread: the next of `count` tickets. The upper half of `tickets` counts kernels.
FUSE_DEVICE Ticket take_ticket(u64* tickets, u32 count) {
  const u64 drawn = atomicAdd(tickets, 1ull);
  if (u32(drawn) == count - 1) atomicAdd(tickets, (1ull << 32) - count);
  return {u32(drawn), ~u32(drawn >> 32)};
}

// Thread 0's `value`, for every thread of the block. A barrier must separate two uses of one `cell`.
template <class T> FUSE_DEVICE T broadcast(T& cell, T value) {
  if (threadIdx.x == 0) cell = value;
  __syncthreads();
  return cell;
}

// For the whole block: whether it is the last of `count` to finish. If so, what all of them did is visible.
FUSE_DEVICE bool finishes_last(u32& cell, u32* semaphore, u32 count) {
  __syncthreads();
  return broadcast(cell, threadIdx.x == 0 ? ptx::count_in_order(semaphore, count - 1) : 0) == count - 1;
}

// For the whole block: all that it has read and written so far is done.
FUSE_DEVICE void signal(u32* semaphore) {
  __syncthreads();
  if (threadIdx.x == 0) ptx::count_release(semaphore);
}

// For one thread, before a barrier: returns once `signals` blocks have signalled, and what they did is visible.
// Those that pass count on, so that the last of them takes the count round from `uses` to zero.
FUSE_DEVICE void await(u32* semaphore, u32 signals, u32 uses) {
  while (ptx::load_acquire(semaphore) < signals) {}
  atomicInc(semaphore, uses - 1);
}

}
