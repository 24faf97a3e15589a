// Folds and scans among the threads of one block.
//
// A monoid `M` has a `State`, `identity()`, `combine(a, b)`, `append(a, b)` for where all of a's
// items precede b's, and `SYMMETRIC` if swapping combine's operands changes no bit.
namespace fuse {

// A state as 32-bit words, which is what shuffles move.
template <class S> struct Words {
  static constexpr int COUNT = (sizeof(S) + 3) / 4;
  u32 words[COUNT];
  FUSE_DEVICE Words() {}
  FUSE_DEVICE Words(const S& state) : words() { memcpy(words, &state, sizeof(S)); }
  FUSE_DEVICE S state() const {
    S state;
    memcpy(&state, words, sizeof(S));
    return state;
  }
};

template <class S> FUSE_DEVICE S shuffle(const S& state, int from) {
  Words<S> moved(state);
  FUSE_EACH(k, Words<S>::COUNT) moved.words[k] = __shfl_sync(~0u, moved.words[k], from);
  return moved.state();
}

template <class S> FUSE_DEVICE S shuffle_xor(const S& state, int mask) {
  Words<S> moved(state);
  FUSE_EACH(k, Words<S>::COUNT) moved.words[k] = __shfl_xor_sync(~0u, moved.words[k], mask);
  return moved.state();
}

template <class S> FUSE_DEVICE S shuffle_up(const S& state, int distance) {
  Words<S> moved(state);
  FUSE_EACH(k, Words<S>::COUNT) moved.words[k] = __shfl_up_sync(~0u, moved.words[k], distance);
  return moved.state();
}

// One thread's `N` states, from `FIRST` on, as a balanced tree of neighbours.
template <int N, int FIRST = 0, class M> FUSE_DEVICE typename M::State tree(const M& m, const typename M::State* states) {
  constexpr int HALF = N > 8 ? 8 : N > 4 ? 4 : N > 2 ? 2 : 1;
  if constexpr (N == 1) return states[FIRST];
  else return m.append(tree<HALF, FIRST>(m, states), tree<N - HALF, FIRST + HALF>(m, states));
}

// Shared memory in two halves, used in turn. The barrier of one exchange then also separates
// the reads of the one before from the writes of the one after.
template <int BYTES> struct Exchange { alignas(16) u8 halves[2][BYTES]; };

// `SIZE` threads, `SPACING` apart, that share a row. The threads between them have the next rows.
// Every thread of the block must make each call, in the same order.
template <int SIZE, int SPACING, int BYTES> struct Team {
  // How many lanes the team has in each of its warps, and how many warps that takes.
  static constexpr int LANES = SIZE * SPACING < 32 ? SIZE : 32 / SPACING, WARPS = SIZE / LANES;

  // `rank` numbers the team's threads, and `index` the block's teams.
  const int rank, index;
  Exchange<BYTES>& exchange;
  int turn;

  FUSE_DEVICE Team(Exchange<BYTES>& exchange)
      : rank(threadIdx.x / SPACING % SIZE),
        index(threadIdx.x / (SPACING * SIZE) * SPACING + threadIdx.x % SPACING),
        exchange(exchange),
        turn(0) {}

  // Room for `COUNT` states for this team, which are `SPACING` apart so that neighbours use different banks.
  template <class S, int COUNT> FUSE_DEVICE S* next_exchange() {
    turn ^= 1;
    return reinterpret_cast<S*>(exchange.halves[turn]) + index / SPACING * (COUNT * SPACING) + index % SPACING;
  }

  // A balanced tree over each `COUNT` neighbouring lanes of a warp. All of them get the same bits.
  template <int COUNT, class M> FUSE_DEVICE typename M::State fold_lanes(const M& m, typename M::State own) const {
    _Pragma("unroll") for (int distance = 1; distance < COUNT; distance *= 2) {
      const auto other = shuffle_xor(own, distance * SPACING);
      const bool swap = !M::SYMMETRIC && (rank & distance);
      own = m.combine(swap ? other : own, swap ? own : other);
    }
    return own;
  }

  // Where threads took each other's items: hands the state to rank `to`, whose items it came from.
  template <class S> FUSE_DEVICE S unrotate(const S& state, int to) {
    S* states = next_exchange<S, SIZE>();
    states[to * SPACING] = state;
    __syncthreads();
    return states[rank * SPACING];
  }

  // Every thread gets the balanced tree of all the team's states.
  template <class M> FUSE_DEVICE typename M::State fold(const M& m, typename M::State own) {
    typedef typename M::State State;
    own = fold_lanes<LANES>(m, own);
    if constexpr (WARPS > 1) {
      State* totals = next_exchange<State, WARPS>();
      if (rank % LANES == 0) totals[rank / LANES * SPACING] = own;
      __syncthreads();
      constexpr int READERS = WARPS < LANES ? WARPS : LANES, EACH = WARPS / READERS;
      State states[EACH];
      FUSE_EACH(k, EACH) states[k] = totals[(rank % READERS * EACH + k) * SPACING];
      _Pragma("unroll") for (int width = 1; width < EACH; width *= 2)
        FUSE_EACH(k, EACH / width / 2) states[2 * k * width] = m.combine(states[2 * k * width], states[(2 * k + 1) * width]);
      own = fold_lanes<READERS>(m, states[0]);
    }
    return own;
  }

  // Replaces `own` by what the warp's earlier lanes hold, and gives the two together.
  template <class M> FUSE_DEVICE typename M::State scan_lanes(const M& m, typename M::State& own) const {
    auto through = own;
    _Pragma("unroll") for (int distance = 1; distance < LANES; distance *= 2) {
      const auto earlier = shuffle_up(through, distance * SPACING);
      if (rank % LANES >= distance) through = m.append(earlier, through);
    }
    own = LANES > 1 ? shuffle_up(through, SPACING) : through;
    if (rank % LANES == 0) own = m.identity();
    return through;
  }

  template <class S> FUSE_DEVICE S from_last_lane(const S& state) const {
    return LANES > 1 ? shuffle(state, threadIdx.x % 32 | (LANES - 1) * SPACING) : state;
  }

  // A tile is `N` rounds of a state from each thread. Replaces each state by all that precedes it in
  // the row, and gives all up to the tile's end. `before(team, m, total)` gives what precedes the
  // tile; if there are several warps, only the first calls it.
  template <int N, class M, class Before>
  FUSE_DEVICE typename M::State scan(const M& m, typename M::State (&states)[N], const Before& before) {
    typedef typename M::State State;
    if constexpr (WARPS == 1) {
      State total = m.identity();
      FUSE_EACH(u, N) {
        const State round = from_last_lane(scan_lanes(m, states[u]));
        states[u] = m.append(total, states[u]);
        total = m.append(total, round);
      }
      const State start = before(*this, m, total);
      FUSE_EACH(u, N) states[u] = m.append(start, states[u]);
      return m.append(start, total);
    } else {
      constexpr int RUNS = N * WARPS, EACH = (RUNS + LANES - 1) / LANES;
      State* runs = next_exchange<State, RUNS + 1>();
      FUSE_EACH(u, N) {
        const State through = scan_lanes(m, states[u]);
        if (rank % LANES == LANES - 1) runs[(u * WARPS + rank / LANES) * SPACING] = through;
      }
      __syncthreads();
      if (rank < LANES) {
        State earlier = m.identity();
        FUSE_EACH(k, EACH) if (rank * EACH + k < RUNS) earlier = m.append(earlier, runs[(rank * EACH + k) * SPACING]);
        const State total = from_last_lane(scan_lanes(m, earlier)), start = before(*this, m, total);
        earlier = m.append(start, earlier);
        FUSE_EACH(k, EACH) if (rank * EACH + k < RUNS) {
          const State run = runs[(rank * EACH + k) * SPACING];
          runs[(rank * EACH + k) * SPACING] = earlier;
          earlier = m.append(earlier, run);
        }
        if (rank == 0) runs[RUNS * SPACING] = m.append(start, total);
      }
      __syncthreads();
      FUSE_EACH(u, N) states[u] = m.append(runs[(u * WARPS + rank / LANES) * SPACING], states[u]);
      return runs[RUNS * SPACING];
    }
  }
};

// What precedes a tile, where the same team scanned the earlier ones.
template <class S> struct Carried {
  S state;
  template <class T, class M> FUSE_DEVICE S operator()(const T&, const M&, const S&) const { return state; }
};

}
