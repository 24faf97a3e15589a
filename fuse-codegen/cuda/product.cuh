// A warp's tile of a matrix product. Every lane of the warp must make each call.
//
// The layout is that of `mma.sync.m16n8k16`, relabelled so that a lane's elements are neighbours in memory. Lane
// `4 * g + t` has some *lines* of each matrix, chosen by `g`, and in each *tile* of a line the *run* number `t` of
// four. The operands' runs lie along the inner axis, whose order within a tile is free since both agree on it. The
// result's runs lie along its rows, so it has the layout of a left operand and can go on to the next product.
namespace fuse {

template <class T, int N> using Run = Pack<T, N, (N * sizeof(T) < 16 ? N * sizeof(T) : 16)>;

template <int N, int WIDTH> FUSE_DEVICE u32 word(const Pack<u16, N, WIDTH>& run, int k) { return run.accesses[k / 4].words[k % 4]; }

// One instruction rounds and packs two values.
template <bool BFLOAT, int N, int WIDTH> FUSE_DEVICE Run<u16, N> to_halves(const Pack<f32, N, WIDTH>& wide) {
  Run<u16, N> run = {};
#if __CUDA_ARCH__ >= 800
  FUSE_EACH(i, N / 2) run.accesses[i / 4].words[i % 4] = ptx::f32_to_halves<BFLOAT>(wide.get(2 * i), wide.get(2 * i + 1));
#else
  FUSE_EACH(i, N) run.set(i, BFLOAT ? to_bf16(wide.get(i)) : to_f16(wide.get(i)));
#endif
  return run;
}
template <int N, int WIDTH> FUSE_DEVICE Run<f16, N> to_f16(const Pack<f32, N, WIDTH>& wide) { return to_halves<false>(wide); }
template <int N, int WIDTH> FUSE_DEVICE Run<bf16, N> to_bf16(const Pack<f32, N, WIDTH>& wide) { return to_halves<true>(wide); }

template <class T, int LINES_, int TILES_, int RUN_, bool BFLOAT_> struct Layout {
  typedef T Element;
  static constexpr int LINES = LINES_, TILES = TILES_, RUN = RUN_;
  static constexpr bool BFLOAT = BFLOAT_;

  static FUSE_DEVICE auto widen(T x) {
    if constexpr (sizeof(T) == 2) return BFLOAT ? from_bf16(x) : from_f16(x);
    else return x;
  }
};

// An operand in registers.
template <class T, int LINES, int TILES, int RUN, bool BFLOAT> struct Fragment : Layout<T, LINES, TILES, RUN, BFLOAT> {
  Run<T, RUN> runs[LINES][TILES];

  FUSE_DEVICE void put(int line, int tile, const Run<T, RUN>& run) { runs[line][tile] = run; }
  FUSE_DEVICE Run<T, RUN> own(int line, int tile) const { return runs[line][tile]; }
  FUSE_DEVICE Run<T, RUN> of_lane(int line, int tile, int lane) const { return shuffle(runs[line][tile], lane); }
};

// An operand that several warps need, and compute between them. Neighbouring lanes use neighbouring banks.
template <class T, int LINES, int TILES, int RUN, bool BFLOAT> struct SharedFragment : Layout<T, LINES, TILES, RUN, BFLOAT> {
  static constexpr int ACCESSES = RUN / Run<T, RUN>::PER_ACCESS;
  typename Run<T, RUN>::Access accesses[LINES][TILES][ACCESSES][32];

  FUSE_DEVICE void put(int line, int tile, const Run<T, RUN>& run) {
    FUSE_EACH(k, ACCESSES) accesses[line][tile][k][threadIdx.x % 32] = run.accesses[k];
  }
  FUSE_DEVICE Run<T, RUN> own(int line, int tile) const { return of_lane(line, tile, threadIdx.x % 32); }
  FUSE_DEVICE Run<T, RUN> of_lane(int line, int tile, int lane) const {
    Run<T, RUN> run;
    FUSE_EACH(k, ACCESSES) run.accesses[k] = accesses[line][tile][k][lane];
    return run;
  }
};

FUSE_DEVICE f32 multiply_add(f32 a, f32 b, f32 c) { return fma(a, b, c); }
FUSE_DEVICE f64 multiply_add(f64 a, f64 b, f64 c) { return fma(a, b, c); }
template <class T> FUSE_DEVICE T multiply_add(T a, T b, T c) { return T(Wrapping<T>(a) * Wrapping<T>(b) + Wrapping<T>(c)); }

// A lane's share of a tile of the result, over some stretch of the inner axis.
//
// With `SOFTMAX` it is the state of an online softmax (Milakov and Gimelshein), as in FlashAttention (Dao and others):
// the weights are `exp(score - peak)`, where `peak` is the row's greatest score so far, and `total` is their sum.
template <class S, int ROWS, int COLUMNS, bool SOFTMAX> struct Sums {
  static constexpr int WORDS = 32 * ROWS * (COLUMNS + 2 * SOFTMAX);
  S values[ROWS][COLUMNS], peaks[ROWS], totals[ROWS];

  FUSE_DEVICE Sums() {
    FUSE_EACH(r, ROWS) {
      FUSE_EACH(c, COLUMNS) values[r][c] = 0;
      if constexpr (SOFTMAX) peaks[r] = least(), totals[r] = 0;
    }
  }

  static FUSE_DEVICE S least() { return from_bits<f32>(0xff800000); }
  // While every score is minus infinity, the weights are zeros.
  static FUSE_DEVICE S weight(S score, S peak) { return exp(score - (peak == least() ? S(0) : peak)); }

  // Adding zero gives a sum of zeros one sign, however its parts were joined.
  FUSE_DEVICE S get(int row, int column) const {
    if constexpr (SOFTMAX) return fma(values[row][column], S(1) / totals[row], S(0));
    else return values[row][column];
  }

  // Adds the product of two fragments. Each `GROUP` lines of `right` make one run of twice as many columns.
  template <int GROUP, class L, class R> FUSE_DEVICE void multiply(const L& left, const R& right) {
    FUSE_EACH(tile, L::TILES) {
#if __CUDA_ARCH__ >= 800
      if constexpr (sizeof(typename L::Element) == 2) multiply_halves<GROUP>(left, right, tile); else
#endif
      multiply_plainly<GROUP>(left, right, tile);
    }
  }

#if __CUDA_ARCH__ >= 800
  template <int GROUP, class L, class R> FUSE_DEVICE void multiply_halves(const L& left, const R& right, int tile) {
    Run<u16, L::RUN> a[ROWS + 1] = {};
    FUSE_EACH(r, ROWS) a[r] = left.own(r, tile);
    FUSE_EACH(line, R::LINES) {
      const auto b = right.own(line, tile);
      const int c = line / GROUP * GROUP + line;
      FUSE_EACH(step, L::RUN / 4) FUSE_EACH(pair, (ROWS + 1) / 2) {
        const int k = 2 * step, r = 2 * pair, next = ROWS > 1 ? r + 1 : r;
        f32 sums[4] = {values[r][c], values[r][c + GROUP], ROWS > 1 ? values[next][c] : 0, ROWS > 1 ? values[next][c + GROUP] : 0};
        ptx::mma<L::BFLOAT>(sums, word(a[r], k), word(a[r + 1], k), word(a[r], k + 1), word(a[r + 1], k + 1), word(b, k), word(b, k + 1));
        values[next][c] = sums[2], values[next][c + GROUP] = sums[3];
        values[r][c] = sums[0], values[r][c + GROUP] = sums[1];
      }
    }
  }
#endif

  template <int GROUP, class L, class R> FUSE_DEVICE void multiply_plainly(const L& left, const R& right, int tile) {
    const int lane = threadIdx.x % 32;
    _Pragma("unroll 1") for (int t = 0; t < 4; t++) {
      Run<typename L::Element, L::RUN> a[ROWS];
      FUSE_EACH(r, ROWS) a[r] = left.of_lane(r, tile, lane / 4 * 4 + t);
      FUSE_EACH(line, R::LINES) FUSE_EACH(half, 2) {
        const auto b = right.of_lane(line, tile, (lane % 4 * 2 + half) * 4 + t);
        const int c = (line / GROUP + half) * GROUP + line;
        FUSE_EACH(k, L::RUN) FUSE_EACH(r, ROWS) values[r][c] = multiply_add(L::widen(a[r].get(k)), L::widen(b.get(k)), values[r][c]);
      }
    }
  }

  // Makes `weights` from the next `scores`, and scales what has been added so far to the new peaks.
  template <class F, class W> FUSE_DEVICE void weigh(const F& scores, W& weights) {
    FUSE_EACH(r, ROWS) {
      S peak = peaks[r];
      FUSE_EACH(tile, F::TILES) FUSE_EACH(k, F::RUN) peak = maximum(peak, scores.own(r, tile).get(k));
      FUSE_EACH(level, 2) peak = maximum(peak, shuffle_xor(peak, 1 << level));
      const S scale = weight(peaks[r], peak);
      peaks[r] = peak, totals[r] *= scale;
      FUSE_EACH(c, COLUMNS) values[r][c] *= scale;
      FUSE_EACH(tile, F::TILES) {
        Run<S, F::RUN> run = {};
        FUSE_EACH(k, F::RUN) {
          const S own = weight(scores.own(r, tile).get(k), peak);
          run.set(k, own), totals[r] += own;
        }
        if constexpr (sizeof(typename W::Element) == 2) weights.put(r, tile, to_halves<W::BFLOAT>(run));
        else weights.put(r, tile, run);
      }
    }
  }

  // After the last `weigh`. Until then each lane has the total of its own weights.
  FUSE_DEVICE void share_totals() {
    FUSE_EACH(r, ROWS) FUSE_EACH(level, 2) totals[r] += shuffle_xor(totals[r], 1 << level);
  }

  // Takes in the sums over a later stretch. One lane may call this by itself.
  FUSE_DEVICE void append(const Sums& later) {
    FUSE_EACH(r, ROWS) {
      if constexpr (SOFTMAX) {
        const S peak = maximum(peaks[r], later.peaks[r]), own = weight(peaks[r], peak), other = weight(later.peaks[r], peak);
        peaks[r] = peak, totals[r] = fma(totals[r], own, later.totals[r] * other);
        FUSE_EACH(c, COLUMNS) values[r][c] = fma(values[r][c], own, later.values[r][c] * other);
      } else {
        FUSE_EACH(c, COLUMNS) values[r][c] = multiply_add(later.values[r][c], S(1), values[r][c]);
      }
    }
  }

  // In memory the lanes' words alternate. These are the columns from `first` of `ALL`.
  template <int ALL = COLUMNS> FUSE_DEVICE void write(S* to, int first = 0) const {
    FUSE_EACH(r, ROWS) {
      S* row = to + r * (ALL + 2 * SOFTMAX) * 32 + threadIdx.x % 32;
      FUSE_EACH(c, COLUMNS) row[(first + c) * 32] = values[r][c];
      if (SOFTMAX && first == 0) row[ALL * 32] = peaks[r], row[(ALL + 1) * 32] = totals[r];
    }
  }
  template <int ALL = COLUMNS> FUSE_DEVICE void read(const S* from, int first = 0) {
    FUSE_EACH(r, ROWS) {
      const S* row = from + r * (ALL + 2 * SOFTMAX) * 32 + threadIdx.x % 32;
      FUSE_EACH(c, COLUMNS) values[r][c] = row[(first + c) * 32];
      if (SOFTMAX) peaks[r] = row[ALL * 32], totals[r] = row[(ALL + 1) * 32];
    }
  }
};

// For the whole block, whose warps are in groups of `SEGMENTS` neighbours: the first of each group gets their sums in order.
template <class S, int ROWS, int COLUMNS, bool SOFTMAX, int SEGMENTS, int GROUPS> struct SumExchange {
  typedef Sums<S, ROWS, COLUMNS, SOFTMAX> Whole;
  S words[GROUPS][SEGMENTS > 1 ? SEGMENTS - 1 : 1][SEGMENTS > 1 ? Whole::WORDS : 1];

  // A barrier must separate two calls.
  FUSE_DEVICE void join_segments(Whole& sums) {
    const int segment = threadIdx.x / 32 % SEGMENTS, group = threadIdx.x / 32 / SEGMENTS;
    if (segment > 0) sums.write(words[group][segment - 1]);
    __syncthreads();
    if (segment == 0) FUSE_EACH(later, SEGMENTS - 1) {
      Whole other;
      other.read(words[group][later]);
      sums.append(other);
    }
  }

  // The block has one of `parts` stretches of the inner axis, and `slots` has room for the sums of each. Gives whether
  // it is the last to finish. Then the first warp of each group has the sums over all parts, in order.
  template <int BATCH> FUSE_DEVICE bool join_parts(Whole& sums, S* slots, u32 part, u32 parts, u32& cell, u32* arrivals) {
    const int segment = threadIdx.x / 32 % SEGMENTS, group = threadIdx.x / 32 / SEGMENTS;
    slots += u64(group) * parts * Whole::WORDS;
    if (segment == 0) sums.write(slots + part * Whole::WORDS);
    if (!finishes_last(cell, arrivals, parts)) return false;
    // The warps of a group share out the columns, so that more loads are in flight.
    constexpr int SLICE = COLUMNS % SEGMENTS == 0 ? COLUMNS / SEGMENTS : COLUMNS;
    Sums<S, ROWS, SLICE, SOFTMAX> slice, others[BATCH];
    if (segment * SLICE < COLUMNS) _Pragma("unroll 1") for (u32 done = 0; done < parts; done += BATCH) {
      FUSE_EACH(k, BATCH) others[k].template read<COLUMNS>(slots + lesser(done + k, parts - 1) * Whole::WORDS, segment * SLICE);
      FUSE_EACH(k, BATCH) if (done + k < parts) slice.append(others[k]);
    }
    if constexpr (SLICE == COLUMNS) {
      sums = slice;
    } else {
      slice.template write<COLUMNS>(words[group][0], segment * SLICE);
      __syncthreads();
      sums.read(words[group][0]);
    }
    return true;
  }
};

}
