// Folds and scans of a row that several blocks share, each with one part of it.
//
// A block publishes its state in a slot of global memory, as with CUB's tile status. A slot is a row of 64-bit words,
// each with 32 bits of the state beside a stamp. A word with the right stamp is valid by itself, so no fence is needed.
// The slots of `word_step` parts may be interleaved word by word, so that neighbouring threads read neighbouring words.
namespace fuse {

template <class S> FUSE_DEVICE void publish(u64* slot, const S& state, u32 word_step, u32 stamp = 1) {
  const Words<S> bits(state);
  FUSE_EACH(w, Words<S>::COUNT) ptx::store_relaxed(slot + w * word_step, u64(stamp) << 32 | bits.words[w]);
}

// Where a part's slot starts. Without interleaving, it is `part_step` words after that of the one before.
FUSE_DEVICE u64* slot_of(u64* slots, u32 part, u32 part_step, u32 word_step) {
  return slots + (u64(part - part % word_step) * part_step + part % word_step);
}

// Reads a slot if it is `wanted`. False if some of its words are still to come.
template <class S> FUSE_DEVICE bool try_read(const u64* slot, Words<S>& bits, bool wanted, u32 word_step, u32 stamp = 1) {
  bool complete = true;
  FUSE_EACH(w, Words<S>::COUNT) {
    const u64 word = wanted ? ptx::load_relaxed(slot + w * word_step) : u64(stamp) << 32;
    bits.words[w] = u32(word);
    complete &= word >> 32 == stamp;
  }
  return complete;
}

// For the block that started last: takes every part's state for each of `ROWS` rows, and empties the
// slots. Every thread gets their fold, which up to one part a thread is a balanced tree.
// A row's slots are `row_step` words after those of the one before.
template <int ROWS, int BATCH, bool IN_ORDER, class T, class M>
FUSE_DEVICE void fold_parts(T& team, const M& m, typename M::State* states, u64* slots, u32 row_step, u32 part_step,
                            u32 word_step, u32 parts) {
  typedef Words<typename M::State> Bits;
  constexpr int SIZE = T::LANES * T::WARPS;
  const u32 each = (parts + SIZE - 1) / SIZE;
  FUSE_EACH(r, ROWS) states[r] = m.identity();
  _Pragma("unroll 1") for (u32 done = 0; done < each; done += BATCH) {
    u64* slot[BATCH];
    bool wanted[BATCH], complete;
    FUSE_EACH(k, BATCH) {
      const u32 part = IN_ORDER ? team.rank * each + done + k : (done + k) * SIZE + team.rank;
      wanted[k] = done + k < each && part < parts;
      slot[k] = slot_of(slots, part, part_step, word_step);
    }
    Bits seen[BATCH][ROWS];
    do {
      complete = true;
      FUSE_EACH(k, BATCH) FUSE_EACH(r, ROWS) complete &= try_read(slot[k] + r * row_step, seen[k][r], wanted[k], word_step);
    } while (!complete);
    FUSE_EACH(k, BATCH) if (wanted[k]) FUSE_EACH(r, ROWS) {
      states[r] = m.combine(states[r], seen[k][r].state());
      FUSE_EACH(w, Bits::COUNT) slot[k][r * row_step + w * word_step] = 0;
    }
  }
  FUSE_EACH(r, ROWS) states[r] = team.fold(m, states[r]);
}

// What precedes a tile that has a block to itself: a decoupled look-back (Merrill and Garland) in a fixed order.
//
// Theirs adds whichever predecessors are ready, so its rounding varies. Here the tiles are the
// leaves of a fixed tree. A tile adds its earlier siblings, then its parent's, and so on up, and the
// last child of a node publishes that node's total. No total waits for one further up.
// Many tiles read a slot, so none can empty it; the kernel's own stamp marks what is new.
template <int PER_LANE> struct LookBack {
  // A slot for each node of the row's tree, level after level.
  u64* slots;
  u32 part, parts, stamp;

  template <class T, class M> FUSE_DEVICE typename M::State operator()(const T& team, const M& m, typename M::State total) const {
    typedef Words<typename M::State> Bits;
    // Where order allows, neighbouring lanes read neighbouring slots, which takes fewer requests.
    constexpr u32 RADIX = PER_LANE * T::LANES, STEP = M::SYMMETRIC ? T::LANES : 1;
    const u32 own = M::SYMMETRIC ? team.rank : team.rank * PER_LANE;
    auto start = m.identity();
    u64* level = slots;
    u32 node = part, nodes = parts;
    _Pragma("unroll 1") for (bool publishes = true; publishes || node > 0;) {
      if (publishes && team.rank == 0) publish(level + node * Bits::COUNT, total, 1, stamp);
      const u32 earlier = node % RADIX;
      const u64* first = level + (node - earlier + own) * Bits::COUNT;
      Bits seen[PER_LANE];
      for (bool complete = false; !complete;) {
        complete = true;
        FUSE_EACH(k, PER_LANE) complete &= try_read(first + k * STEP * Bits::COUNT, seen[k], own + k * STEP < earlier, 1, stamp);
      }
      auto siblings = m.identity();
      FUSE_EACH(k, PER_LANE) if (own + k * STEP < earlier) siblings = m.combine(siblings, seen[k].state());
      siblings = team.template fold_lanes<T::LANES>(m, siblings);
      start = m.append(siblings, start);
      total = m.append(siblings, total);
      publishes &= earlier == RADIX - 1;
      level += nodes * Bits::COUNT, node /= RADIX, nodes = nodes / RADIX + 1;
    }
    return start;
  }
};

}
