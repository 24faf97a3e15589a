//! Finds a thread's place: its team, its block's part of a row, its rows, and its first item of a tile.

use gpu_fuse_core::DType::{Bool, I32};

use super::address::Context;
use super::packs;
use super::point::{Axis, Point, Registers};
use super::sortings::SELECTED_BINS;
use crate::ir::{Expr, Intrinsic, Type, Var, call, lesser, select};
use crate::schedule::{BlockOrder, WARP, run_dimension};
use crate::{Cover, Patch, RowOrder, Schedule, Split, Stores, Walk};

/// A thread's place in its block, and the block's in the stage. What does not exist is [`Var::ZERO`].
pub struct Block {
    pub team: Var,
    pub cluster: Var,
    /// The thread's number within its team, and the team's within the block.
    pub rank: Var,
    pub team_index: Expr,
    pub row_block: Var,
    pub part: Var,
    /// The items of the block's part.
    pub begin: Var,
    pub end: Var,
}

impl Block {
    /// A block whose threads are in teams, and which has no part yet.
    pub fn form_teams(cx: &Context<'_>) -> Block {
        let (b, chosen, schedule) = (cx.b, cx.chosen, cx.schedule);
        let [mut team, mut cluster, row_block, part, begin, end] = [Var::ZERO; 6];
        let mut rank = Intrinsic::ThreadIndex.into();
        if !chosen.bundles.is_empty() || schedule.teams() > 1 {
            let (size, spacing, bytes) = (schedule.team_size, schedule.spacing, chosen.exchange_bytes);
            let exchange = cx.shared("team", Type::Exchange(bytes), &[]);
            team = b.construct("team", Type::Team { size, spacing, bytes }, &[exchange]);
            rank = call!(Intrinsic::Rank, team);
        }
        let rank = b.bind("rank", I32, rank);
        if schedule.split == Split::Cluster {
            let selects = chosen.workspace_words > 0;
            let words = schedule.parts
                * chosen
                    .bundles
                    .iter()
                    .map(|bundle| bundle.state().words)
                    .chain(selects.then_some(SELECTED_BINS))
                    .max()
                    .unwrap_or(1);
            let exchange = cx.shared("cluster", Type::ClusterExchange(words), &[]);
            cluster = b.construct("cluster", Type::Cluster { blocks: schedule.parts, words }, &[exchange]);
        }
        let team_index = if schedule.teams() > 1 { call!(Intrinsic::TeamIndex, team) } else { 0.into() };
        Block { team, cluster, rank, team_index, row_block, part, begin, end }
    }

    /// Finds the rows and the items of the stage's piece number `block`.
    pub fn find_part(&mut self, cx: &Context<'_>, block: Var) {
        let schedule = cx.schedule;
        let (parts, len) = (schedule.parts, schedule.padded_len(cx.stage));
        let len: Expr = if cx.chosen.literal_len { len.into() } else { cx.number("len", len).into() };
        let divide = |name: &'static str, divisor, [slow, fast]: [&'static str; 2]| {
            let (quotient, remainder) = cx.divide(block, (name.into(), divisor), slow);
            [quotient, cx.bind(fast, remainder)]
        };
        match (cx.stage.rows.is_empty(), parts, cx.chosen.block_order) {
            (true, 1, _) => {}
            (true, ..) => self.part = cx.bind("part", block),
            (false, 1, _) => self.row_block = cx.bind("row_block", block),
            _ if schedule.split == Split::Cluster => {
                (self.row_block, self.part) =
                    (cx.bind("row_block", block / parts), cx.bind("part", block % parts));
            }
            (.., BlockOrder::AcrossRows) => {
                [self.part, self.row_block] = divide("row_blocks", schedule.row_blocks, ["part", "row_block"])
            }
            (.., BlockOrder::AlongRows) => {
                [self.row_block, self.part] = divide("parts", parts, ["row_block", "part"])
            }
        }
        let (part, mut end) = (self.part, len);
        if parts > 1 && schedule.walk == Walk::Interleaved {
            self.begin = cx.bind("begin", part * schedule.tile());
        } else if parts > 1 && schedule.walk == Walk::WithTail && !schedule.loops() {
            let (whole, round) = (whole_parts(cx), schedule.round());
            self.begin = cx.bind("begin", part * round + lesser(part, whole) * (schedule.span - round));
        } else if parts > 1 {
            let span: Expr = if schedule.span == schedule.tile()
                && (schedule.sure_vectors == schedule.unroll || schedule.split != Split::Cluster)
            {
                schedule.span.into()
            } else {
                cx.number("span", schedule.span).into()
            };
            self.begin = cx.bind("begin", part * span.clone());
            end = lesser(end, self.begin + span);
        }
        self.end = cx.bind(if schedule.cover == Cover::Flat { "end" } else { "padded_end" }, end);
    }
}

/// How many parts precede a scan's tail.
pub fn whole_parts(cx: &Context<'_>) -> Var {
    cx.number("whole_parts", cx.stage.row_len() / cx.schedule.span)
}

/// Places the thread in the tile at `start`. With padding, items count from the start of their run.
pub fn in_tile(at: Point<'_>, start: Var, build: impl FnOnce(Point<'_>)) {
    let (cx, &Schedule { team_size, unroll, vector, .. }, stage) = (at.cx, at.schedule(), at.cx.stage);
    let rank = if team_size > 1 { at.block.rank } else { Var::ZERO };
    if at.schedule().stores == Stores::Partitioned {
        let first = start + rank / WARP * (WARP * unroll) + rank % WARP;
        return build(Point { first: cx.bind("first", first), ..at });
    }
    let Cover::Padded { run: padded, runs: together, patch } = at.schedule().cover else {
        return build(Point { first: cx.bind("first", start + rank * vector), ..at });
    };
    let (run_len, down) = (cx.number("run_len", at.schedule().run_len(stage)), run_dimension(stage));
    let (run, within) = cx.divide(start, ("padded_runs".into(), padded * together), "run");
    let (runs, mut taken) = (at.schedule().patched_runs(stage), Var::ZERO);
    let (slower, first) = match patch {
        _ if together == 1 => (cx.coordinates(run, stage.rows.len()..down + 1), within + rank * vector),
        // A thread that would pass its plane's last run starts higher up instead, and skips the runs that are `taken`.
        Patch::Down => {
            let (mut slower, mut patch, along) = (Vec::new(), run.into(), team_size * unroll / together);
            if down > stage.rows.len() {
                let plane;
                (plane, patch) = cx.divide(run, ("patches".into(), runs.div_ceil(together)), "plane");
                slower = cx.coordinates(plane, stage.rows.len()..down);
            }
            let runs = cx.number("runs", runs);
            let wanted = cx.bind("wanted_run", patch * together + rank / along * unroll);
            let own = cx.bind(("i", down), lesser(wanted, runs - unroll));
            taken = cx.bind("taken", wanted - own);
            ([slower, vec![own]].concat(), within / together + rank % along * vector)
        }
        _ => {
            let (runs, width) = (cx.number("runs", runs), team_size / together);
            let (below, along) = if patch == Patch::Along {
                (rank / width, rank % width)
            } else {
                (rank % together, rank / together)
            };
            let wanted = cx.bind("wanted_run", run * together + below);
            let slower =
                cx.coordinates(cx.bind("own_run", lesser(wanted, runs - 1)), stage.rows.len()..down + 1);
            (slower, select(wanted.below(runs), within / together + along * vector, run_len))
        }
    };
    let (first, end) = (cx.bind("first", first), cx.bind("end", run_len));
    build(Point { first, end, taken, slower: &slower, ..at });
}

/// The rank whose items a thread takes, so that each warp's stores start a sector, and its first item.
pub fn rotate(at: Point<'_>) -> (Var, Var) {
    let (cx, begin) = (at.cx, at.block.begin);
    let stores = cx.stage.steps.iter().filter(|step| step.per_item && step.action.is_effect());
    let access =
        stores.filter_map(|step| step.action.access()).next().expect("only a stage that stores rotates");
    let per_sector =
        cx.parameters.schedule.sector_bytes / cx.parameters.plan.buffers[access.buffer].dtype.size();
    let rotated = cx.b.declare("rotated_rank", I32, &[]);
    cx.b.block(|| {
        let position =
            Point { last: cx.bind("item", begin), ..at }.position(Some(access.buffer), &access.position, 0);
        let into_sector = (position & (per_sector - 1)).cast(I32);
        cx.b.run(rotated.set((at.block.rank - into_sector) & (cx.schedule.team_size - 1)));
    });
    (rotated, cx.bind("first", begin + rotated))
}

/// The rows that a team moves on by in so many `turns`.
pub fn turn_step(at: Point<'_>, turns: usize) -> Expr {
    match at.schedule().interleaves {
        true => group_count(at) * turns,
        false if at.cx.chosen.has_groups() => turns.into(),
        false => (turns * at.schedule().block_rows()).into(),
    }
}

/// How many groups the stage's rows make.
pub fn group_count(at: Point<'_>) -> Var {
    at.cx.number("groups", at.cx.stage.row_count().div_ceil(at.cx.stage.group))
}

/// Places the thread in its rows. The last row stands in for any past it, which are not `live`.
pub fn in_rows(at: Point<'_>, base_end: Var, build: impl FnOnce(Point<'_>)) {
    let (cx, schedule, team) = (at.cx, at.schedule(), || at.block.team_index.clone());
    if cx.stage.rows.is_empty() {
        let live = (schedule.teams() > 1).then(|| cx.b.bind("live", Bool, team().equals(0)).into());
        return build(Point { live, ..at });
    }
    let (count, rows) = (cx.number("rows", cx.stage.row_count()), declare_rows(at));
    let live = at.registers("live", Bool, &[Axis::Row]);
    let at = Point { rows: &rows, live: Some(live), ..at };
    at.scope(Axis::Row, |at| {
        let base = at.first_row();
        let (wanted, together) = match schedule.row_order {
            _ if cx.chosen.has_groups() => (base, 1),
            RowOrder::Adjacent => (base + team() * schedule.rows, schedule.rows),
            RowOrder::Strided => (base + at.counter(Axis::Row) * schedule.teams() + team(), 1),
        };
        let wanted = cx.bind("wanted", wanted);
        if at.base.is_some() && schedule.prefetch > 0 {
            let ahead = wanted + turn_step(at, schedule.prefetch);
            cx.b.when([ahead.clone().below(lesser(count, base_end))], || {
                set_row(at, ahead);
                packs::prefetch(at);
            });
        }
        // A lone team's group ends with the rows. A test would have the compiler make two copies of the work.
        let is_sure = cx.chosen.has_groups() && schedule.teams() == 1;
        cx.b.run(live.at(at).set(if is_sure { true.into() } else { wanted.below(count) }));
        set_row(at, lesser(wanted, count - together));
        if schedule.row_order == RowOrder::Adjacent {
            // The rows differ in nothing else, so the compiler can share what does not depend on this.
            cx.b.run(rows[rows.len() - 1].at(at).increase(at.counter(Axis::Row)));
        }
    });
    build(at);
}

pub fn declare_rows(at: Point<'_>) -> Vec<Registers> {
    (0..at.cx.stage.rows.len())
        .map(|dimension| at.registers(("i", dimension), at.cx.int, &[Axis::Row]))
        .collect()
}

/// Gives the current row the coordinates of row number `flat`.
pub fn set_row(at: Point<'_>, flat: Expr) {
    let coordinates = at.cx.unravel(at.cx.bind("row", flat), 0..at.rows.len());
    at.rows.iter().zip(coordinates).for_each(|(own, value)| at.cx.b.run(own.at(at).set(value)));
}
