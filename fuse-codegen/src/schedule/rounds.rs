//! Where the blocks of a kernel with loops wait for each other.

use gpu_fuse_core::Plan;
use gpu_fuse_core::plan::{Loop, Region};

/// What blocks do between two barriers over the grid.
pub enum Round<'a> {
    /// Stages of which none needs another.
    Stages(Vec<usize>),
    /// A loop, which has barriers of its own.
    Loop(&'a Loop, &'a [Region<'a>]),
}

/// `regions` in as few rounds as their needs allow. A stage joins the earliest round that follows all that it needs.
pub fn rounds<'a>(plan: &Plan, regions: &'a [Region<'a>]) -> Vec<Round<'a>> {
    let (mut rounds, mut after_loop) = (Vec::new(), 0);
    for region in regions {
        match region {
            Region::Loop(own, body) => {
                rounds.push(Round::Loop(own, body));
                after_loop = rounds.len();
            }
            &Region::Stage(number) => {
                let needs = &plan.stages[number].needs;
                let is_needed = |round: &Round<'_>| matches!(round, Round::Stages(own) if own.iter().any(|own| needs.contains(own)));
                let earliest = rounds.iter().rposition(is_needed).map_or(0, |last| last + 1).max(after_loop);
                match rounds.get_mut(earliest) {
                    Some(Round::Stages(own)) => own.push(number),
                    _ => rounds.push(Round::Stages(vec![number])),
                }
            }
        }
    }
    rounds
}
