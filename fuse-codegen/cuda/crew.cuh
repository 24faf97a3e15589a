// Blocks that take their first piece of work by their own number, and then share out the later stages.
//
// One that is nearly done before all have started leaves afterwards, to make room. The others are the crew.
// They wait only for blocks that have started, so again there is no deadlock.
namespace fuse {

// For one thread of each block. The lower half of `tickets` counts those that checked in, and below that those that checked out.
struct Crew {
  u64 *tickets, *box, before;
  // The first of the later pieces that falls to this block. For one that leaves, it is past the last.
  u32 piece;

  FUSE_DEVICE Crew(u64* tickets, u64* box)
      : tickets(tickets), box(box), before(threadIdx.x == 0 ? atomicAdd(tickets, 1ull << 16) : 0), piece(0) {}

  FUSE_DEVICE u32 stamp() const { return ~u32(before >> 32); }

  FUSE_DEVICE void check_out() {
    const u32 count = gridDim.x;
    if (u16(before >> 16) == count - 1) send(box, count - u16(before), stamp());
    const u64 seen = atomicAdd(tickets, 1ull);
    if (u16(seen) == count - 1) atomicAdd(tickets, (1ull << 32) - count * 0x10001);
    piece = u16(seen >> 16) == count ? count - 1 - u16(seen) : count;
  }

  // Moves on by the size of the crew, which the block that started last has sent.
  FUSE_DEVICE void next_piece() {
    Words<u32> size;
    while (!receive(box, size, true, stamp())) {}
    piece += size.state();
  }
};

}
