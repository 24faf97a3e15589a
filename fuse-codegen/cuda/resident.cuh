// What loops need to keep their state on chip.
namespace fuse {

template <class T> FUSE_DEVICE T clamp(T x, T low, T high) { return lesser(greater(x, low), high); }

// A block's state of a row that several blocks share. A barrier over the grid makes it visible.
template <class S> FUSE_DEVICE void put_part(u64* parts, i64 slot, const S& state) { reinterpret_cast<S*>(parts)[slot] = state; }

// For a whole warp: the balanced tree of `count` states from the slot `first`, of which each lane takes up to `EACH`.
template <int EACH, class M> FUSE_DEVICE typename M::State fold_put_parts(const M& m, const u64* parts, i64 first, int count) {
  typedef typename M::State State;
  const int lane = threadIdx.x % 32;
  State own[EACH];
  FUSE_EACH(k, EACH) own[k] = lane * EACH + k < count ? reinterpret_cast<const State*>(parts)[first + lane * EACH + k] : m.identity();
  _Pragma("unroll") for (int width = 1; width < EACH; width *= 2)
    FUSE_EACH(k, EACH / width / 2) own[2 * k * width] = m.combine(own[2 * k * width], own[(2 * k + 1) * width]);
  Exchange<16> unused;
  return Team<32, 1, 16>(unused).fold(m, own[0]);
}

// The balanced tree of each `COUNT` neighbouring lanes, with the subtree beside this lane's at each level.
template <int COUNT, class M> struct LaneTree {
  typedef typename M::State State;
  static constexpr int LEVELS = COUNT > 16 ? 5 : COUNT > 8 ? 4 : COUNT > 4 ? 3 : COUNT > 2 ? 2 : 1;
  State root, siblings[LEVELS];

  FUSE_DEVICE LaneTree(const M& m, const State& own) : root(own) {
    FUSE_EACH(level, LEVELS) {
      siblings[level] = shuffle_xor(root, 1 << level);
      const bool is_right = threadIdx.x >> level & 1;
      root = m.append(is_right ? siblings[level] : root, is_right ? root : siblings[level]);
    }
  }

  // `start`, and then the subtrees to the left of this lane, largest first.
  FUSE_DEVICE State before(const M& m, State start) const {
    FUSE_EACH(k, LEVELS) if (threadIdx.x >> (LEVELS - 1 - k) & 1) start = m.append(start, siblings[LEVELS - 1 - k]);
    return start;
  }
};

// For a whole block: the states of the team's earlier threads, joined in that way.
template <int SIZE, int BYTES, class M>
FUSE_DEVICE typename M::State earlier_threads(Team<SIZE, 1, BYTES>& team, const M& m, const typename M::State& own) {
  typedef typename M::State State;
  constexpr int LANES = Team<SIZE, 1, BYTES>::LANES, WARPS = SIZE / LANES;
  const LaneTree<LANES, M> lanes(m, own);
  State start = m.identity();
  if constexpr (WARPS > 1) {
    State* roots = team.template next_exchange<State, WARPS>();
    if (team.rank % LANES == 0) roots[team.rank / LANES] = lanes.root;
    __syncthreads();
    start = shuffle(LaneTree<WARPS, M>(m, roots[threadIdx.x % WARPS]).before(m, start), team.rank / LANES);
  }
  return lanes.before(m, start);
}

}
