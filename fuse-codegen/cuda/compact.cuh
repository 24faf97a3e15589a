// A warp-compacted store, for positions that depend on data, as a filter's do.
namespace fuse {

// A thread's `N` neighbouring items. A negative position stores nothing.
template <class T, int N> struct IndexedItems {
  i32 positions[N];
  T values[N];
};

// Neighbouring items mostly go to neighbouring positions. So where many are stored, a warp transposes
// its items in shared memory until neighbouring lanes hold neighbouring items, and one instruction fills whole sectors.
template <class T, int N, int THREADS> struct WarpCompactor {
  alignas(16) i32 positions[THREADS * N];
  alignas(16) T values[THREADS * N];

  // For the whole warp.
  FUSE_DEVICE void store(T* to, IndexedItems<T, N> own) {
    // Each lane's first item is the sample. Transposing pays once the warp has some 60 to store.
    if (__popc(__ballot_sync(~0u, own.positions[0] >= 0)) * N >= 60) {
      FUSE_EACH(k, N) positions[threadIdx.x * N + k] = own.positions[k];
      FUSE_EACH(k, N) values[threadIdx.x * N + k] = own.values[k];
      __syncwarp();
      FUSE_EACH(k, N) {
        const int taken = (threadIdx.x / 32 * N + k) * 32 + threadIdx.x % 32;
        own.positions[k] = positions[taken], own.values[k] = values[taken];
      }
      __syncwarp();
    }
    FUSE_EACH(k, N) if (own.positions[k] >= 0) to[own.positions[k]] = own.values[k];
  }
};

}
