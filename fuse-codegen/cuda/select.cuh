// Selections from the rows that a block's teams hold in registers.
namespace fuse {

// The least of each `LANES` neighbouring lanes.
template <int LANES, class K> FUSE_DEVICE K least_of_lanes(K own) {
#if __CUDA_ARCH__ >= 800 && defined(__CUDACC__)
  if constexpr (LANES == 32 && sizeof(K) == 4) return __reduce_min_sync(~0u, own);
#endif
  _Pragma("unroll") for (int distance = 1; distance < LANES; distance *= 2) own = lesser(own, shuffle_xor(own, distance));
  return own;
}

// For teams of one warp: puts the row's `count` least items in its first places. No two items have the same tie-break.
// Each lane sorts its own, and the least of their first ones is then taken off `count` times.
template <class W, class K> FUSE_DEVICE void find_least(W&, K* keys, u32* ties, u32 count) {
  static_assert(W::SIZE == 32, "a team is one warp");
  typedef Tied<K, u32> Item;
  Item items[W::N + 1];
  FUSE_EACH(i, W::N) items[i] = {keys[i], ties[i]};
  items[W::N] = {~K(0), ~0u};
  Network<W, Item>::sort_own(items);
  _Pragma("unroll 1") for (u32 lane = 0; lane * W::VECTOR < count; lane++) FUSE_EACH(e, W::VECTOR) {
    const K key = least_of_lanes<32>(items[0].key);
    const u32 tie = least_of_lanes<32>(items[0].key == key ? items[0].tie : ~0u);
    const bool is_taken = items[0].tie == tie;
    FUSE_EACH(i, W::N) if (is_taken) items[i] = items[i + 1];
    if (threadIdx.x % 32 == lane) keys[e] = key, ties[e] = tie;
  }
}

FUSE_DEVICE int bit_length(u32 x) { return 32 - __clz(x); }
FUSE_DEVICE int bit_length(u64 x) { return x >> 32 ? 32 + bit_length(u32(x >> 32)) : bit_length(u32(x)); }

// For teams of one warp or several: gives every thread the key of `rank`, which becomes the number of equal keys before
// it. Items from `len` on have the greatest key.
//
// It is a radix selection whose digits follow the data: each pass spreads the range that is left over the bins of a
// histogram, keeps the bin that holds the rank, and shrinks that to the keys in it. Most rows take two passes.
template <class W, class K> FUSE_DEVICE K select(W& space, const K* keys, u32& rank, u32 len) {
  constexpr int WARPS = W::SIZE / 32, ALL_WARPS = W::THREADS / 32, EACH = 8;
  constexpr int BIN_BITS = 8 + (WARPS > 1) + (WARPS > 2) + (WARPS > 4) + (WARPS > 8);
  struct alignas(16) Bins { u32 counts[EACH]; };
  struct Memory {
    Bins bins[W::THREADS];
    K ends[ALL_WARPS][2];
    u32 totals[ALL_WARPS], found[ALL_WARPS][2];
  }& memory = space.template as<Memory>();
  const auto sync = [] { if constexpr (WARPS > 1) __syncthreads(); else __syncwarp(); };
  const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32, first_warp = warp - warp % WARPS;
  u32* const counts = reinterpret_cast<u32*>(memory.bins + first_warp * 32);

  // The ends of the range that is left, as far as this thread knows. With the upper one inverted, both are minima.
  K low = ~K(0), not_high = ~K(0);
  FUSE_EACH(i, W::N) {
    low = lesser(low, keys[i]);
    if (W::position(i) < len) not_high = lesser(not_high, K(~keys[i]));
  }
  __syncthreads();
  _Pragma("unroll 1") for (;;) {
    memory.bins[threadIdx.x] = {};
    low = least_of_lanes<32>(low), not_high = least_of_lanes<32>(not_high);
    if (WARPS > 1 && lane == 0) memory.ends[warp][0] = low, memory.ends[warp][1] = not_high;
    sync();
    bool is_done = low == K(~not_high);
    if constexpr (WARPS > 1) {
      // The block's teams share their barriers, so all go on until all are done. Each warp works out every team's range.
      low = least_of_lanes<WARPS>(memory.ends[lane % ALL_WARPS][0]);
      not_high = least_of_lanes<WARPS>(memory.ends[lane % ALL_WARPS][1]);
      is_done = __all_sync(~0u, low == K(~not_high));
      low = shuffle(low, warp), not_high = shuffle(not_high, warp);
    }
    if (is_done) return low;

    const K span = ~not_high - low;
    const int shift = greater(bit_length(span) - BIN_BITS, 0);
    // A key outside the range is counted after those inside, which does no harm and needs no branch.
    FUSE_EACH(i, W::N) atomicAdd(counts + u32(lesser(K(K(keys[i] - low) >> shift), K((1 << BIN_BITS) - 1))), 1u);
    sync();
    const Bins own = memory.bins[threadIdx.x];
    u32 total = 0;
    FUSE_EACH(k, EACH) total += own.counts[k];
    u32 before = sum_through_lane(total) - total;
    if constexpr (WARPS > 1) {
      if (lane == 31) memory.totals[warp] = before + total;
      __syncthreads();
      FUSE_EACH(k, WARPS) if (k < warp % WARPS) before += memory.totals[first_warp + k];
    }
    if (rank - before < total) {
      u32 bin = threadIdx.x % W::SIZE * EACH, left = rank - before, through = 0;
      FUSE_EACH(k, EACH - 1) if ((through += own.counts[k]) <= rank - before) bin++, left -= own.counts[k];
      memory.found[first_warp][0] = bin, memory.found[first_warp][1] = left;
    }
    sync();
    const K start = K(memory.found[first_warp][0]) << shift;
    rank = memory.found[first_warp][1];
    // The distances from the bin's ends to its nearest keys. For a key outside it, they wrap round or pass its width.
    const K width = lesser(K(span - start), K((K(1) << shift) - 1)), first = low + start, last = first + width;
    K above = width, below = width;
    FUSE_EACH(i, W::N) above = lesser(above, K(keys[i] - first)), below = lesser(below, K(last - keys[i]));
    low = first + above, not_high = ~K(last - below);
  }
}

}
