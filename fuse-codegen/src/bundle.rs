//! A bundle is one or more folds that run at the same time, joined into one monoid so that they share their barriers.

use gpu_fuse_core::DType;
use gpu_fuse_core::plan::{Monoid, Stage, StepId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Fold,
    /// A fold that must combine its items in order.
    OrderedFold,
    Scan,
    Across,
    Loop,
}

pub(crate) struct Bundle<'a> {
    pub kind: Kind,
    /// The phase whose items it takes.
    pub phase: usize,
    pub members: Vec<(StepId, &'a Monoid)>,
    /// For a scan, the folds whose result is its last state.
    pub totals: Vec<StepId>,
    /// Whether the team must combine each round of vectors by itself, to keep the items in order.
    pub in_rounds: bool,
    /// The levels of the tree that joins a thread's chains or a loop's passes, if there is one.
    pub levels: Option<usize>,
}

impl<'a> Bundle<'a> {
    pub fn new(kind: Kind, phase: usize, member: (StepId, &'a Monoid)) -> Self {
        Bundle { kind, phase, members: vec![member], totals: Vec::new(), in_rounds: false, levels: None }
    }

    /// Its first member.
    pub fn id(&self) -> StepId {
        self.members[0].0
    }

    /// Each part of each member's state.
    pub fn fields(&self) -> impl Iterator<Item = ((StepId, usize), DType)> {
        self.members
            .iter()
            .flat_map(|&(id, monoid)| parts(monoid).enumerate().map(move |(part, dtype)| ((id, part), dtype)))
    }

    pub fn state(&self) -> StateSize {
        StateSize::of(self.members.iter().map(|member| member.1))
    }

    pub fn is_exact(&self) -> bool {
        self.members.iter().all(|member| member.1.exact)
    }

    /// The steps that make one item's state.
    pub fn operands(&self, stage: &Stage) -> Vec<StepId> {
        self.members.iter().flat_map(|&(id, _)| stage.steps[id].action.operands()).collect()
    }
}

fn parts(monoid: &Monoid) -> impl Iterator<Item = DType> {
    monoid.identity.iter().map(|&step| monoid.steps[step].1)
}

pub(crate) struct StateSize {
    /// In memory, as C++ lays it out.
    pub bytes: usize,
    /// The 32-bit words of that, which shuffles and slots move.
    pub words: usize,
    /// In registers, where each part takes at least one.
    pub register_bytes: usize,
}

impl StateSize {
    /// Of the state that joins those of `monoids`.
    pub fn of<'m>(monoids: impl IntoIterator<Item = &'m Monoid>) -> StateSize {
        let (mut end, mut alignment, mut register_bytes, word) = (0usize, 1, 0, size_of::<u32>());
        for size in monoids.into_iter().flat_map(parts).map(DType::size) {
            (end, alignment) = (end.next_multiple_of(size) + size, alignment.max(size));
            register_bytes += size.max(word);
        }
        let bytes = end.next_multiple_of(alignment);
        StateSize { bytes, words: bytes.div_ceil(word), register_bytes }
    }
}
