//! Which block runs which piece of which stage, and how one stage hands over to the next.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gpu_fuse_core::Plan;
use gpu_fuse_core::plan::{Access, Action, BufferId, Step};

use super::text::Text;
use super::{Header, KernelWriter, stage, tally, written};
use crate::Schedule;
use crate::phases::is_preloaded;
use crate::policy::Policy;
use crate::schedule::blocks;

/// The order in which a kernel's pieces of work start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    /// The first stages, this many, run as the GPU likes. The block that finishes last runs any others, one piece after another.
    Spread(usize),
    /// The first stages, this many, run as the GPU likes. The blocks that finish last share out the others.
    Crew(usize),
    /// By ticket.
    Tickets,
    /// By ticket, and each of this many blocks takes one after another.
    Stream(usize),
}

impl Order {
    pub fn of(policy: Policy<'_>, plan: &Plan, schedules: &[Schedule]) -> Order {
        let stage = |schedule: &Schedule| &plan.stages[schedule.stage];
        if schedules.iter().any(|schedule| schedule.parts > 1 && stage(schedule).scans()) {
            return policy.streaming_blocks(schedules).map_or(Order::Tickets, Order::Stream);
        }
        let waits = |schedule: &Schedule| schedules.len() > 1 && !stage(schedule).needs.is_empty();
        match schedules.iter().position(waits) {
            None => Order::Spread(schedules.len()),
            Some(_) if policy.fits_one_block(schedules) => Order::Spread(0),
            Some(first) if policy.fits_one_block(&schedules[first..]) => Order::Spread(first),
            Some(first) if policy.suits_crew(&schedules[..first], &schedules[first..]) => Order::Crew(first),
            Some(_) => Order::Tickets,
        }
    }
}

/// Where a stage's block can deal with other stages, if not at its start.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Point {
    /// Once the loads of its one tile are under way.
    AfterLoads,
    /// Once it has been through its items, and before it flushes its tallies.
    AfterSweeps,
}

impl Point {
    /// The last point before the stage does anything that another could affect, or be affected by.
    fn latest(
        policy: Policy<'_>,
        plan: &Plan,
        schedule: &Schedule,
        writers: &BTreeSet<(BufferId, usize)>,
    ) -> Option<Point> {
        let stage = &plan.stages[schedule.stage];
        let is_settled = |step: &Step| {
            let Action::Load(Access { buffer, .. }) = step.action else { return true };
            writers.range((buffer, 0)..(buffer + 1, 0)).all(|&(_, writer)| writer == schedule.stage)
        };
        let is_private = |step: &Step| match step.action {
            Action::Add { .. } => true,
            // The rows' own effects follow the flush, unless the block takes several turns.
            _ if step.action.is_effect() => !step.per_item && schedule.turns == 1,
            _ => is_settled(step),
        };
        if tally::adds_only_on_flush(policy, plan, schedule) && stage.steps.iter().all(is_private) {
            return Some(Point::AfterSweeps);
        }
        let mut loads =
            stage.steps.iter().filter(|step| step.per_item && is_preloaded(&step.action)).peekable();
        let one_tile = !schedule.loops() && schedule.turns == 1 && !schedule.has_tail;
        (one_tile && loads.peek().is_some() && loads.all(is_settled)).then_some(Point::AfterLoads)
    }
}

/// Each buffer that is written, with each stage that writes it.
fn writers(plan: &Plan) -> BTreeSet<(BufferId, usize)> {
    let stages = plan.stages.iter().enumerate();
    stages.flat_map(|(number, stage)| written(stage).map(move |buffer| (buffer, number))).collect()
}

/// The first piece of each of several stages, as parameters.
struct Starts(Vec<Option<String>>);

impl Starts {
    /// The conditions under which `work` is a piece of the stage at `position`.
    fn within(&self, position: usize) -> impl Iterator<Item = String> {
        let start = |position: usize| self.0.get(position).into_iter().flatten();
        let after = start(position).map(|start| format!("work >= {start}"));
        after.chain(start(position + 1).map(|end| format!("work < {end}")))
    }
}

impl KernelWriter<'_> {
    /// The kernel's statements, and its number of blocks.
    pub(super) fn body(&mut self, schedules: &[Schedule]) -> (Text, usize) {
        let mut text = Text::default();
        let grid = match self.order {
            Order::Spread(count) => {
                let (spread, in_turn) = schedules.split_at(count);
                let starts = self.starts(spread);
                let hands_over = !spread.is_empty() && !in_turn.is_empty();
                if hands_over {
                    self.count_finishes(&mut text, spread);
                }
                if !spread.is_empty() {
                    text.line("const u32 work = blockIdx.x;");
                }
                self.pieces(&mut text, schedules, 0..count, &starts, false);
                let end = text.when(hands_over.then(|| "is_last".into()));
                in_turn.iter().for_each(|schedule| self.in_turn(&mut text, schedule));
                text.close(end);
                blocks(spread).max(1)
            }
            Order::Crew(first) => {
                self.crew(&mut text, schedules, first);
                blocks(&schedules[..first]).max(blocks(&schedules[first..]))
            }
            Order::Tickets => {
                let starts = self.starts(schedules);
                self.take_ticket(&mut text, schedules, &starts);
                self.pieces(&mut text, schedules, 0..schedules.len(), &starts, true);
                blocks(schedules)
            }
            Order::Stream(grid) => {
                let (tickets, blocks) = (self.mail("tickets".into(), 1), self.blocks(&schedules[0]));
                let end = text.open("for (fuse::Ticket ticket = {};;)");
                text.line(format_args!(
                    "if (threadIdx.x == 0) ticket = fuse::take_ticket({tickets}, {blocks} + gridDim.x);"
                ));
                text.line("ticket = fuse::broadcast(shared.ticket, ticket);");
                text.line("const u32 block = ticket.number;");
                text.line(format_args!("if (block >= {blocks}) break;"));
                text.append(&stage::write(self, &schedules[0], false, true));
                text.close(end);
                grid
            }
        };
        (text, grid)
    }

    fn blocks(&mut self, schedule: &Schedule) -> String {
        self.parameters.number(format!("blocks_s{}", schedule.stage), "u32", schedule.blocks() as i64)
    }

    fn starts(&mut self, schedules: &[Schedule]) -> Starts {
        let mut total = 0;
        let start = |schedule: &Schedule| {
            let name = format!("start_s{}", schedule.stage);
            let start = (total > 0).then(|| self.parameters.number(name, "u32", total as i64));
            total += schedule.blocks();
            start
        };
        Starts(schedules.iter().map(start).collect())
    }

    /// Runs the piece whose number is `work`, if it belongs to one of the schedules at `positions`.
    fn pieces(
        &mut self,
        text: &mut Text,
        schedules: &[Schedule],
        positions: Range<usize>,
        starts: &Starts,
        ordered: bool,
    ) {
        let several = schedules.len() > 1;
        for (position, schedule) in positions.clone().zip(&schedules[positions]) {
            let end = if several && starts.0.len() == 1 {
                text.open("")
            } else {
                text.when(starts.within(position))
            };
            if schedule.parts > 1 || !self.plan.stages[schedule.stage].rows.is_empty() {
                let before = starts.0[position].as_ref().map_or(String::new(), |start| format!(" - {start}"));
                text.line(format_args!("const u32 block = work{before};"));
            }
            text.append(&stage::write(self, schedule, several, ordered));
            text.close(end);
        }
    }

    /// Runs every piece of a stage.
    fn in_turn(&mut self, text: &mut Text, schedule: &Schedule) {
        let end = match schedule.blocks() {
            1 => {
                let end = text.open("");
                text.line("const u32 block = 0;");
                end
            }
            _ => text.open(format_args!("for (u32 block = 0; block < {}; block++)", self.blocks(schedule))),
        };
        text.append(&stage::write(self, schedule, true, true));
        text.line("__syncthreads();");
        text.close(end);
    }

    /// Has the stages of `schedules` tell the block that finishes last.
    fn count_finishes(&mut self, text: &mut Text, schedules: &[Schedule]) {
        let signals =
            schedules.iter().map(|schedule| stage::signals(&self.plan.stages[schedule.stage], schedule));
        let count = self.parameters.number("finishes".into(), "u32", signals.sum::<usize>() as i64);
        let gate = self.counters("finished".into(), "u32*", 4);
        let signal = format!("is_last = fuse::finishes_last(shared.arrival, {gate}, {count});");
        self.signals.extend(schedules.iter().map(|schedule| (schedule.stage, signal.clone())));
        text.line("bool is_last = false;");
    }

    /// Runs a piece of the stages before `first`, and then the block's share of the others.
    fn crew(&mut self, text: &mut Text, schedules: &[Schedule], first: usize) {
        [Header::Team, Header::Parts, Header::Crew].into_iter().for_each(|header| self.include(header));
        let (tickets, size) = (self.mail("tickets".into(), 1), self.mail("crew_size".into(), 1));
        let starts = self.starts(schedules);
        let waits = self.set_gates(schedules, &starts);
        let later = starts.0[first].as_ref().expect("some stage comes first");
        let count = self.parameters.number("pieces".into(), "u32", blocks(schedules) as i64);
        let check_out =
            |schedule: &Schedule| ((schedule.stage, Point::AfterSweeps), vec!["crew.check_out();".into()]);
        self.errands.extend(schedules[..first].iter().map(check_out));
        text.line(format_args!("fuse::Crew crew({tickets}, {size});"));
        text.line("u32 work = blockIdx.x;");
        self.pieces(text, schedules, 0..first, &starts, false);
        text.line(format_args!("if (work >= {later} && threadIdx.x == 0) crew.check_out();"));
        text.line("#pragma unroll 1");
        let end = text.open(format_args!(
            "while ((work = {later} + fuse::broadcast(shared.ticket.number, crew.piece)) < {count})"
        ));
        let waiting = text.when((!waits.as_str().is_empty()).then(|| "threadIdx.x == 0".into()));
        text.append(&waits);
        text.close(waiting);
        text.line("__syncthreads();");
        self.pieces(text, schedules, first..schedules.len(), &starts, true);
        text.line("if (threadIdx.x == 0) crew.next_piece();");
        text.close(end);
    }

    /// Names the block's `work`, once the stages that it needs have finished.
    fn take_ticket(&mut self, text: &mut Text, schedules: &[Schedule], starts: &Starts) {
        let tickets = self.mail("tickets".into(), 1);
        let waits = self.set_gates(schedules, starts);
        text.line("fuse::Ticket ticket = {};");
        let end = text.open("if (threadIdx.x == 0)");
        text.line(format_args!("ticket = fuse::take_ticket({tickets}, gridDim.x);"));
        if !waits.as_str().is_empty() {
            text.line("const u32 work = ticket.number;");
            text.append(&waits);
        }
        text.close(end);
        text.line("ticket = fuse::broadcast(shared.ticket, ticket);");
        text.line("const u32 work = ticket.number;");
    }

    /// Has each stage signal those that need it, and wait as late as it can. Gives the waits that must precede piece `work`.
    fn set_gates(&mut self, schedules: &[Schedule], starts: &Starts) -> Text {
        let plan = self.plan;
        let needs = |schedule: &Schedule| {
            if schedules.len() > 1 { &plan.stages[schedule.stage].needs[..] } else { &[] }
        };
        let mut waiters: BTreeMap<usize, usize> = BTreeMap::new();
        for schedule in schedules {
            needs(schedule).iter().for_each(|&need| *waiters.entry(need).or_default() += schedule.blocks());
        }
        let mut waits = BTreeMap::new();
        for (number, (&need, &blocks)) in waiters.iter().enumerate() {
            // Each gate has a sector to itself.
            let gate =
                format!("{} + {}", self.counters("gates".into(), "u32*", 32 * waiters.len()), 8 * number);
            let signals = stage::signals(&plan.stages[need], &schedules[need]);
            let [signals, uses] = [("signals", signals), ("uses", signals + blocks)]
                .map(|(name, count)| self.parameters.number(format!("{name}_s{need}"), "u32", count as i64));
            self.signals.insert(need, format!("fuse::signal({gate});"));
            waits.insert(need, format!("fuse::await({gate}, {signals}, {uses});"));
        }
        let (writers, mut text) = (writers(plan), Text::default());
        for (position, schedule) in
            schedules.iter().enumerate().filter(|(_, schedule)| !needs(schedule).is_empty())
        {
            let own = needs(schedule).iter().map(|need| waits[need].clone());
            if let Some(point) = Point::latest(self.policy, plan, schedule, &writers) {
                self.errands.insert((schedule.stage, point), own.collect());
                continue;
            }
            let end = text.when(starts.within(position));
            own.for_each(|wait| text.line(wait));
            text.close(end);
        }
        text
    }
}
