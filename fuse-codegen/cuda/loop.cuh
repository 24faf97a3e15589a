// A fold that one thread takes a pass at a time, for `N` items side by side.
namespace fuse {

// The passes form a balanced tree. Like the bits of their count, its unfinished levels wait for a partner.
template <class M, int N, int LEVELS> struct Passes {
  typedef typename M::State State;
  State waiting[LEVELS][N];

  FUSE_DEVICE void take(const M& m, State* states, u32 pass) {
    int level = 0;
    _Pragma("unroll 1") for (; pass >> level & 1; level++) FUSE_EACH(k, N) states[k] = m.append(waiting[level][k], states[k]);
    FUSE_EACH(k, N) waiting[level][k] = states[k];
  }

  // Ends a chain of additions, and starts the next.
  FUSE_DEVICE void take_and_reset(const M& m, State* states, u32 pass) {
    take(m, states, pass);
    FUSE_EACH(k, N) states[k] = m.identity();
  }

  // Puts all `count` passes before `states`.
  FUSE_DEVICE void finish(const M& m, State* states, u32 count) const {
    _Pragma("unroll 1") for (int level = 0; count >> level; level++)
      if (count >> level & 1) FUSE_EACH(k, N) states[k] = m.append(waiting[level][k], states[k]);
  }
};

}
