//! Lays a plan's temporaries out in one run of memory, where each takes the place of others that are dead.
//!
//! Two temporaries overlap only if every stage that uses the later one starts after every stage that uses the earlier
//! one has finished. The largest are placed first, each at the lowest offset that is free throughout its life.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use typed_index_collections::{TiVec, ti_vec};

use super::{BufferId, Plan, Role};

/// Where a plan's temporaries lie.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scratch {
    /// The first byte of each buffer that is a temporary, and 0 for the others.
    pub offsets: TiVec<BufferId, usize>,
    /// The size of the whole.
    pub bytes: usize,
    /// The temporaries whose places are taken while stages run in parallel. Every read of one must be waited for.
    pub overwritten: BTreeSet<BufferId>,
}

struct Temporary {
    buffer: BufferId,
    bytes: usize,
    /// The stages that touch it, in order. There is one at least.
    users: Vec<usize>,
}

impl Temporary {
    fn dies_before(&self, other: &Temporary) -> bool {
        self.users.last() < other.users.first()
    }
}

impl Plan {
    /// The layout for stages that run one after another. Every offset is a multiple of `alignment`.
    pub fn scratch_in_sequence(&self, alignment: usize) -> Scratch {
        self.place(&self.temporaries(alignment), |_, _| true)
    }

    /// The layout for stages that are ordered only by their needs. It takes at most `slack` bytes more than
    /// [`scratch_in_sequence`](Plan::scratch_in_sequence), and stages are given more needs where that calls for them.
    /// Afterwards, no need of a stage follows from its others.
    pub fn scratch_in_parallel(&mut self, alignment: usize, slack: usize) -> Scratch {
        let temporaries = self.temporaries(alignment);
        let sequential = self.place(&temporaries, |_, _| true);
        let mut earlier = Vec::new();
        self.stages.iter().for_each(|stage| earlier.push(with_their_needs(&stage.needs, &earlier)));
        let is_ordered = |dead: &Temporary, new: &Temporary| {
            new.users.iter().all(|&user| dead.users.iter().all(|&used| earlier[user][used]))
        };
        // First with no new waits, then with waits for large temporaries only. The least are not worth any ordering.
        let mut layouts = [usize::MAX, slack].into_iter().map(|large| {
            self.place(&temporaries, |dead, new| {
                let saved = dead.bytes.min(new.bytes);
                saved >= large || dead.bytes > alignment && is_ordered(dead, new)
            })
        });
        let scratch = layouts.find(|scratch| scratch.bytes <= sequential.bytes.saturating_add(slack));
        let mut scratch = scratch.unwrap_or(sequential);
        scratch.overwritten = self.wait_for_places(&temporaries, &scratch);
        scratch
    }

    /// The temporaries that some stage uses, largest first.
    fn temporaries(&self, alignment: usize) -> Vec<Temporary> {
        let mut users = ti_vec![BTreeSet::new(); self.buffers.len()];
        for (number, stage) in self.stages.iter().enumerate() {
            let buffers = stage.steps.iter().flat_map(|step| step.action.buffers());
            buffers.for_each(|&buffer| _ = users[buffer].insert(number));
        }
        self.lives_in_loops().for_each(|(buffer, stages)| users[buffer].extend(stages));
        let mut temporaries: Vec<_> = (self.buffers.iter_enumerated().zip(users))
            .filter(|((id, buffer), users)| {
                buffer.role == Role::Temporary && !users.is_empty() && !self.on_chip.contains(id)
            })
            .map(|((id, buffer), users)| Temporary {
                buffer: id,
                bytes: (buffer.len * buffer.dtype.size()).next_multiple_of(alignment),
                users: users.into_iter().collect(),
            })
            .collect();
        temporaries.sort_by_key(|temporary| (Reverse(temporary.bytes), temporary.users[0]));
        temporaries
    }

    /// `may_follow(dead, new)` says whether `new` may take the place of `dead`, whose last stage comes before its first.
    fn place(
        &self,
        temporaries: &[Temporary],
        may_follow: impl Fn(&Temporary, &Temporary) -> bool,
    ) -> Scratch {
        let mut scratch = Scratch { offsets: ti_vec![0; self.buffers.len()], ..Scratch::default() };
        let follows = |dead: &Temporary, new: &Temporary| dead.dies_before(new) && may_follow(dead, new);
        for (placed, own) in temporaries.iter().enumerate() {
            let rivals =
                temporaries[..placed].iter().filter(|other| !follows(other, own) && !follows(own, other));
            let mut taken: Vec<_> =
                rivals.map(|other| (scratch.offsets[other.buffer], other.bytes)).collect();
            taken.sort_unstable();
            let mut offset = 0usize;
            for (start, bytes) in taken {
                if start < offset.saturating_add(own.bytes) {
                    offset = offset.max(start.saturating_add(bytes));
                }
            }
            scratch.offsets[own.buffer] = offset;
            scratch.bytes = scratch.bytes.max(offset.saturating_add(own.bytes));
        }
        scratch
    }

    /// Has each stage wait for the earlier users of the places that it touches, unless it already does.
    /// Gives the temporaries whose places are taken.
    fn wait_for_places(&mut self, temporaries: &[Temporary], scratch: &Scratch) -> BTreeSet<BufferId> {
        let mut overwritten = BTreeSet::new();
        let start = |temporary: &Temporary| scratch.offsets[temporary.buffer];
        let starts_below = |a: &Temporary, b: &Temporary| start(a) < start(b).saturating_add(b.bytes);
        let mut awaited = vec![BTreeSet::<usize>::new(); self.stages.len()];
        for new in temporaries {
            let overlaps = |dead: &&Temporary| starts_below(dead, new) && starts_below(new, dead);
            for dead in temporaries.iter().filter(|dead| dead.dies_before(new)).filter(overlaps) {
                new.users.iter().for_each(|&user| awaited[user].extend(&dead.users));
                overwritten.insert(dead.buffer);
            }
        }
        let mut earlier = Vec::new();
        for (stage, mut awaited) in self.stages.iter_mut().zip(awaited) {
            awaited.extend(stage.needs.drain(..));
            let mut known = vec![false; earlier.len()];
            // The latest come first, since waiting for one may settle the others. Each wait is a trip to memory.
            for user in awaited.into_iter().rev() {
                if !known[user] {
                    stage.needs.push(user);
                    known = with_their_needs(&stage.needs, &earlier);
                }
            }
            stage.needs.sort_unstable();
            earlier.push(known);
        }
        overwritten
    }
}

/// For each stage before the next, whether it is one of `needs` or is needed by one, directly or not.
/// `earlier` has the same for each of those stages.
fn with_their_needs(needs: &[usize], earlier: &[Vec<bool>]) -> Vec<bool> {
    let mut known = vec![false; earlier.len()];
    for &need in needs {
        known[need] = true;
        known.iter_mut().zip(&earlier[need]).for_each(|(known, &theirs)| *known |= theirs);
    }
    known
}
