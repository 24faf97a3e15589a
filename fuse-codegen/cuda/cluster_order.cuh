// Selections and scans of a row that a cluster holds in registers. Each block is one team with one part of the row.
namespace fuse {

// Of `EACH` neighbouring bins for each lane, the one that holds `rank`, which becomes a rank within that bin.
// A rank past the end counts as the last. `counts` has a word for each bin from each block.
template <int BLOCKS, int EACH> FUSE_DEVICE u32 find_bin(const u32* counts, u32& rank) {
  const u32 lane = threadIdx.x % 32;
  u32 own[EACH] = {}, total = 0;
  FUSE_EACH(k, EACH) {
    FUSE_EACH(block, BLOCKS) own[k] += counts[(lane * EACH + k) * BLOCKS + block];
    total += own[k];
  }
  const u32 through = sum_through_lane(total);
  rank = lesser(rank, shuffle(through, 31) - 1);
  u32 bin = lane * EACH, left = rank - (through - total);
  if (EACH > 1 && left >= own[0]) bin++, left -= own[0];
  const u32 finder = lesser(__popc(__ballot_sync(~0u, through <= rank)), 31);
  rank = shuffle(left, finder);
  return shuffle(bin, finder);
}

// Gives every thread the key of `rank`, which becomes a rank among the equal keys. An item counts once, or with
// `shares`, as often as its share of 2^31.
//
// It is a radix selection with digits of 11 bits. Sending 2,048 bins to every block would be slow, so blocks first
// exchange the totals of 32 groups of bins, and then the bins of one group.
template <class W, int BLOCKS, int WORDS, class K, class... Shares>
FUSE_DEVICE K select(W& space, Cluster<BLOCKS, WORDS>& cluster, const K* keys, u32& rank, const Shares*... shares) {
  constexpr int BITS = 11, BINS = 1 << BITS, GROUP = BINS / 32, EACH = BINS / W::THREADS, LANES = GROUP / EACH;
  static_assert(BLOCKS <= LANES && GROUP * BLOCKS <= WORDS, "the cluster does not suit");
  typedef typename Cluster<BLOCKS, WORDS>::Gather Gather;
  struct alignas(16) Bins { u32 counts[EACH]; };
  // One histogram is cleared while the other is in use.
  auto& tables = space.template as<Bins[2][W::THREADS]>();
  const auto count = [&](int turn, u32 bin, int i) {
    atomicAdd(reinterpret_cast<u32*>(tables[turn]) + bin, (ptx::share_of_2_31(shares[i]) + ... + !sizeof...(shares)));
  };
  __syncthreads();
  tables[0][threadIdx.x] = {};
  __syncthreads();
  K low = 0;
  int shift = 8 * sizeof(K) - BITS;
  FUSE_EACH(i, W::N) count(0, u32(keys[i] >> shift), i);
  _Pragma("unroll 1") for (int turn = 0;; turn ^= 1) {
    __syncthreads();
    const Bins own = tables[turn][threadIdx.x];
    tables[turn ^ 1][threadIdx.x] = {};
    u32 total = 0;
    FUSE_EACH(k, EACH) total += own.counts[k];
    _Pragma("unroll") for (int distance = 1; distance < LANES; distance *= 2) total += shuffle_xor(total, distance);
    const Gather totals(cluster, cluster.next_turn(), 32);
    if (threadIdx.x % LANES < BLOCKS) totals.send(threadIdx.x % LANES, threadIdx.x / LANES, total);
    const u32 first = GROUP * find_bin<BLOCKS, 1>(totals.receive(), rank);
    __syncthreads();
    const Gather counts(cluster, cluster.next_turn(), GROUP);
    const u32 bin = threadIdx.x % GROUP, word = reinterpret_cast<u32*>(tables[turn])[first + bin];
    for (u32 peer = threadIdx.x / GROUP; peer < BLOCKS; peer += W::THREADS / GROUP) counts.send(peer, bin, word);
    low += K(first + find_bin<BLOCKS, GROUP / 32>(counts.receive(), rank)) << shift;
    if (shift == 0) return low;
    const K width = K(1) << shift;
    shift = greater(shift - BITS, 0);
    FUSE_EACH(i, W::N) if (K(keys[i] - low) < width) count(turn ^ 1, u32(K(keys[i] - low) >> shift), i);
  }
}

// `Team::scan` for a whole row. The earlier parts' totals join as they do in a `LookBack<1>`, so the bits are the same.
template <int N, int BLOCKS, int WORDS, class T, class M>
FUSE_DEVICE void scan(T& team, Cluster<BLOCKS, WORDS>& cluster, const M& m, typename M::State (&states)[N]) {
  typedef Words<typename M::State> Bits;
  const u32 turn = cluster.next_turn();
  team.scan(m, states, [&](const T&, const M&, typename M::State total) {
    Bits bits(total);
    const u32* words = cluster.gather(turn, bits);
    FUSE_EACH(w, Bits::COUNT) bits.words[w] = words[w * BLOCKS + threadIdx.x % BLOCKS];
    const auto own = threadIdx.x < blockIdx.x % BLOCKS ? m.combine(m.identity(), bits.state()) : m.identity();
    return m.append(team.template fold_lanes<32>(m, own), m.identity());
  });
}

}
