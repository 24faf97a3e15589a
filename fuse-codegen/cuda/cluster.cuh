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
  u32 turns;

  FUSE_DEVICE Cluster(ClusterExchange<WORDS>& own) : own(own), turns(0) {
    if (threadIdx.x == 0) FUSE_EACH(half, 2) ptx::init_mbarrier(own.mbarriers + half);
    ptx::cluster_arrive();
  }

  // For every thread of the cluster, before each `gather`. A block's barrier must separate two of those.
  FUSE_DEVICE u32 next_turn() {
    if (turns == 0) ptx::cluster_wait();
    return turns++;
  }

  // Gives `COUNT` words from each block, with those of one number side by side. Between them, the threads that call it
  // must `send(peer, number, word)` each word to each block. A block waits for all that is sent to it, so any may exit first.
  template <int COUNT, class Sender> FUSE_DEVICE const u32* gather(u32 turn, Sender sender) {
    u32* words = own.halves[turn % 2];
    u64* mbarrier = own.mbarriers + turn % 2;
    if (threadIdx.x == 0) ptx::expect_bytes(mbarrier, BLOCKS * COUNT * sizeof(u32));
    sender([=](u32 peer, u32 number, u32 word) { ptx::store_async(peer, words + number * BLOCKS + blockIdx.x % BLOCKS, word, mbarrier); });
    ptx::await_mbarrier(mbarrier, turn / 2 % 2);
    return words;
  }

  // Every thread of the cluster must call it with its block's state, and gets the balanced tree of all.
  template <class M> FUSE_DEVICE typename M::State fold(const M& m, const typename M::State& state) {
    typedef Words<typename M::State> Bits;
    Bits bits(state);
    const u32* words = gather<Bits::COUNT>(next_turn(), [&](auto send) {
      if (threadIdx.x < BLOCKS) FUSE_EACH(w, Bits::COUNT) send(threadIdx.x, w, bits.words[w]);
    });
    typename M::State states[BLOCKS];
    FUSE_EACH(block, BLOCKS) {
      FUSE_EACH(w, Bits::COUNT) bits.words[w] = words[w * BLOCKS + block];
      states[block] = bits.state();
    }
    return tree<BLOCKS>(m, states);
  }
};

}
