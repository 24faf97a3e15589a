//! A fold of segments for a back end with no loops: each point folds its own stretch of an array in memory.

use super::draft::Place;
use super::index::Index;
use super::lower::{Lowering, Request, Sink};
use super::{Action, Span, StepId};
use crate::signature::row_major_strides;
use crate::term::{Primitive, TermId};

impl Lowering<'_> {
    /// The total of a fold of segments whose monoid is [one op](super::Monoid::only_op).
    pub fn segment_span(&mut self, id: TermId, request: &Request) -> StepId {
        let (typed, term) = (self.typed, &self.typed.terms[id]);
        let (Primitive::Segments { monoid, axis, lengths }, &[items, identity, start, end]) =
            (&term.primitive, &term.operands[..])
        else {
            unreachable!("it is a fold of segments, with one part")
        };
        let place = match self.view_of_input(items) {
            Some((input, place)) => {
                self.versions.note_read(input, request.stage, &mut self.drafts);
                place
            }
            None => {
                let buffer = self.home(items);
                self.sinks[items].push(Sink::Keep(buffer));
                self.readers[items].insert(request.stage);
                Place::dense(buffer)
            }
        };
        let (shape, mut indices) =
            (&typed.terms[items].shape, self.drafts.axes(request.stage, &request.index, &term.shape));
        let segment = Index::Axes(vec![std::mem::take(&mut indices[*axis])]);
        let span = Span {
            op: typed.monoids[*monoid].only_op().expect("the rewrite leaves no other monoid"),
            stride: place.strides(shape)[*axis],
            extent: shape[*axis],
            usual: lengths.usual,
        };
        let action = Action::Span {
            span: span.into(),
            access: self.drafts.access(request.stage, &place, &Index::Axes(indices), shape),
            bounds: [start, end].map(|id| self.request(id, Request { index: segment.clone(), ..*request })),
            identity: self.request(identity, request.clone()),
        };
        self.drafts.step(action, typed.terms[items].dtype)
    }

    /// The input that `id` is a strided view of, and where that view lies.
    fn view_of_input(&self, mut id: TermId) -> Option<(TermId, Place)> {
        let (terms, mut views) = (&self.typed.terms, Vec::new());
        let mut place = loop {
            match terms[id].primitive {
                Primitive::Input(position) => {
                    break self.inputs[position].clone().filter(|own| !own.is_list)?;
                }
                Primitive::View(_) | Primitive::Reshape | Primitive::Guard => views.push(&terms[id]),
                _ => return None,
            }
            id = terms[id].operands[0];
        };
        for view in views.into_iter().rev() {
            let shape = &terms[view.operands[0]].shape;
            match &view.primitive {
                Primitive::View(maps) => {
                    let mut own = vec![0; view.shape.len()];
                    for (map, stride) in maps.iter().zip(place.strides(shape)) {
                        place.offset += map.offset * stride as i64;
                        map.steps.iter().for_each(|&(axis, step)| own[axis] += step as isize * stride);
                    }
                    place.strides = Some(own);
                }
                Primitive::Reshape => {
                    let spacing = place.spacing(shape)?;
                    place.strides =
                        Some(row_major_strides(&view.shape).iter().map(|own| own * spacing).collect());
                }
                _ => {}
            }
        }
        Some((id, place))
    }
}
