// Sorts the rows that a block's teams hold in registers, by a bitonic network (Batcher).
namespace fuse {

// A block's shared memory for sortings, and the shape of its tiles: each of a team's `SIZE` threads has `UNROLL`
// vectors of `VECTOR` items. Every thread of the block must make each call that takes one, in the same order.
template <int THREADS_, int SIZE_, int UNROLL, int VECTOR_, int WORDS> struct Workspace {
  static constexpr int THREADS = THREADS_, SIZE = SIZE_, VECTOR = VECTOR_, N = UNROLL * VECTOR;
  alignas(16) u32 words[WORDS];

  template <class T> FUSE_DEVICE T& as() {
    static_assert(sizeof(T) <= sizeof(words), "the policy has left too little room");
    return *reinterpret_cast<T*>(words);
  }

  // The position in its row of the thread's item `i`.
  static FUSE_DEVICE u32 position(int i) { return (i / VECTOR * SIZE + threadIdx.x % SIZE) * VECTOR + i % VECTOR; }
};

// Moves items between threads, a word at a time. Item `i` is written to `to(i)`, and replaced from `from(i)`.
template <int N, class T, class To, class From> FUSE_DEVICE void trade(u32* cells, T* items, To to, From from) {
  Words<T> moved[N];
  FUSE_EACH(i, N) moved[i] = Words<T>(items[i]);
  FUSE_EACH(w, Words<T>::COUNT) {
    __syncthreads();
    FUSE_EACH(i, N) cells[to(i)] = moved[i].words[w];
    __syncthreads();
    FUSE_EACH(i, N) moved[i].words[w] = cells[from(i)];
  }
  FUSE_EACH(i, N) items[i] = moved[i].state();
}

template <class K, class T> struct Tied {
  K key;
  T tie;
  FUSE_DEVICE bool operator<(const Tied& other) const { return key != other.key ? key < other.key : tie < other.tie; }
};
template <> struct Tied<u32, u32> {
  u32 key, tie;
  FUSE_DEVICE bool operator<(const Tied& other) const { return (u64(key) << 32 | tie) < (u64(other.key) << 32 | other.tie); }
};

// The network works on `N` neighbouring places in each thread, since most of its steps then need no other thread.
template <class W, class T> struct Network {
  static constexpr int N = W::N, LEVELS = N > 8 ? 4 : N > 4 ? 3 : N > 2 ? 2 : N - 1;
  static_assert(N == 1 << LEVELS, "a thread has up to 16 items, and a power of two");

  static FUSE_DEVICE void order(T& a, T& b) {
    const T first = a, second = b;
    const bool swap = second < first;
    a = swap ? second : first, b = swap ? first : second;
  }

  // Odd-even merge sort, which takes fewer steps.
  static FUSE_DEVICE void sort_own(T* items) {
    FUSE_EACH(level, LEVELS) FUSE_EACH(step, LEVELS) FUSE_EACH(i, N) if (step <= level) {
      const int run = 1 << level, gap = run >> step, first = gap % run;
      if (i >= first && (i - first) % (2 * gap) < gap && i / (2 * run) == (i + gap) / (2 * run)) order(items[i], items[i + gap]);
    }
  }

  // Compares with the thread whose number differs by the bits `mask`: with its same items, or with those in reverse.
  template <bool REVERSED> static FUSE_DEVICE void meet(W& space, T* items, u32 mask, bool keeps_greater) {
    T others[N];
    FUSE_EACH(i, N) others[i] = items[REVERSED ? N - 1 - i : i];
    if (W::SIZE <= 32 || mask < 32) {
      FUSE_EACH(i, N) others[i] = shuffle_xor(others[i], mask);
    } else if constexpr (W::SIZE > 32) {
      const u32 own = threadIdx.x, other = own ^ mask;
      trade<N>(space.words, others, [=](int i) { return i * W::THREADS + own; }, [=](int i) { return i * W::THREADS + other; });
    }
    FUSE_EACH(i, N) items[i] = keep(items[i], others[i], keeps_greater);
  }

  static FUSE_DEVICE T keep(T own, T other, bool keeps_greater) {
    if constexpr (sizeof(T) == 4) return keeps_greater ? greater(own, other) : lesser(own, other);
    else return (other < own) != keeps_greater ? other : own;
  }

  static FUSE_DEVICE void sort(W& space, T* items) {
    sort_own(items);
    _Pragma("unroll 1") for (u32 half = 1; half < W::SIZE; half *= 2) {
      meet<true>(space, items, 2 * half - 1, threadIdx.x & half);
      _Pragma("unroll 1") for (u32 gap = half / 2; gap > 0; gap /= 2) meet<false>(space, items, gap, threadIdx.x & gap);
      FUSE_EACH(step, LEVELS) FUSE_EACH(i, N) if (!(i & N / 2 >> step)) order(items[i], items[i + (N / 2 >> step)]);
    }
  }
};

// Back from the network's places to the tile's. A word is skipped after each 32, so that no two lanes share a bank.
template <int THREADS, int SIZE, int UNROLL, int VECTOR, int WORDS, class T>
FUSE_DEVICE void sort(Workspace<THREADS, SIZE, UNROLL, VECTOR, WORDS>& space, T* items) {
  typedef Workspace<THREADS, SIZE, UNROLL, VECTOR, WORDS> W;
  Network<W, T>::sort(space, items);
  if constexpr (UNROLL > 1 && SIZE > 1) {
    const u32 own = threadIdx.x * W::N, row = threadIdx.x / SIZE * (SIZE * W::N);
    const auto padded = [](u32 place) { return place + place / 32; };
    trade<W::N>(space.template as<u32[THREADS * W::N * 33 / 32]>(), items, [=](int i) { return padded(own) + i; },
                [=](int i) { return padded(row + W::position(i)); });
  }
}

template <class W, class K, class T> FUSE_DEVICE void sort(W& space, K* keys, T* ties) {
  Tied<K, T> items[W::N];
  FUSE_EACH(i, W::N) items[i] = {keys[i], ties[i]};
  sort(space, items);
  FUSE_EACH(i, W::N) keys[i] = items[i].key, ties[i] = items[i].tie;
}

// The sum of `own` over this lane and those before it.
FUSE_DEVICE u32 sum_through_lane(u32 own) {
  FUSE_EACH(step, 5) {
    const u32 earlier = shuffle_up(own, 1 << step);
    if (threadIdx.x % 32 >= 1 << step) own += earlier;
  }
  return own;
}

}
