// A warp's tile of a matrix product. Every lane of the warp must make each call.
//
// The layout is that of `mma.sync.m16n8k16`, relabelled so that a lane's elements are neighbours in memory. Lane
// `4 * g + t` has some *lines* of each matrix, chosen by `g`, and in each *tile* of a line the *run* number `t` of
// four. The operands' runs lie along the inner axis, whose order within a tile is free since both agree on it. The
// result's runs lie along its rows, so it has the layout of a left operand and can go on to the next product.
namespace fuse {

// Has the L2 cache fetch the first `bytes` of the block's `share` of an aligned array of `total` bytes.
FUSE_DEVICE void prefetch_share(const void* array, i64 total, i64 share, i64 bytes) {
  const i64 start = blockIdx.x * share, own = lesser(bytes, total - start) & -16;
  if (threadIdx.x == 0 && own > 0) ptx::prefetch_bulk(static_cast<const u8*>(array) + start, own);
}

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
  static constexpr bool BFLOAT = BFLOAT_, FOR_GROUP = false;

  static FUSE_DEVICE auto widen(T x) {
    if constexpr (sizeof(T) == 2) return BFLOAT ? from_bf16(x) : from_f16(x);
    else return x;
  }
};

// What a lane gives one tensor instruction of a left operand: two words of each of a pair of lines, alternating.
struct alignas(16) Quad { u32 words[4]; };

template <class F> FUSE_DEVICE Quad quad_of_lines(const F& left, int pair, int tile, int step) {
  const auto upper = left.own(2 * pair, tile), lower = F::LINES > 1 ? left.own(2 * pair + (F::LINES > 1), tile) : Run<u16, F::RUN>{};
  return {word(upper, 2 * step), word(lower, 2 * step), word(upper, 2 * step + 1), word(lower, 2 * step + 1)};
}

// An operand in registers.
template <class T, int LINES, int TILES, int RUN, bool BFLOAT> struct Fragment : Layout<T, LINES, TILES, RUN, BFLOAT> {
  Run<T, RUN> runs[LINES][TILES];

  FUSE_DEVICE void put(int line, int tile, const Run<T, RUN>& run) { runs[line][tile] = run; }
  FUSE_DEVICE Run<T, RUN> own(int line, int tile) const { return runs[line][tile]; }
  FUSE_DEVICE Run<T, RUN> of_lane(int line, int tile, int lane) const { return shuffle(runs[line][tile], lane); }
  FUSE_DEVICE Quad quad(int pair, int tile, int step) const { return quad_of_lines(*this, pair, tile, step); }
};

// An operand that several warps need, and compute between them.
template <class T, int LINES, int TILES, int RUN, bool BFLOAT> struct SharedFragment : Layout<T, LINES, TILES, RUN, BFLOAT> {
  static constexpr int ACCESSES = RUN / Run<T, RUN>::PER_ACCESS;
  // A left operand for tensor cores lies as they take it.
  static constexpr bool QUADS = __CUDA_ARCH__ >= 800 && sizeof(T) == 2 && LINES > 1;
  union {
    typename Run<T, RUN>::Access accesses[LINES][TILES][ACCESSES][32];
    Quad quads[QUADS ? LINES / 2 : 1][QUADS ? TILES : 1][QUADS ? RUN / 4 : 1][QUADS ? 32 : 1];
  };

  // Neighbouring lanes use different banks, and so do the lanes with one `t`, whose runs a plain product reads together.
  static FUSE_DEVICE u32 place(u32 lane) { return lane % 4 * 8 + (lane / 4 ^ lane % 4 * 2); }

  FUSE_DEVICE void put(int line, int tile, const Run<T, RUN>& run) {
    FUSE_EACH(k, ACCESSES) accesses[line][tile][k][place(threadIdx.x % 32)] = run.accesses[k];
  }
  FUSE_DEVICE Run<T, RUN> own(int line, int tile) const { return of_lane(line, tile, threadIdx.x % 32); }
  FUSE_DEVICE Run<T, RUN> of_lane(int line, int tile, int lane) const {
    Run<T, RUN> run;
    FUSE_EACH(k, ACCESSES) run.accesses[k] = accesses[line][tile][k][place(lane)];
    return run;
  }

  // For a left operand: puts `piece` at this line and tile.
  template <class F> FUSE_DEVICE void put_lines(int line, int tile, const F& piece) {
    FUSE_EACH(u, F::TILES) {
      if constexpr (QUADS) {
        FUSE_EACH(pair, F::LINES / 2) FUSE_EACH(step, RUN / 4) quads[line / 2 + pair][tile + u][step][threadIdx.x % 32] = piece.quad(pair, u, step);
      } else {
        FUSE_EACH(r, F::LINES) put(line + r, tile + u, piece.own(r, u));
      }
    }
  }
  FUSE_DEVICE Quad quad(int pair, int tile, int step) const {
    if constexpr (QUADS) return quads[pair][tile][step][threadIdx.x % 32];
    else return quad_of_lines(*this, pair, tile, step);
  }
};

// A right operand of 16-bit floats that the four warps of a warpgroup share, for `wgmma`. Each word of the lanes' runs
// is one of its blocks of 8 x 8. Without that instruction the warps multiply one by one, with the same bits.
template <class T, int LINES, int TILES, int RUN, bool BFLOAT> struct GroupFragment : Layout<T, LINES, TILES, RUN, BFLOAT> {
  static constexpr bool FOR_GROUP = true;
  alignas(16) u32 words[LINES][TILES][RUN / 2][32];

  FUSE_DEVICE void put(int line, int tile, const Run<T, RUN>& run) {
    FUSE_EACH(k, RUN / 2) words[line][tile][k][threadIdx.x % 32] = word(run, k);
  }
  // After the last `put`, and before the barrier.
  FUSE_DEVICE void publish() const {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    ptx::fence_async();
#endif
  }
  FUSE_DEVICE Run<T, RUN> own(int line, int tile) const {
    Run<T, RUN> run;
    FUSE_EACH(k, RUN / 2) run.accesses[k / 4].words[k % 4] = words[line][tile][k][threadIdx.x % 32];
    return run;
  }
};

FUSE_DEVICE f32 multiply_add(f32 a, f32 b, f32 c) { return fma(a, b, c); }
FUSE_DEVICE f64 multiply_add(f64 a, f64 b, f64 c) { return fma(a, b, c); }
template <class T> FUSE_DEVICE T multiply_add(T a, T b, T c) { return T(Wrapping<T>(a) * Wrapping<T>(b) + Wrapping<T>(c)); }

template <class T> constexpr bool IS_DOUBLE = false;
template <> constexpr bool IS_DOUBLE<f64> = true;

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

  FUSE_DEVICE S get(int row, int column) const { return values[row][column]; }

  // Ends a softmax. Adding zero gives a sum of zeros one sign, however its parts were joined.
  FUSE_DEVICE void divide() {
    FUSE_EACH(r, ROWS) {
      const S reciprocal = S(1) / totals[r];
      FUSE_EACH(c, COLUMNS) values[r][c] = fma(values[r][c], reciprocal, S(0));
    }
  }

  // Adds the product of two fragments. Each `GROUP` lines of `right` make one run of twice as many columns.
  template <int GROUP, class L, class R> FUSE_DEVICE void multiply(const L& left, const R& right) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    if constexpr (R::FOR_GROUP) multiply_in_group<GROUP>(left, right); else
#endif
    FUSE_EACH(tile, L::TILES) {
#if __CUDA_ARCH__ >= 800
      if constexpr (sizeof(typename L::Element) == 2) multiply_halves<GROUP>(left, right, tile); else
      if constexpr (IS_DOUBLE<S>) multiply_doubles<GROUP>(left, right, tile); else
#endif
      multiply_plainly<GROUP>(left, right, tile);
    }
  }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  template <int GROUP, class L, class R> FUSE_DEVICE void multiply_in_group(const L& left, const R& right) {
    constexpr int STEPS = L::TILES * L::RUN / 4, LINE_BYTES = sizeof right.words[0];
    Quad a[STEPS][ROWS / 2];
    FUSE_EACH(step, STEPS) FUSE_EACH(pair, ROWS / 2) {
      a[step][pair] = left.quad(pair, step / (L::RUN / 4), step % (L::RUN / 4));
      FUSE_EACH(k, 4) ptx::pin(a[step][pair].words[k]);
    }
    FUSE_EACH(r, ROWS) FUSE_EACH(c, COLUMNS) ptx::pin(values[r][c]);
    const u32 address = ptx::shared_address(right.words);
    ptx::begin_group_mma();
    FUSE_EACH(step, STEPS) FUSE_EACH(pair, ROWS / 2) FUSE_EACH(chunk, R::LINES / 8) {
      f32 sums[32];
      FUSE_EACH(i, 32) sums[i] = at<GROUP>(pair, 8 * chunk + i / 4, i % 4);
      ptx::group_mma<L::BFLOAT>(sums, a[step][pair].words, address + 8 * chunk * LINE_BYTES + step * 2 * sizeof right.words[0][0][0], LINE_BYTES);
      FUSE_EACH(i, 32) at<GROUP>(pair, 8 * chunk + i / 4, i % 4) = sums[i];
    }
    // Nothing may come before the wait: the assembler would load into the registers of `a` while they are being read.
    ptx::finish_group_mma();
    FUSE_EACH(r, ROWS) FUSE_EACH(c, COLUMNS) ptx::pin(values[r][c]);
  }

  // The sum that a tensor instruction has as number `i` of four, for a pair of rows and a line of the right operand.
  template <int GROUP> FUSE_DEVICE S& at(int pair, int line, int i) { return values[2 * pair + i / 2][(line / GROUP + i % 2) * GROUP + line]; }
#endif

#if __CUDA_ARCH__ >= 800
  template <int GROUP, class L, class R> FUSE_DEVICE void multiply_halves(const L& left, const R& right, int tile) {
    Run<u16, L::RUN> b[R::LINES];
    FUSE_EACH(line, R::LINES) b[line] = right.own(line, tile);
    FUSE_EACH(step, L::RUN / 4) FUSE_EACH(pair, (ROWS + 1) / 2) {
      const Quad a = left.quad(pair, tile, step);
      FUSE_EACH(line, R::LINES) add_to<GROUP>(pair, line, [&](f32 (&sums)[4]) {
        ptx::mma<L::BFLOAT>(sums, a.words[0], a.words[1], a.words[2], a.words[3], word(b[line], 2 * step), word(b[line], 2 * step + 1));
      });
    }
  }

  template <int GROUP, class L, class R> FUSE_DEVICE void multiply_doubles(const L& left, const R& right, int tile) {
    Run<f64, L::RUN> a[ROWS], b[R::LINES];
    FUSE_EACH(r, ROWS) a[r] = left.own(r, tile);
    FUSE_EACH(line, R::LINES) b[line] = right.own(line, tile);
    FUSE_EACH(k, L::RUN) FUSE_EACH(pair, (ROWS + 1) / 2) FUSE_EACH(line, R::LINES) add_to<GROUP>(pair, line, [&](f64 (&sums)[4]) {
      ptx::mma(sums, a[2 * pair].get(k), ROWS > 1 ? a[2 * pair + (ROWS > 1)].get(k) : 0, b[line].get(k));
    });
  }

  // Gives `add` the four sums that a tensor instruction has for a pair of rows and a line of the right operand.
  template <int GROUP, class Add> FUSE_DEVICE void add_to(int pair, int line, Add add) {
    const int c = line / GROUP * GROUP + line, r = 2 * pair, next = ROWS > 1 ? r + 1 : r;
    S sums[4] = {values[r][c], values[r][c + GROUP], ROWS > 1 ? values[next][c] : 0, ROWS > 1 ? values[next][c + GROUP] : 0};
    add(sums);
    values[next][c] = sums[2], values[next][c + GROUP] = sums[3];
    values[r][c] = sums[0], values[r][c + GROUP] = sums[1];
  }
#endif

  template <int GROUP, class L, class R> FUSE_DEVICE void multiply_plainly(const L& left, const R& right, int tile) {
    const int lane = threadIdx.x % 32;
    // A small tile has too few sums to work on while it waits for the next operands.
    constexpr int TOGETHER = ROWS * COLUMNS <= 32 ? 4 : 1;
    _Pragma("unroll TOGETHER") for (int t = 0; t < 4; t++) {
      Run<typename L::Element, L::RUN> a[ROWS];
      FUSE_EACH(r, ROWS) a[r] = left.of_lane(r, tile, lane / 4 * 4 + t);
      FUSE_EACH(line, R::LINES) FUSE_EACH(half, 2) {
        const auto b = right.of_lane(line, tile, (lane % 4 * 2 + half) * 4 + t);
        const int c = (line / GROUP + half) * GROUP + line;
        FUSE_EACH(k, L::RUN) FUSE_EACH(r, ROWS) values[r][c] = multiply_add(L::widen(a[r].get(k)), L::widen(b.get(k)), values[r][c]);
      }
    }
  }

  // The same sums where the matrix has one row, which every `g` then has. A column's sum goes round the four lanes that
  // have its terms, which takes an eighth of the shuffles that fetching those would.
  template <int GROUP, class L, class R> FUSE_DEVICE void multiply_row(const L& left, const R& right) {
    const int lane = threadIdx.x % 32;
    FUSE_EACH(line, R::LINES) {
      S* const pair[2] = {&values[0][line / GROUP * GROUP + line], &values[0][(line / GROUP + 1) * GROUP + line]};
      S sum = shuffle(lane & 4 ? *pair[1] : *pair[0], lane / 8 + (lane & 4));
      FUSE_EACH(tile, L::TILES) FUSE_EACH(t, 4) {
        const auto a = left.own(0, tile), b = right.own(line, tile);
        FUSE_EACH(k, L::RUN) sum = multiply_add(a.get(k), b.get(k), sum);
        sum = shuffle(sum, lane / 4 * 4 + t);
      }
      FUSE_EACH(half, 2) *pair[half] = shuffle(sum, (lane % 4 * 2 + half) * 4);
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

// Joins sums in order, for the whole block. Its warps are in groups of `WARPS` neighbours, each with a stretch of the
// inner axis, and the first of a group gets the result. They share out the columns on the way, which shortens the wait.
template <class S, int ROWS, int COLUMNS, bool SOFTMAX, int WARPS, int GROUPS> struct SumExchange {
  static constexpr int SLICE = COLUMNS % WARPS == 0 ? COLUMNS / WARPS : COLUMNS;
  typedef Sums<S, ROWS, COLUMNS, SOFTMAX> Whole;
  typedef Sums<S, ROWS, SLICE, SOFTMAX> Slice;
  S words[GROUPS][WARPS][WARPS > 1 ? Whole::WORDS : 1];

  static FUSE_DEVICE int group() { return threadIdx.x / 32 / WARPS; }
  static FUSE_DEVICE int warp() { return threadIdx.x / 32 % WARPS; }
  static FUSE_DEVICE bool has_slice() { return warp() * SLICE < COLUMNS; }

  // The warp's slice of `count` sums in memory, of which it asks for `BATCH` at once.
  template <int BATCH> static FUSE_DEVICE Slice fold(const S* sums, u32 count) {
    Slice slice, others[BATCH];
    if (has_slice()) _Pragma("unroll 1") for (u32 done = 0; done < count; done += BATCH) {
      FUSE_EACH(k, BATCH) others[k].template read<COLUMNS>(sums + lesser(done + k, count - 1) * Whole::WORDS, warp() * SLICE);
      FUSE_EACH(k, BATCH) if (done + k < count) slice.append(others[k]);
    }
    return slice;
  }

  FUSE_DEVICE Slice fold_warps(const Whole& sums) {
    if constexpr (WARPS == 1) {
      return sums;
    } else {
      sums.write(words[group()][warp()]);
      __syncthreads();
      return fold<WARPS>(words[group()][0], WARPS);
    }
  }

  FUSE_DEVICE void collect(const Slice& slice, Whole& sums) {
    if constexpr (SLICE == COLUMNS) {
      sums = slice;
    } else {
      __syncthreads();
      slice.template write<COLUMNS>(words[group()][0], warp() * SLICE);
      __syncthreads();
      if (warp() == 0) sums.read(words[group()][0]);
    }
  }

  FUSE_DEVICE void join_warps(Whole& sums) { collect(fold_warps(sums), sums); }

  // The same where the block has one of `parts` longer stretches, and `slots` has room for the sums of each. Only the
  // block that finishes last gets the result, and is told so.
  template <int BATCH> FUSE_DEVICE bool join_blocks(Whole& sums, S* slots, u32 part, u32 parts, u32& cell, u32* arrivals) {
    slots += u64(group()) * parts * Whole::WORDS;
    const Slice own = fold_warps(sums);
    if (has_slice()) own.template write<COLUMNS>(slots + part * Whole::WORDS, warp() * SLICE);
    if (!finishes_last(cell, arrivals, parts)) return false;
    collect(fold<BATCH>(slots, parts), sums);
    return true;
  }
};

}
