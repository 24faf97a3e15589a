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

}
