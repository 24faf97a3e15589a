// Folds and scans of a row that several blocks share, each with one part of it.
//
// Blocks pass states as mail: 64-bit words that hold 32 bits of a state beside a stamp.
// Each word vouches for itself, so no fence is needed.
namespace fuse {

template <class S> FUSE_DEVICE void send(u64* box, const S& state, u32 stamp = 1) {
  const Words<S> bits(state);
  FUSE_EACH(w, Words<S>::COUNT) ptx::store_relaxed(box + w, u64(stamp) << 32 | bits.words[w]);
}

// Reads a box if it is `wanted`. False if some of its mail is still to come.
template <class S> FUSE_DEVICE bool receive(const u64* box, Words<S>& bits, bool wanted, u32 stamp = 1) {
  bool complete = true;
  FUSE_EACH(w, Words<S>::COUNT) {
    const u64 word = wanted ? ptx::load_relaxed(box + w) : u64(stamp) << 32;
    bits.words[w] = u32(word);
    complete &= word >> 32 == stamp;
  }
  return complete;
}

// For the block that started last: takes every part's state for each of `ROWS` rows, and empties the
// boxes. Every lane gets their fold, which up to one part a lane is a balanced tree.
// The boxes of a part are `part_step` boxes after those of the one before, and likewise for rows.
template <int ROWS, int BATCH, bool IN_ORDER, class T, class M>
FUSE_DEVICE void fold_parts(T& team, const M& m, typename M::State* states, u64* boxes, u32 row_step, u32 part_step, u32 parts) {
  typedef Words<typename M::State> Bits;
  constexpr int LANES = T::IN_WARP * T::WARPS;
  const u32 each = (parts + LANES - 1) / LANES;
  FUSE_EACH(r, ROWS) states[r] = m.identity();
  _Pragma("unroll 1") for (u32 done = 0; done < each; done += BATCH) {
    u64* box[BATCH];
    bool wanted[BATCH], complete;
    FUSE_EACH(k, BATCH) {
      const u32 part = IN_ORDER ? team.lane * each + done + k : (done + k) * LANES + team.lane;
      wanted[k] = done + k < each && part < parts;
      box[k] = boxes + u64(part) * part_step * Bits::COUNT;
    }
    Bits mail[BATCH][ROWS];
    do {
      complete = true;
      FUSE_EACH(k, BATCH) FUSE_EACH(r, ROWS) complete &= receive(box[k] + r * row_step * Bits::COUNT, mail[k][r], wanted[k]);
    } while (!complete);
    FUSE_EACH(k, BATCH) if (wanted[k]) FUSE_EACH(r, ROWS) {
      states[r] = m.combine(states[r], mail[k][r].state());
      FUSE_EACH(w, Bits::COUNT) box[k][r * row_step * Bits::COUNT + w] = 0;
    }
  }
  FUSE_EACH(r, ROWS) states[r] = team.fold(m, states[r]);
}

// What precedes a tile that has a block to itself: a decoupled look-back (Merrill and Garland) in a fixed order.
//
// Theirs adds whichever predecessors are ready, so its rounding varies. Here the tiles are the
// leaves of a fixed tree. A tile adds its earlier siblings, then its parent's, and so on up, and the
// last child of a node sends that node's total. No total waits for one further up.
// Many tiles read a box, so none can empty it; the kernel's own stamp marks what is new.
template <int PER_LANE> struct LookBack {
  // A box for each node of the row's tree, level after level.
  u64* boxes;
  u32 part, parts, stamp;

  template <class T, class M> FUSE_DEVICE typename M::State operator()(const T& team, const M& m, typename M::State total) const {
    typedef Words<typename M::State> Bits;
    // Where order allows, neighbouring lanes read neighbouring boxes, which takes fewer requests.
    constexpr u32 RADIX = PER_LANE * T::IN_WARP, STEP = M::SYMMETRIC ? T::IN_WARP : 1;
    const u32 own = M::SYMMETRIC ? team.lane : team.lane * PER_LANE;
    auto start = m.identity();
    u64* level = boxes;
    u32 node = part, nodes = parts;
    _Pragma("unroll 1") for (bool sends = true; sends || node > 0;) {
      if (sends && team.lane == 0) send(level + node * Bits::COUNT, total, stamp);
      const u32 earlier = node % RADIX;
      const u64* first = level + (node - earlier + own) * Bits::COUNT;
      Bits mail[PER_LANE];
      for (bool complete = false; !complete;) {
        complete = true;
        FUSE_EACH(k, PER_LANE) complete &= receive(first + k * STEP * Bits::COUNT, mail[k], own + k * STEP < earlier, stamp);
      }
      auto siblings = m.identity();
      FUSE_EACH(k, PER_LANE) if (own + k * STEP < earlier) siblings = m.combine(siblings, mail[k].state());
      siblings = team.template fold_lanes<T::IN_WARP>(m, siblings);
      start = m.append(siblings, start);
      total = m.append(siblings, total);
      sends &= earlier == RADIX - 1;
      level += nodes * Bits::COUNT, node /= RADIX, nodes = nodes / RADIX + 1;
    }
    return start;
  }
};

}
