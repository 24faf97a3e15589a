// A list of arrays as one run of elements. It stands in for a pointer, and each access looks its array up.
// `fuse-core/src/list.rs` writes the table, and says what its fields hold.
namespace fuse {

struct alignas(16) ListEntry { u64 end; i64 origin; };
struct alignas(16) ListHeader { u64 shift; u16 firsts[1024 + 4]; };

// The element at `position` of a list of `S`.
template <class S> struct ListPointer {
  const ListHeader* table;
  i64 position;

  FUSE_DEVICE const ListEntry* find() const {
    const ListEntry* entries = reinterpret_cast<const ListEntry*>(table + 1);
    const u32 bucket = u32(position >> table->shift);
    u32 low = table->firsts[bucket], high = table->firsts[bucket + 1];
    _Pragma("unroll 1") while (low < high) {
      const u32 middle = (low + high) / 2;
      if (u64(position) < entries[middle].end) high = middle; else low = middle + 1;
    }
    return entries + low;
  }

  FUSE_DEVICE S* in(const ListEntry& entry) const { return (S*)((const char*)table + (entry.origin + position * i64(sizeof(S)))); }
  FUSE_DEVICE S* address() const { return in(*find()); }

  // Its address is a `ListPointer` too, since its neighbour may lie in another array.
  struct Element {
    const ListHeader* table;
    i64 position;
    FUSE_DEVICE ListPointer operator&() const { return {table, position}; }
    FUSE_DEVICE operator S() const { return *(&*this).address(); }
    template <class T> FUSE_DEVICE void operator=(T value) const { *(&*this).address() = value; }
  };
  FUSE_DEVICE Element operator[](i64 offset) const { return {table, position + offset}; }
  FUSE_DEVICE ListPointer operator+(i64 offset) const { return {table, position + offset}; }

  // Visits the `count` elements from here on, of at most `N`. If there are `N`, in one array and aligned to
  // `WIDTH` bytes, it gives `whole` their address. Otherwise it gives `each` the number and address of each.
  template <int N, int WIDTH, class I, class Whole, class Each> FUSE_DEVICE void visit(I count, Whole whole, Each each) const {
    if (count <= 0) return;
    const ListEntry entry = *find();
    if (count >= N && u64(position + N) <= entry.end) {
      if (u64(in(entry)) % WIDTH == 0) return whole(in(entry));
      FUSE_EACH(i, N) each(i, in(entry) + i);
      return;
    }
    // This is rare, so it is a loop. Registers have no addresses, so `each` still needs a literal number.
    _Pragma("unroll 1") for (int next = 0; next < N && next < count; next++) {
      S* const own = (*this + next).address();
      FUSE_EACH(i, N) if (i == next) each(i, own);
    }
  }
};

// A kernel's parameter.
template <class S> struct List {
  const ListHeader* table;
  FUSE_DEVICE ListPointer<S> operator+(i64 position) const { return {table, position}; }
  FUSE_DEVICE auto operator[](i64 position) const { return (*this + 0)[position]; }
};

namespace ptx {
template <class S> FUSE_DEVICE void prefetch(ListPointer<S> at) { prefetch(at.address()); }
template <class S> FUSE_DEVICE S load_with_line(ListPointer<S> from) { return load_with_line(from.address()); }
}

}
