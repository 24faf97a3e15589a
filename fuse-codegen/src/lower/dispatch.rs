//! Which block runs which piece of which stage, and how a stage waits for those that it needs.
//!
//! A piece is one block's share of a stage. Pieces are numbered through the kernel's stages, and `work` is a block's
//! current one. A stage that others need has a semaphore: its blocks signal it, and theirs wait for the full count.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gpu_fuse_core::DType::{Bool, U32};

use super::parameters::Parameters;
use super::stage::{self, Handover};
use crate::ir::Collective::*;
use crate::ir::Intrinsic::*;
use crate::ir::{Builder, Expr, Loop, Space, Stmt, Type, Var, call};
use crate::schedule::{Dispatch, StageSchedule, Wait, needed_stages, written};

struct Dispatcher<'a> {
    b: &'a Builder,
    parameters: &'a Parameters<'a>,
    stages: &'a [StageSchedule<'a>],
    /// The first piece of each stage that `work` counts through.
    starts: Vec<Var>,
    handovers: Vec<Handover>,
    /// The waits of the stages that wait before they begin, by their position.
    early_waits: Vec<(usize, Vec<Expr>)>,
}

pub fn first_thread() -> Expr {
    call!(ThreadIndex).equals(0)
}

pub fn lower<'a>(parameters: &'a Parameters<'a>) {
    let (b, stages) = (parameters.b, &parameters.schedule.stages[..]);
    let handovers = stages.iter().map(|_| Handover::default()).collect();
    let mut dispatcher =
        Dispatcher { b, parameters, stages, starts: Vec::new(), handovers, early_waits: Vec::new() };
    match parameters.schedule.dispatch {
        Dispatch::Direct { leading } => dispatcher.direct(leading),
        Dispatch::Persistent { leading } => dispatcher.persistent(leading),
        Dispatch::Replicated => dispatcher.replicated(),
        Dispatch::Tickets => dispatcher.tickets(),
        Dispatch::TicketLoop => dispatcher.ticket_loop(),
        Dispatch::Cooperative => super::cooperative::lower(parameters),
    }
}

impl Dispatcher<'_> {
    fn direct(&mut self, leading: usize) {
        let (b, parameters, stages) = (self.b, self.parameters, self.stages);
        self.number_pieces(leading);
        let is_last = (0 < leading && leading < stages.len()).then(|| {
            let signals: usize = stages[..leading].iter().map(StageSchedule::signals).sum();
            let count = parameters.number("finishes", U32, signals as i64);
            let finished = parameters.counters("finished", U32, 1);
            let is_last = b.mutable("is_last", Bool, false);
            let signal = is_last.set(call!(FinishesLast, parameters.cells().arrival, finished, count));
            self.handovers[..leading].iter_mut().for_each(|handover| handover.signal = Some(signal.clone()));
            is_last.into()
        });
        if leading > 0 {
            self.run_piece(b.bind("work", U32, BlockIndex), 0..leading, false);
        }
        b.when(is_last, || (leading..stages.len()).for_each(|position| self.run_alone(position)));
    }

    /// Has the block run every piece of the stage at `position`.
    fn run_alone(&self, position: usize) {
        let (b, stage) = (self.b, &self.stages[position]);
        let run = |block| {
            stage::lower(self.parameters, stage, &self.handovers[position], block, true);
            b.push(Stmt::Barrier);
        };
        match stage.blocks() {
            1 => b.block(|| run(b.bind("block", U32, 0))),
            _ => b.count("block", U32, [0.into(), self.blocks(position).into(), 1.into()], false, run),
        }
    }

    fn replicated(&mut self) {
        let (needed, stages) = (needed_stages(self.parameters.plan), self.stages);
        let private: BTreeSet<_> =
            needed.iter().flat_map(|&position| written(stages[position].stage)).collect();
        private.into_iter().for_each(|buffer| self.parameters.make_shared(buffer));
        let prologue = self.b.nested(|| needed.iter().for_each(|&position| self.run_alone(position)));
        let mut waiting =
            stages.iter().enumerate().filter(|(own, stage)| !needed.contains(own) && stage.wait.is_some());
        if waiting.all(|(_, stage)| stage.product.is_some() && matches!(stage.wait, Some(Wait::AfterLoads))) {
            self.parameters.prologue.replace(prologue);
        } else {
            self.b.push(Stmt::Block(prologue));
        }
        self.number_all(
            stages
                .iter()
                .enumerate()
                .map(|(own, stage)| if needed.contains(&own) { 0 } else { stage.blocks() }),
        );
        let work = self.b.bind("work", U32, BlockIndex);
        for position in (0..stages.len()).filter(|position| !needed.contains(position)) {
            self.run_piece(work, position..position + 1, false);
        }
    }

    fn persistent(&mut self, leading: usize) {
        let (b, parameters, stages) = (self.b, self.parameters, self.stages);
        let status = [parameters.status("tickets", 1), parameters.status("stayers", 1)];
        self.number_pieces(stages.len());
        self.set_semaphores();
        let pieces: usize = stages.iter().map(|stage| stage.blocks()).sum();
        let (later, pieces) = (self.starts[leading], parameters.number("pieces", U32, pieces as i64));
        let persistent = b.construct("persistent", Type::PersistentBlocks, &status);

        for handover in &mut self.handovers[..leading] {
            handover.after_sweeps = vec![call!(CheckOut, persistent)];
        }
        let work = b.mutable("work", U32, BlockIndex);
        self.run_piece(work, 0..leading, false);
        b.when([work.at_least(later), first_thread()], || b.run(call!(CheckOut, persistent)));
        let next = call!(Broadcast, call!(TicketNumber, parameters.cells().ticket), call!(Piece, persistent));
        let condition = Some(work.set(later + next).below(pieces));
        b.repeat(Loop { condition, rolled: true, ..Loop::default() }, || {
            if !self.early_waits.is_empty() {
                b.when([first_thread()], || self.wait_early(work));
            }
            b.push(Stmt::Barrier);
            self.run_piece(work, leading..stages.len(), true);
            b.when([first_thread()], || b.run(call!(NextPiece, persistent)));
        });
    }

    fn tickets(&mut self) {
        let (b, stages) = (self.b, self.stages.len());
        self.number_pieces(stages);
        let tickets = self.parameters.status("tickets", 1);
        self.set_semaphores();
        let ticket = b.construct("ticket", Type::Ticket, &[]);
        self.share_ticket(ticket, call!(TakeTicket, tickets, GridSize));
        self.run_piece(b.bind("work", U32, call!(TicketNumber, ticket)), 0..stages, true);
    }

    fn ticket_loop(&mut self) {
        let (b, parameters) = (self.b, self.parameters);
        let (tickets, blocks) = (parameters.status("tickets", 1), self.blocks(0));
        let ticket = b.variable("ticket", Type::Ticket, &[], Space::Mutable);
        b.repeat(Loop { start: Some((ticket, Expr::zero(Type::Ticket))), ..Loop::default() }, || {
            // Each block draws one ticket too many, which tells it to stop.
            self.share_ticket(ticket, call!(TakeTicket, tickets, blocks + GridSize));
            let block = b.bind("block", U32, call!(TicketNumber, ticket));
            b.when([block.at_least(blocks)], || b.push(Stmt::Break));
            stage::lower(parameters, &self.stages[0], &self.handovers[0], block, true);
        });
    }

    /// Gives every thread the `ticket` that the first has `drawn`, once its stage may begin.
    fn share_ticket(&mut self, ticket: Var, drawn: Expr) {
        let b = self.b;
        b.when([first_thread()], || {
            b.run(ticket.set(drawn));
            if !self.early_waits.is_empty() {
                self.wait_early(b.bind("work", U32, call!(TicketNumber, ticket)));
            }
        });
        b.run(ticket.set(call!(Broadcast, self.parameters.cells().ticket, ticket)));
        self.handovers.iter_mut().for_each(|handover| handover.ticket = Some(ticket));
    }

    fn blocks(&self, position: usize) -> Var {
        self.parameters.number(("blocks_s", position), U32, self.stages[position].blocks() as i64)
    }

    fn number_pieces(&mut self, stages: usize) {
        self.number_all(self.stages[..stages].iter().map(StageSchedule::blocks));
    }

    /// Numbers the pieces of the first stages, which have these `counts` of them.
    fn number_all(&mut self, counts: impl Iterator<Item = usize>) {
        let mut total = 0;
        for (position, count) in counts.enumerate() {
            let start = (total > 0).then(|| self.parameters.number(("start_s", position), U32, total as i64));
            self.starts.push(start.unwrap_or(Var::ZERO));
            total += count;
        }
    }

    /// The conditions under which `work` is a piece of the stage at `position`.
    fn within(&self, work: Var, position: usize) -> impl Iterator<Item = Expr> {
        let after = (self.starts[position] != Var::ZERO).then(|| work.at_least(self.starts[position]));
        after.into_iter().chain(self.starts.get(position + 1).map(|&end| work.below(end)))
    }

    /// Runs piece `work`, if it belongs to one of the stages at `positions`.
    fn run_piece(&self, work: Var, positions: Range<usize>, in_order: bool) {
        for position in positions {
            let (b, stage) = (self.b, &self.stages[position]);
            let run = || {
                let has_pieces = stage.tile.schedule.parts > 1 || !stage.stage.rows.is_empty();
                let block =
                    if has_pieces { b.bind("block", U32, work - self.starts[position]) } else { Var::ZERO };
                stage::lower(self.parameters, stage, &self.handovers[position], block, in_order);
            };
            if self.stages.len() > 1 && self.starts.len() == 1 {
                b.block(run)
            } else {
                b.when(self.within(work, position), run)
            }
        }
    }

    fn wait_early(&self, work: Var) {
        for (position, waits) in &self.early_waits {
            self.b.when(self.within(work, *position), || self.b.run_all(waits));
        }
    }

    /// Has each stage signal those that need it, and wait for those that it needs.
    fn set_semaphores(&mut self) {
        let (parameters, stages) = (self.parameters, self.stages);
        let waiting =
            || stages.iter().enumerate().filter_map(|(position, stage)| Some((position, stage, stage.wait?)));
        let mut waiters: BTreeMap<usize, usize> = BTreeMap::new();
        for (_, stage, _) in waiting() {
            for &need in &stage.stage.needs {
                *waiters.entry(need).or_default() += stage.blocks();
            }
        }
        // Each semaphore has a sector to itself.
        let (apart, mut waits) = (parameters.schedule.sector_bytes / U32.size(), BTreeMap::new());
        for (number, (&need, &blocks)) in waiters.iter().enumerate() {
            let semaphore = parameters.counters("semaphores", U32, apart * waiters.len()) + apart * number;
            let signals = stages[need].signals();
            let [signals, uses] = [("signals_s", signals), ("uses_s", signals + blocks)]
                .map(|(name, count)| parameters.number((name, need), U32, count as i64));
            self.handovers[need].signal = Some(call!(Signal, semaphore.clone()));
            waits.insert(need, call!(Await, semaphore, signals, uses));
        }
        for (position, stage, wait) in waiting() {
            let own = stage.stage.needs.iter().map(|need| waits[need].clone()).collect();
            match wait {
                Wait::AtStart => self.early_waits.push((position, own)),
                Wait::AfterLoads => self.handovers[position].after_loads = own,
                Wait::AfterSweeps => self.handovers[position].after_sweeps = own,
            }
        }
    }
}
