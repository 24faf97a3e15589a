//! Lets a loop assign part of a variable at the cost of that part.
//!
//! The planner writes in place where a pass leads from a variable to its next value by updates alone. So guards and
//! casts move out from between the updates, and an `if` or a `break` for the whole array becomes their mask.

use super::rebuild::Site;
use crate::term::{Expr, Primitive, Program, loops_round};

/// Whether some loop has an update.
pub(super) fn are_updated(program: &Program) -> bool {
    let is_update = |primitive: &Primitive| matches!(primitive, Primitive::Update(_));
    program.terms.iter().any(|term| is_update(&term.primitive))
        && program
            .terms
            .iter()
            .zip(loops_round(&program.terms))
            .any(|(term, loops)| is_update(&term.primitive) && !loops.is_empty())
}

pub(super) fn chain<'t>(site: &Site<'t>) -> Option<Expr<'t>> {
    let (first, operands) = (*site.operands.first()?, &site.operands);
    let with =
        |operands: &[Expr<'t>], dtype| first.terms.push(site.primitive.clone(), operands, dtype, &site.shape);
    match site.primitive {
        Primitive::Update(_) => {
            let operands = [&[*versions(first)?.last()?], &operands[1..]].concat();
            Some(with(&operands, first.dtype()).failing_with(first))
        }
        Primitive::Select => {
            let condition =
                if let Primitive::View(_) = first.primitive() { first.operands()[0] } else { first };
            let (yes, no) = (versions(operands[1])?, versions(operands[2])?);
            let shared = yes.iter().zip(&no).take_while(|(a, b)| a.id == b.id).count();
            if condition.len() != 1 || shared == 0 || yes[0].shape() != site.shape {
                return None;
            }
            let (condition, choice) =
                (condition.unguarded().reshape(&[]), with(operands, operands[1].dtype()));
            let branches = [(yes[shared..].iter(), condition), (no[shared..].iter(), !condition)];
            let updates =
                branches.into_iter().flat_map(|(updates, mask)| updates.map(move |&own| (own, mask)));
            Some(updates.fold(yes[shared - 1], masked).cast(choice.dtype()).failing_with(choice))
        }
        Primitive::Repeat { .. } => {
            let (others, next) = operands.split_at(operands.len() - operands.len() / 3);
            let last = |&next: &Expr<'t>| {
                let last = versions(next).filter(|own| own.len() > 1).and_then(|mut own| own.pop());
                last.filter(|last| last.dtype() == next.dtype()).unwrap_or(next)
            };
            Some(with(&[others, &Vec::from_iter(next.iter().map(last))].concat(), crate::DType::Bool))
        }
        _ => None,
    }
}

/// A loop's variable, and then the updates that make `x` of it, if `x` is made only so.
fn versions(mut x: Expr<'_>) -> Option<Vec<Expr<'_>>> {
    let (mut versions, mut dtypes) = (Vec::new(), Vec::new());
    loop {
        dtypes.push(x.dtype());
        match x.primitive() {
            Primitive::Guard | Primitive::Cast => {}
            Primitive::Update(_) => versions.push(x),
            Primitive::Carried { .. } => break,
            _ => return None,
        }
        x = x.operands()[0];
    }
    let is_exact = dtypes.iter().all(|&dtype| [x.dtype(), x.dtype().wide()].contains(&dtype))
        && versions.iter().all(|version| version.dtype() == x.dtype());
    is_exact.then(|| [x].into_iter().chain(versions.into_iter().rev()).collect())
}

/// What `update` makes of `base`, if the single value `condition` holds.
fn masked<'t>(base: Expr<'t>, (update, condition): (Expr<'t>, Expr<'t>)) -> Expr<'t> {
    let Primitive::Update(own) = update.primitive() else { unreachable!("later versions are updates") };
    let mut operands = update.operands();
    let mask = operands.split_off(2 + own.axes.len()).into_iter().fold(condition, |a, b| a & b);
    operands[0] = base;
    operands.push(mask.broadcast(&operands[1].shape()));
    base.terms.push(update.primitive(), &operands, update.dtype(), &update.shape())
}
