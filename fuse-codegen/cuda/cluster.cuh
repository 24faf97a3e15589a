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

  // For every thread of the cluster, before each `Gather`. A block's barrier must separate two of those.
  FUSE_DEVICE u32 next_turn() {
    if (turns == 0) ptx::cluster_wait();
    return turns++;
  }

  // An exchange of `count` words from each block. Between them, the threads that take part must `send` each word to
  // each block. A block waits for all that is sent to it, so any may exit first.
  struct Gather {
    u32* words;
    u64* mbarrier;
    u32 parity;

    FUSE_DEVICE Gather(Cluster& cluster, u32 turn, u32 count)
        : words(cluster.own.halves[turn % 2]), mbarrier(cluster.own.mbarriers + turn % 2), parity(turn / 2 % 2) {
      if (threadIdx.x == 0) ptx::expect_bytes(mbarrier, BLOCKS * count * sizeof(u32));
    }
    FUSE_DEVICE void send(u32 peer, u32 number, u32 word) const {
      ptx::store_async(peer, words + number * BLOCKS + blockIdx.x % BLOCKS, word, mbarrier);
    }
    // The blocks' words of one number lie side by side.
    FUSE_DEVICE const u32* receive() const { return ptx::await_mbarrier(mbarrier, parity), words; }
  };

  // The same for a state that the first `BLOCKS` threads have.
  template <class S> FUSE_DEVICE const u32* gather(u32 turn, const Words<S>& bits) {
    const Gather gather(*this, turn, Words<S>::COUNT);
    if (threadIdx.x < BLOCKS) FUSE_EACH(w, Words<S>::COUNT) gather.send(threadIdx.x, w, bits.words[w]);
    return gather.receive();
  }

  // Every thread of the cluster must call it with its block's state, and gets the balanced tree of all.
  template <class M> FUSE_DEVICE typename M::State fold(const M& m, const typename M::State& state) {
    typedef Words<typename M::State> Bits;
    Bits bits(state);
    const u32* words = gather(next_turn(), bits);
    typename M::State states[BLOCKS];
    FUSE_EACH(block, BLOCKS) {
      FUSE_EACH(w, Bits::COUNT) bits.words[w] = words[w * BLOCKS + block];
      states[block] = bits.state();
    }
    return tree<BLOCKS>(m, states);
  }
};

}
