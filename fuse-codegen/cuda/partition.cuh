// One pass of a radix sort over one tile of a long row, as in Onesweep (Adinets and Merrill).
//
// The block sorts its tile by one digit in shared memory, so that its stores are coalesced. For each digit, a decoupled
// look-back counts those in the earlier tiles. A warp's items are neighbours in the row, and striped over its lanes.
// The calls come in this order: `rank_digits`, `reorder` for each array of values, and `count_earlier`.
namespace fuse {

constexpr u32 DIGITS = 256;
// A tile's slot for a digit holds its own count, and later this plus the count through the tile's end.
constexpr u32 THROUGH = 1 << 15;

template <class W> struct Partition {
  static constexpr int WARPS = W::THREADS / 32, ITEMS = W::THREADS * W::N;
  static_assert(W::THREADS >= DIGITS && ITEMS < THROUGH, "the tile does not suit");
  // First the warps' counts of each digit, and then the values on their way.
  u32 cells[ITEMS > WARPS * DIGITS ? ITEMS : WARPS * DIGITS];
  u32 counts[DIGITS], offsets[DIGITS], totals[DIGITS / 32];
  u8 digits[ITEMS];

  static FUSE_DEVICE u32 position(int i) { return threadIdx.x / 32 * (32 * W::N) + threadIdx.x % 32 + 32 * i; }
};

// The lanes that have the same digit as this one.
FUSE_DEVICE u32 lanes_alike(u32 digit) {
  u32 lanes = ~0u;
  FUSE_EACH(bit, 8) lanes &= ptx::lanes_agreeing(digit, 1 << bit);
  return lanes;
}

// Gives each item its place in the sorted tile, and publishes the tile's counts. `slots` are the row's.
template <class W> FUSE_DEVICE void rank_digits(W& space, const u32* digits, u32* places, u64* slots, u32 part, u32 stamp) {
  typedef Partition<W> P;
  P& memory = space.template as<P>();
  const u32 lane = threadIdx.x % 32, digit = threadIdx.x;
  u32* const own = memory.cells + threadIdx.x / 32 * DIGITS;
  __syncthreads();
  FUSE_EACH(k, DIGITS / 32) own[32 * k + lane] = 0;
  __syncwarp();
  FUSE_EACH(i, W::N) {
    const u32 alike = lanes_alike(digits[i]), last = 31 - __clz(alike), earlier = __popc(alike & ((1u << lane) - 1));
    u32 before = 0;
    if (lane == last) before = atomicAdd(own + digits[i], earlier + 1);
    // The digit waits in the same register.
    places[i] = (__shfl_sync(~0u, before, last) + earlier) * DIGITS + digits[i];
  }
  __syncthreads();
  u32 count = 0, start = 0;
  if (digit < DIGITS) {
    FUSE_EACH(w, P::WARPS) count += memory.cells[w * DIGITS + digit];
    ptx::store_relaxed(slots + u64(part) * DIGITS + digit, u64(stamp) << 32 | count);
    start = sum_through_lane(count) - count;
    if (lane == 31) memory.totals[digit / 32] = start + count;
  }
  __syncthreads();
  if (digit < DIGITS) {
    FUSE_EACH(w, DIGITS / 32) if (w < digit / 32) start += memory.totals[w];
    memory.counts[digit] = count, memory.offsets[digit] = start;
    FUSE_EACH(w, P::WARPS) {
      const u32 own_count = memory.cells[w * DIGITS + digit];
      memory.cells[w * DIGITS + digit] = start;
      start += own_count;
    }
  }
  __syncthreads();
  FUSE_EACH(i, W::N) {
    const u32 own_digit = places[i] % DIGITS;
    memory.digits[places[i] = places[i] / DIGITS + own[own_digit]] = u8(own_digit);
  }
}

template <class W, class T> FUSE_DEVICE void reorder(W& space, const u32* places, T* values) {
  typedef Partition<W> P;
  trade<W::N>(space.template as<P>().cells, values, [=](int i) { return places[i]; }, [](int i) { return P::position(i); });
}

// Gives each item the digit that is now in its place, and the number of equal digits that precede that one in the row.
template <class W> FUSE_DEVICE void count_earlier(W& space, u32* digits, u32* earlier, u64* slots, u32 part, u32 stamp) {
  typedef Partition<W> P;
  // The slots that a thread asks for at once. Small tiles all start together, so none finds a total close behind it.
  constexpr int WINDOW = W::N < 8 ? 16 : 4;
  P& memory = space.template as<P>();
  if (const u32 digit = threadIdx.x; digit < DIGITS) {
    u32 sum = 0;
    _Pragma("unroll 1") for (u32 left = part; left > 0;) {
      u64 seen[WINDOW];
      FUSE_EACH(k, WINDOW) seen[k] = k < left ? ptx::load_relaxed(slots + u64(left - 1 - k) * DIGITS + digit) : 0;
      bool goes_on = true;
      FUSE_EACH(k, WINDOW) if (goes_on &= left > 0 && seen[k] >> 32 == stamp) {
        const u32 count = u32(seen[k]);
        sum += count >= THROUGH ? count - THROUGH : count;
        left = count >= THROUGH ? 0 : left - 1;
      }
    }
    ptx::store_relaxed(slots + u64(part) * DIGITS + digit, u64(stamp) << 32 | (THROUGH + sum + memory.counts[digit]));
    memory.offsets[digit] = sum - memory.offsets[digit];
  }
  __syncthreads();
  FUSE_EACH(i, W::N) {
    digits[i] = memory.digits[P::position(i)];
    earlier[i] = memory.offsets[digits[i]] + P::position(i);
  }
}

}
