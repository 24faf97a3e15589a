// Persistent blocks without a cooperative launch. Each block takes a piece of the first stages by its own number, and
// then either stays to share out the later stages, or leaves.
//
// A block checks in when it starts, and checks out when it has been through its piece. If all blocks have checked in
// by then, all are running or done, so it is safe to wait for them and the block stays. Otherwise it leaves, to make
// room for one that has not started. The last block to start always stays, and publishes how many do.
namespace fuse {

// For one thread of each block. `tickets` holds three counters, so that one atomic reads them all:
//   bits 32 to 63  the launches so far, from which comes the stamp
//   bits 16 to 31  the blocks that have checked in
//   bits 0 to 15   the blocks that have checked out
struct PersistentBlocks {
  // `before` is what `tickets` held when this block checked in.
  u64 *tickets, *slot, before;
  // The next of the later pieces that falls to this block. For one that leaves, it is past the last.
  u32 piece;

  FUSE_DEVICE PersistentBlocks(u64* tickets, u64* slot)
      : tickets(tickets), slot(slot), before(threadIdx.x == 0 ? atomicAdd(tickets, 1ull << 16) : 0), piece(0) {}

  FUSE_DEVICE u32 stamp() const { return ~u32(before >> 32); }

  FUSE_DEVICE void check_out() {
    const u32 count = gridDim.x;
    // All stay but those that checked out before the last checked in.
    if (u16(before >> 16) == count - 1) publish(slot, count - u16(before), stamp());
    const u64 seen = atomicAdd(tickets, 1ull);
    // The last to check out counts the launch, and returns the two lower counters to zero.
    if (u16(seen) == count - 1) atomicAdd(tickets, (1ull << 32) - count * 0x10001);
    // Those that stay are numbered from the last to check out.
    piece = u16(seen >> 16) == count ? count - 1 - u16(seen) : count;
  }

  // Moves on by the number of blocks that stay.
  FUSE_DEVICE void next_piece() {
    Words<u32> stayers;
    while (!try_read(slot, stayers, true, stamp())) {}
    piece += stayers.state();
  }
};

}
