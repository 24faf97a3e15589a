//! A kernel with loops. All its blocks are resident together, and go through its stages in step.
//!
//! Stages that need nothing of each other make a round. Blocks take a round's pieces in turn, lowest first, so a piece
//! that waits for earlier ones cannot deadlock. A barrier over the grid ends each round. Which block takes a piece
//! changes no bit, so any number of blocks will do.

use gpu_fuse_core::DType::{Bool, I32, I64, U32};
use gpu_fuse_core::plan::{Action, BufferId, Loop, Region, Variable};

use super::parameters::Parameters;
use super::stage::{self, Handover};
use crate::ir::Collective::*;
use crate::ir::Intrinsic::*;
use crate::ir::{self, Builder, Expr, Stmt, Type, Var, call};
use crate::schedule::{Round, rounds};

/// The counters of a `fuse::GridBarrier`.
const BARRIER_COUNTERS: usize = 4;

#[derive(Clone, Copy)]
pub struct Grid<'a> {
    pub b: &'a Builder,
    pub parameters: &'a Parameters<'a>,
    pub barrier: Var,
}

pub fn lower<'a>(parameters: &'a Parameters<'a>) {
    let (b, plan) = (parameters.b, parameters.plan);
    let barrier =
        b.construct("grid", Type::GridBarrier, &[parameters.counters("barrier", U32, BARRIER_COUNTERS)]);
    for variable in
        plan.loops.iter().flat_map(|own| &own.variables).filter(|own| !plan.on_chip.contains(&own.current))
    {
        [variable.current, variable.next].into_iter().for_each(|buffer| parameters.make_movable(buffer));
    }
    Grid { b, parameters, barrier }.regions(&plan.regions(), false);
    b.run(call!(FinishGrid, barrier));
}

impl<'a> Grid<'a> {
    /// Runs `regions`, and then a barrier if `more` follows.
    fn regions(self, regions: &[Region<'_>], more: bool) {
        let rounds = rounds(self.parameters.plan, regions);
        for (position, round) in rounds.iter().enumerate() {
            let more = more || position + 1 < rounds.len();
            match *round {
                Round::Stages(ref stages) => self.round(stages, more),
                Round::Loop(own, body) => {
                    match self.parameters.schedule.loops.iter().find(|resident| resident.own == own) {
                        Some(resident) => self.b.block(|| super::resident::lower(self, resident, body)),
                        None => self.b.block(|| self.repeat(own, body)),
                    }
                    // Besides the results, this guards what was read last from a loop round this one.
                    self.b.run(call!(GridWait, self.barrier));
                }
            }
        }
    }

    fn round(self, stages: &[usize], more: bool) {
        let Grid { b, parameters, barrier } = self;
        let chosen = |number: usize| parameters.schedule.stage(number);
        let mut total = 0;
        let mut end = |&number: &usize| {
            total += chosen(number).blocks();
            parameters.number(("end_s", number), U32, total as i64)
        };
        let ends: Vec<_> = stages.iter().map(&mut end).collect();
        b.count(
            "work",
            U32,
            [BlockIndex.into(), ends[ends.len() - 1].into(), GridSize.into()],
            true,
            |work| {
                // Status words start from zero each time, so one stamp serves.
                let ticket = b.bind("ticket", Type::Ticket, call!(FirstTicket, work));
                let handover = Handover { ticket: Some(ticket), ..Handover::default() };
                for (position, &number) in stages.iter().enumerate() {
                    let start = position.checked_sub(1).map(|before| ends[before]);
                    b.when(
                        start
                            .map(|start| work.at_least(start))
                            .into_iter()
                            .chain([work.below(ends[position])]),
                        || {
                            let block = b.bind("block", U32, work - start.unwrap_or(Var::ZERO));
                            stage::lower(parameters, chosen(number), &handover, block, true);
                        },
                    );
                }
                // The next piece uses the same shared memory.
                b.push(Stmt::Barrier);
            },
        );
        let stamped = parameters.take_stamped();
        if !stamped.is_empty() {
            b.run(call!(GridWait, barrier));
        }
        for (position, (words, len)) in stamped.into_iter().enumerate() {
            let name = ir::Name { stage: Some(stages[0]), ..("stamped", position).into() };
            b.run(call!(ClearWords, barrier, words, parameters.number(name, I64, len as i64)));
        }
        if more {
            b.run(call!(GridWait, barrier));
        }
    }

    /// The one element of a buffer in global memory.
    pub fn scalar(self, buffer: BufferId) -> Expr {
        Expr::Load(self.parameters.buffer(buffer), Box::new(0.into()))
    }

    /// Declares the number of passes of `own`. `scalar` reads it, if it is in a buffer.
    pub fn passes(self, own: &Loop, scalar: impl FnOnce(BufferId) -> Expr) -> Var {
        let passes = match own.passes {
            Action::Constant(constant) => Expr::Constant(constant),
            Action::Uniform(uniform) => self.parameters.uniform(uniform).into(),
            ref load => scalar(load.buffers()[0]),
        };
        self.b.bind("passes", I64, passes)
    }

    /// Runs `pass` so many times, or until the flag that it is given is false. That flag starts as `first`.
    /// A loop that `is_tight` waits for nothing, so it is unrolled and counts in 32 bits.
    pub fn each_pass(self, passes: Var, first: Expr, is_tight: bool, pass: impl FnOnce(Var)) {
        let (b, running) = (self.b, self.b.mutable("running", Bool, first));
        let count_down = |dtype, start: Expr, step: i64, rolled| {
            let left = b.variable("passes_left", dtype, &[], ir::Space::Mutable);
            let (condition, step) = (Some(left.at_least(1).and(running)), Some(left.increase(-step)));
            (left, ir::Loop { start: Some((left, start)), condition, step, rolled })
        };
        let at_once = if is_tight { i64::from(i32::MAX) } else { 1 };
        let (left, head) = count_down(I64, passes.into(), at_once, true);
        b.repeat(head, || match is_tight {
            true => b
                .repeat(count_down(I32, call!(LesserAs, I64, left, at_once).cast(I32), 1, false).1, || {
                    pass(running)
                }),
            false => pass(running),
        });
    }

    /// Exchanges the addresses of a variable's buffers.
    pub fn exchange(self, Variable { current, next }: Variable) {
        let [current, next] = [current, next].map(|buffer| self.parameters.buffer(buffer));
        self.b.run(call!(Swap, current, next));
    }

    fn repeat(self, own: &Loop, body: &[Region<'_>]) {
        let Grid { b, parameters, barrier } = self;
        self.each_pass(self.passes(own, |buffer| self.scalar(buffer)), true.into(), false, |running| {
            self.regions(body, true);
            own.variables.iter().for_each(|&variable| self.exchange(variable));
            if let Some(mask) = own.running.map(|position| own.variables[position].current) {
                b.run(running.set(match parameters.plan.buffers[mask].len {
                    1 => self.scalar(mask),
                    len => call!(
                        GridAnyOf,
                        barrier,
                        parameters.buffer(mask),
                        parameters.number(("len_b", mask), I64, len as i64)
                    ),
                }));
            }
        });
    }
}
