//! A finished program in terms, which is what passes from the checker through the rewrites to the planner.

use typed_index_collections::TiVec;

use super::{Facts, Scalars, Term, TermId, Terms};
use crate::action::{Monoid, MonoidId};
use crate::{Error, NodeId};

#[derive(Clone)]
pub(crate) struct Program {
    pub terms: TiVec<TermId, Term>,
    pub facts: TiVec<TermId, Facts>,
    pub monoids: TiVec<MonoidId, Monoid>,
    /// What can go wrong with the data. A fault code is a position here, plus one.
    pub faults: Vec<Error>,
    pub scalars: Scalars,
    pub results: Results,
    /// The node to blame for what belongs to no term.
    pub last_origin: NodeId,
}

/// The terms that a program delivers, each in the dtype that it is stored in.
#[derive(Clone, Default)]
pub(crate) struct Results {
    pub outputs: Vec<Returned>,
    /// Each assigned input, with its new value.
    pub assignments: Vec<(usize, TermId)>,
}

#[derive(Clone)]
pub(crate) struct Returned {
    pub value: TermId,
    /// Its shape. A filtered value, whose term is flat, has the longest that it can.
    pub shape: Vec<usize>,
    /// The term that holds its length, if it is filtered.
    pub length: Option<TermId>,
    /// The axis that has that length.
    pub filtered_axis: usize,
    /// If it is a concatenation, the axis and the arrays. Storing each in its place needs no choice for each element.
    pub pieces: Option<(usize, Vec<TermId>)>,
}

impl Results {
    pub fn terms_mut(&mut self) -> impl Iterator<Item = &mut TermId> {
        let outputs = self.outputs.iter_mut().flat_map(|Returned { value, length, pieces, .. }| {
            [value].into_iter().chain(length).chain(pieces.iter_mut().flat_map(|(_, pieces)| pieces))
        });
        outputs.chain(self.assignments.iter_mut().map(|(_, value)| value))
    }
}

impl Terms {
    /// No terms yet, but the scalars and faults that those of `program` refer to.
    pub fn continuing(program: &Program) -> Terms {
        let (faults, scalars) = (program.faults.clone().into(), program.scalars.clone().into());
        Terms { faults, scalars, ..Terms::new(program.last_origin) }
    }

    pub fn finish(self, results: Results) -> Program {
        let (terms, facts) = self.terms.into_inner().into_iter().unzip();
        let program = Program {
            terms,
            facts,
            monoids: self.monoids.into_inner().into_iter().collect(),
            faults: self.faults.into_inner(),
            scalars: self.scalars.into_inner(),
            results,
            last_origin: self.origin.get(),
        };
        debug_assert_eq!(program.verify(), Ok(()), "{program}");
        program
    }
}
