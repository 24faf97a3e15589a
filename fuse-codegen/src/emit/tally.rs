//! Additions to an array, gathered in shared memory and flushed once a block.

use gpu_fuse_core::plan::{Access, Action, BufferId, StepId};
use gpu_fuse_core::{Plan, Scalar};
use indexmap::IndexMap;

use super::Header;
use super::stage::StageWriter;
use super::text::counter;
use crate::Schedule;
use crate::policy::Policy;

struct Tally {
    buffer: BufferId,
    slots: usize,
    /// Whether a slot needs 64 bits.
    wide: bool,
    /// Whether the array has more elements than there are slots.
    shares_slots: bool,
    copies: usize,
}

/// The tallies of a stage whose team takes `exchange_bytes` for each half of its exchange.
fn tallies(policy: Policy<'_>, plan: &Plan, schedule: &Schedule, exchange_bytes: usize) -> Vec<Tally> {
    let steps = &plan.stages[schedule.stage].steps;
    let points = schedule.span * schedule.teams() * schedule.rows * schedule.turns;
    let mut wide: IndexMap<BufferId, bool> = IndexMap::new();
    for step in steps {
        if let Action::Add { access, value, .. } = &step.action {
            let adds_one = matches!(steps[*value].action, Action::Constant(constant) if constant.value() == Scalar::Int(1));
            *wide.entry(access.buffer).or_default() |= !adds_one || u32::try_from(points).is_err();
        }
    }
    let budget = policy.shared_bytes().saturating_sub(2 * exchange_bytes) / wide.len().max(1);
    let tally = |(buffer, wide): (BufferId, bool)| {
        let (len, slot_bytes) = (plan.buffers[buffer].len, if wide { 8 } else { 4 });
        let own_slots = len.max(256).next_power_of_two().min((budget / slot_bytes).max(1));
        let shares_slots = own_slots < len;
        let slots = if shares_slots { (budget / (slot_bytes + 4)).max(1) } else { own_slots };
        let room = if wide || shares_slots { 1 } else { budget / (slot_bytes * slots) };
        Tally {
            buffer,
            slots,
            wide,
            shares_slots,
            copies: policy.tally_copies(plan, schedule, room, points / slots),
        }
    };
    wide.into_iter().map(tally).collect()
}

/// Whether the stage adds to some array, and touches none of those before it flushes.
pub(super) fn adds_only_on_flush(policy: Policy<'_>, plan: &Plan, schedule: &Schedule) -> bool {
    let tallies = tallies(policy, plan, schedule, policy.tuning.max_exchange_bytes);
    !tallies.is_empty() && tallies.iter().all(|tally| !tally.shares_slots)
}

impl StageWriter<'_, '_> {
    fn tally(&self, buffer: BufferId) -> String {
        format!("shared.stage{}.tally{buffer}", self.schedule.stage)
    }

    /// The statement that adds `value` for the current row and item.
    pub fn add(&mut self, access: &Access, value: StepId) -> String {
        let (buffer, element) = (access.buffer, counter("e", self.schedule.vector));
        let kind = if u32::try_from(self.kernel.plan.buffers[buffer].len).is_ok() { "u32" } else { "u64" };
        let index = self.position(Some(buffer), &access.position, "r", element);
        let (array, value) = (self.kernel.parameters.buffer(buffer), self.value(value));
        format!("{}.add({array}, {kind}({index}), {value});", self.tally(buffer))
    }

    fn tallies(&self) -> Vec<Tally> {
        tallies(self.kernel.policy, self.kernel.plan, self.schedule, self.exchange_bytes())
    }

    /// The tallies, as members of the stage's shared memory.
    pub fn tally_members(&mut self) -> Vec<String> {
        let tallies = self.tallies();
        let member = |Tally { buffer, slots, wide, shares_slots, copies }| {
            self.kernel.include(Header::Tally);
            format!("fuse::Tally<{slots}, {wide}, {shares_slots}, {copies}> tally{buffer};")
        };
        tallies.into_iter().map(member).collect()
    }

    pub fn clear_tallies(&mut self) {
        for Tally { buffer, .. } in self.tallies() {
            self.text.line(format_args!("{}.clear();", self.tally(buffer)));
        }
    }

    pub fn flush_tallies(&mut self) {
        for Tally { buffer, .. } in self.tallies() {
            let line = format!("{}.flush({});", self.tally(buffer), self.kernel.parameters.buffer(buffer));
            self.text.line(line);
        }
    }
}
