// Folds among the blocks of a cluster, each of which is one team with one part of the row.
//
// A cluster's barrier would wait for every store in flight, so blocks write their states to each other's
// shared memory asynchronously instead.
namespace fuse {

// Like an `Exchange`, it has two halves that are used in turn.
template <int WORDS> struct ClusterExchange {
  alignas(16) u32 halves[2][WORDS];
  u64 mbarriers[2];
};

template <int BLOCKS, int WORDS> struct Cluster {
  ClusterExchange<WORDS>& own;
  u32 folds;

  FUSE_DEVICE Cluster(ClusterExchange<WORDS>& own) : own(own), folds(0) {
    if (threadIdx.x == 0) FUSE_EACH(half, 2) ptx::init_mbarrier(own.mbarriers + half);
    ptx::cluster_arrive();
  }

  // Every thread of the cluster must call it with its block's state, and gets the balanced tree of all.
  // A block's barrier must separate two calls. A block waits for all that is sent to it, so any may exit first.
  template <class M> FUSE_DEVICE typename M::State fold(const M& m, const typename M::State& state) {
    typedef Words<typename M::State> Bits;
    if (folds == 0) ptx::cluster_wait();
    u32* words = own.halves[folds % 2];
    u64* mbarrier = own.mbarriers + folds % 2;
    Bits bits(state);
    if (threadIdx.x == 0) ptx::expect_bytes(mbarrier, BLOCKS * sizeof(Bits));
    if (threadIdx.x < BLOCKS)
      FUSE_EACH(w, Bits::COUNT) ptx::store_async(threadIdx.x, words + w * BLOCKS + blockIdx.x % BLOCKS, bits.words[w], mbarrier);
    ptx::await_mbarrier(mbarrier, folds++ / 2 % 2);
    typename M::State states[BLOCKS];
    FUSE_EACH(block, BLOCKS) {
      FUSE_EACH(w, Bits::COUNT) bits.words[w] = words[w * BLOCKS + block];
      states[block] = bits.state();
    }
    return tree<BLOCKS>(m, states);
  }
};

}
