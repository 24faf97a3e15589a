// A thread's neighbouring elements, moved with the widest accesses that their alignment allows.
namespace fuse {

template <class S> struct ListPointer;

// `N` elements of `T`, in accesses of `WIDTH` bytes. They stay packed until they are used, so that
// a load needs no instruction that would wait for it. In memory they are `S`s: the same type, or `u8` for a
// `bool` input, whose bytes may be anything.
template <class T, int N, int WIDTH> struct Pack {
  typedef typename Either<sizeof(T) == 1, u8, u16>::Type Narrow;
  typedef typename Either<(WIDTH < 4), Narrow, Wrapping<T>>::Type Word;
  static constexpr int PER_WORD = sizeof(Word) / sizeof(T), PER_ACCESS = WIDTH / sizeof(T);
  struct alignas(WIDTH) Access { Word words[WIDTH / sizeof(Word)]; };

  Access accesses[N / PER_ACCESS];

  FUSE_DEVICE T get(int i) const {
    return from_bits<T>(accesses[i / PER_ACCESS].words[i % PER_ACCESS / PER_WORD] >> 8 * sizeof(T) * (i % PER_WORD));
  }

  // The element must be zero.
  FUSE_DEVICE void set(int i, T value) {
    accesses[i / PER_ACCESS].words[i % PER_ACCESS / PER_WORD] |= Word(to_bits(value) << 8 * sizeof(T) * (i % PER_WORD));
  }

  template <class S> FUSE_DEVICE void load(const S* from) {
    FUSE_EACH(k, N / PER_ACCESS) accesses[k] = reinterpret_cast<const Access*>(from)[k];
  }

  template <class S> FUSE_DEVICE void store(S* to) const {
    FUSE_EACH(k, N / PER_ACCESS) reinterpret_cast<Access*>(to)[k] = accesses[k];
  }

  // The first `count` elements, `step` apart. The others are zero.
  template <bool LINES = false, class P, class I> FUSE_DEVICE void gather(P from, I step, I count) {
    *this = {};
    FUSE_EACH(i, N) set(i, i >= count ? T(0) : LINES ? T(ptx::load_with_line(from + i * step)) : T(from[i * step]));
  }

  template <class P, class I> FUSE_DEVICE void scatter(P to, I step, I count) const {
    FUSE_EACH(i, N) if (i < count) to[i * step] = get(i);
  }

  // For a row that may end inside the pack.
  template <class S, class I> FUSE_DEVICE void load(const S* from, I count) {
    if (count >= N) load(from); else gather(from, I(1), count);
  }

  template <class S, class I> FUSE_DEVICE void store(S* to, I count) const {
    if (count >= N) store(to); else scatter(to, I(1), count);
  }

  // In a list of arrays, a pack may be misaligned, or lie in several arrays.
  template <class S, class I = int> FUSE_DEVICE void load(ListPointer<S> from, I count = N) {
    *this = {};
    from.template visit<N, WIDTH>(count, [&](const S* whole) { load(whole); }, [&](int i, const S* own) { set(i, *own); });
  }

  template <class S, class I = int> FUSE_DEVICE void store(ListPointer<S> to, I count = N) const {
    to.template visit<N, WIDTH>(count, [&](S* whole) { store(whole); }, [&](int i, S* own) { *own = get(i); });
  }
};

// `N` truth values in few registers.
template <int N> struct Flags {
  u32 words[(N + 31) / 32] = {};
  FUSE_DEVICE bool get(int i) const { return words[i / 32] >> i % 32 & 1; }
  // The flag must be false.
  FUSE_DEVICE void set(int i, bool value) { words[i / 32] |= u32(value) << i % 32; }
};

}
