// A barrier for all the blocks of a cooperative launch or for a group of them. In such a launch they are all resident together.
namespace fuse {

template <class T> FUSE_DEVICE void swap(T& a, T& b) {
  const T first = a;
  a = b, b = first;
}

// Every thread of those blocks must make each call, in the same order.
struct GridBarrier {
  // Four counters, which are zero before and after the kernel: arrivals, blocks that are done, and two tallies of votes.
  u32* counters;
  u32 blocks;
  // For thread 0: the arrivals once all have come to the latest barrier, and what each tally held when it was last read.
  u32 arrivals, votes, other_votes, turn;

  FUSE_DEVICE GridBarrier(u32* counters, u32 blocks) : counters(counters), blocks(blocks), arrivals(0), votes(0), other_votes(0), turn(0) {}
  FUSE_DEVICE GridBarrier(u32* counters) : GridBarrier(counters, gridDim.x) {}

  FUSE_DEVICE void meet() {
    arrivals += blocks;
    ptx::count_release(counters);
    // The count may wrap, but no block is more than one barrier ahead.
    while (i32(ptx::load_acquire(counters) - arrivals) < 0) {}
  }

  // Returns once all threads have come, and what they did is visible.
  FUSE_DEVICE void wait() {
    __syncthreads();
    if (threadIdx.x == 0 && blocks > 1) meet();
    __syncthreads();
  }

  // The same, and says whether `vote` holds for any. The tallies take turns, so that none is added to while it is read.
  FUSE_DEVICE bool any(bool vote) {
    bool found = __syncthreads_or(vote);
    if (threadIdx.x == 0 && blocks > 1) {
      u32* tally = counters + 2 + (turn ^= 1);
      if (found) atomicAdd(tally, 1u);
      meet();
      const u32 now = ptx::load_acquire(tally);
      found = now != votes;
      votes = other_votes, other_votes = now;
    }
    return __syncthreads_or(found);
  }

  // The same, for whether any of `len` flags is set. An earlier barrier must follow their stores.
  FUSE_DEVICE bool any(const bool* flags, i64 len) {
    bool found = false;
    for (i64 k = i64(blockIdx.x) * blockDim.x + threadIdx.x; k < len && !found; k += i64(gridDim.x) * blockDim.x) found = flags[k];
    return any(found);
  }

  // Zeroes `len` words between two barriers.
  FUSE_DEVICE void clear(u64* words, i64 len) {
    for (i64 k = i64(blockIdx.x) * blockDim.x + threadIdx.x; k < len; k += i64(gridDim.x) * blockDim.x) words[k] = 0;
  }

  // Follows the last barrier. The block that comes here last knows that none is still reading the counters.
  FUSE_DEVICE void finish() {
    if (threadIdx.x == 0 && ptx::count_in_order(counters + 1, blocks - 1) == blocks - 1) counters[0] = counters[2] = counters[3] = 0;
  }
};

}
