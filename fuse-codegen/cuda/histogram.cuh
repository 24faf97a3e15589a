// A privatised histogram: it adds to an array of 64-bit integers through shared memory, so that a
// crowded element costs one global atomic a block.
namespace fuse {

// Element `i` uses bin `i % BINS`. If the array is longer than that (`HASHED`), the first
// element to arrive owns the bin and the others go straight to global memory.
template <int BINS, bool HASHED> struct Owners {
  u32 claims[HASHED ? BINS : 1];

  FUSE_DEVICE void clear(int bin) { if (HASHED) claims[bin] = 0; }
  FUSE_DEVICE u64 round_start(int bin) const { return HASHED ? u64(claims[bin] - 1) * BINS : 0; }

  // Gives `in_bin` the bin of element `index` if that may use it, and otherwise calls `in_array`.
  template <class I, class Array, class Bin> FUSE_DEVICE void visit(I index, Array in_array, Bin in_bin) {
    const u32 round = HASHED ? index / BINS : 0;
    const u32 bin = u32(index) - round * BINS, claim = round + 1;
    const u32 owner = HASHED ? take(claims + bin, claim) : 0;
    if (owner != 0 && owner != claim) in_array(); else in_bin(bin);
  }

  // A bin's earlier owner, or 0 if it was free. A warp's lanes take turns to swap one word but can all read it at once.
  static FUSE_DEVICE u32 take(u32* owner, u32 claim) {
    const u32 seen = ptx::load_shared_relaxed(owner);
    return seen != 0 ? seen : atomicCAS(owner, 0u, claim);
  }
};

// Without `WIDE` only ones are added, and a block has fewer than 2^32 of them.
// Such a count may have `COPIES` in neighbouring banks, so that a warp's lanes need not take turns.
template <int BINS, bool WIDE, bool HASHED, int COPIES> struct Histogram {
  u32 low[BINS * COPIES], high[WIDE ? BINS : 1];
  Owners<BINS, HASHED> owners;

  // For the whole block.
  FUSE_DEVICE void clear() {
    for (int bin = threadIdx.x; bin < BINS * COPIES; bin += blockDim.x) {
      low[bin] = 0;
      if (WIDE) high[bin] = 0;
      owners.clear(bin);
    }
    __syncthreads();
  }

  template <class I> FUSE_DEVICE void add(i64* array, I index, u64 value) {
    owners.visit(index, [&] { atomicAdd(reinterpret_cast<u64*>(array) + index, value); }, [&](u32 bin) {
      if (WIDE) {
        // Shared memory has no 64-bit addition; whoever overflows the low half carries.
        const u32 carry = u32(value >> 32) + (atomicAdd(low + bin, u32(value)) > ~u32(value));
        if (carry != 0) atomicAdd(high + bin, carry);
      } else {
        atomicAdd(low + bin * COPIES + threadIdx.x % COPIES, 1u);
      }
    });
  }

  // For the whole block.
  FUSE_DEVICE void flush(i64* array) {
    __syncthreads();
    for (int bin = threadIdx.x; bin < BINS; bin += blockDim.x) {
      u32 count = 0;
      FUSE_EACH(k, COPIES) count += low[bin * COPIES + (bin + k) % COPIES];
      const u64 total = (WIDE ? u64(high[bin]) << 32 : 0) | count;
      if (total != 0) atomicAdd(reinterpret_cast<u64*>(array) + owners.round_start(bin) + bin, total);
    }
  }
};

// The same for an array of `u32` or `u64`, each of which keeps the greatest of its values.
template <class T, int BINS, bool HASHED> struct Maxima {
  T greatest[BINS];
  Owners<BINS, HASHED> owners;

  // For the whole block.
  FUSE_DEVICE void clear() {
    for (int bin = threadIdx.x; bin < BINS; bin += blockDim.x) {
      greatest[bin] = 0;
      owners.clear(bin);
    }
    __syncthreads();
  }

  template <class I> FUSE_DEVICE void add(T* array, I index, T value) {
    owners.visit(index, [&] { atomicMax(array + index, value); }, [&](u32 bin) { atomicMax(greatest + bin, value); });
  }

  // For the whole block.
  FUSE_DEVICE void flush(T* array) {
    __syncthreads();
    for (int bin = threadIdx.x; bin < BINS; bin += blockDim.x)
      if (greatest[bin] != 0) atomicMax(array + owners.round_start(bin) + bin, greatest[bin]);
  }
};

}
