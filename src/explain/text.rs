//! An explanation as text, in the words of the user's program.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

use gpu_fuse_core::error::counted;
use gpu_fuse_core::plan::{Action, BufferId, Role, Sorting, Stage, Step};

use super::{Cost, Explanation, Home, RowOrder, Schedule, Scope, schedules};

/// A number of bytes, which prints with three digits and a decimal unit: `1.07 GB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bytes(pub u64);

impl Display for Bytes {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        // Rounding comes first, since it may carry into the next unit.
        let step = 10u128.pow(self.0.max(1).ilog10().saturating_sub(2));
        let rounded = (u128::from(self.0) + step / 2) / step * step;
        let digits = rounded.max(1).ilog10() as usize;
        let unit = ["B", "kB", "MB", "GB", "TB", "PB", "EB"][digits / 3];
        let decimals = if digits < 3 { 0 } else { 2 - digits % 3 };
        f.pad(&format!("{:.decimals$} {unit}", rounded as f64 / 1000f64.powi(digits as i32 / 3)))
    }
}

impl Display for Explanation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.compiled.kernels.is_empty() {
            writeln!(f, "no kernel: there is nothing to write")?;
        }
        for kernel in &self.compiled.kernels {
            let blocks = counted(kernel.grid as usize, "block");
            writeln!(f, "kernel {} for {}: {blocks} of {} threads", kernel.name, self.arch, kernel.block)?;
        }
        for (schedule, stage) in schedules(&self.compiled).zip(&self.compiled.plan.stages) {
            let loops = self
                .compiled
                .plan
                .loops
                .iter()
                .zip(self.compiled.kernels.iter().flat_map(|kernel| &kernel.loops));
            loops
                .filter(|(own, _)| own.stages.start == schedule.stage)
                .try_for_each(|(own, home)| self.write_loop(f, own, home))?;
            write_heading(f, stage, schedule, piece_name(&self.compiled.plan.stages, schedule.stage))?;
            self.write_sweeps(f, stage)?;
        }
        self.write_inputs(f)?;
        let bound = if self.needed.at_most { "at most " } else { "" };
        let (read, written) = (Bytes(self.needed.read), Bytes(self.needed.written));
        write!(f, "\nneeded:  {bound}{read} read and {written} written, by the inputs and outputs alone")?;
        write!(f, "\nfused:   {} ({} bytes)", self.cost, self.cost.traffic.total())?;
        if let Some(unfused) = self.unfused {
            let times = unfused.traffic.total().max(1) as f64 / self.cost.traffic.total().max(1) as f64;
            write!(f, "\nunfused: {unfused} ({times:.1} times as much)")?;
        }
        if !self.compiled.kernels.is_empty() {
            let (expected, least) = (self.expected_us, self.least_us);
            write!(
                f,
                "\ntime:    roughly {expected:.0} µs on an H100, where the needed bytes take {least:.0} µs"
            )?;
        }
        if !self.compiled.plan.loops.is_empty() {
            write!(f, "\nloops:   these figures count one pass of each")?;
        }
        self.slowdowns.iter().try_for_each(|slowdown| write!(f, "\nslower:  {slowdown}"))
    }
}

impl Display for Cost {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (launches, scratch) = (counted(self.launches, "launch"), Bytes(self.scratch_bytes as u64));
        let (read, written) = (Bytes(self.traffic.read), Bytes(self.traffic.written));
        let bound = if self.traffic.at_most { "at most " } else { "" };
        write!(f, "{launches}, {scratch} of scratch, {bound}{read} read and {written} written")
    }
}

/// What to call a stage that the planner has cut from the same work as its neighbours.
fn piece_name(stages: &[Stage], number: usize) -> &'static str {
    /// An interior has at least this many times the points of a border.
    const INTERIOR: usize = 8;
    let work = |stage: &Stage| {
        let effects = stage.steps.iter().filter(|step| step.action.is_effect());
        effects
            .flat_map(|step| step.action.buffers().iter().map(|&buffer| (buffer, step.origin)))
            .collect::<BTreeSet<_>>()
    };
    let (points, own) = (|stage: &Stage| stage.row_count() * stage.row_len(), work(&stages[number]));
    let is_sibling =
        |stage: &&Stage| !own.is_empty() && stage.needs == stages[number].needs && work(stage) == own;
    let siblings = stages[..number]
        .iter()
        .rev()
        .take_while(is_sibling)
        .chain(stages[number + 1..].iter().take_while(is_sibling));
    let (sizes, own) = (siblings.map(points).collect::<Vec<_>>(), points(&stages[number]));
    if sizes.iter().any(|&other| other / INTERIOR >= own) {
        " (a border)"
    } else if sizes.iter().any(|&other| own / INTERIOR >= other) {
        " (the interior)"
    } else {
        ""
    }
}

fn write_heading(f: &mut Formatter<'_>, stage: &Stage, schedule: &Schedule, piece: &str) -> fmt::Result {
    let (rows, items) = (counted(stage.row_count(), "row"), counted(stage.row_len(), "item"));
    write!(f, "\nstage {}: {rows} of {items}{piece}", schedule.stage + 1)?;
    if !stage.needs.is_empty() {
        let needs: Vec<_> = stage.needs.iter().map(|needed| (needed + 1).to_string()).collect();
        write!(f, ", after stage {}", needs.join(" and "))?;
    }
    if let Some(tiling) = schedule.tiling {
        return super::products::write_tiling(f, stage, tiling);
    }
    let (threads, blocks) = (counted(schedule.team_size, "thread"), counted(schedule.parts, "block"));
    let team = match schedule.scope() {
        Scope::Thread => "one thread".to_owned(),
        Scope::Warp => format!("{threads} of a warp"),
        Scope::Block => format!("{threads} of a block"),
        Scope::Cluster => format!("a cluster of {blocks}"),
        Scope::Grid => format!("{blocks} of the grid"),
    };
    let across = if schedule.row_order == RowOrder::Adjacent { schedule.rows } else { 1 };
    write!(f, "\n  team: {team} to a row; vector width {}", schedule.vector.max(across))?;
    write!(f, "; {} a thread at a time", counted(schedule.items(), "item"))?;
    writeln!(
        f,
        "{}",
        if schedule.home == Home::Row && stage.sweeps() > 1 { "; the row stays on chip" } else { "" }
    )
}

impl Explanation {
    fn write_sweeps(&self, f: &mut Formatter<'_>, stage: &Stage) -> fmt::Result {
        for steps in stage.steps.raw.chunk_by(|a, b| (a.sweep, a.per_item) == (b.sweep, b.per_item)) {
            let mut lines: Vec<String> = Vec::new();
            for line in steps.iter().filter_map(|step| self.describe(step)) {
                if !lines.contains(&line) {
                    lines.push(line);
                }
            }
            match steps[0].per_item {
                _ if lines.is_empty() => continue,
                true => writeln!(f, "  sweep {}", steps[0].sweep + 1)?,
                false => writeln!(f, "  once a row")?,
            }
            lines.iter().try_for_each(|line| writeln!(f, "    {line}"))?;
        }
        Ok(())
    }

    /// A line for a step that touches memory or joins threads. Plain arithmetic shows in the expressions.
    fn describe(&self, step: &Step) -> Option<String> {
        let origin = || self.program.graph().describe(step.origin);
        let (verb, object) = match &step.action {
            Action::Load(access) => ("read", self.buffer_name(access.buffer)),
            Action::Product { .. } => ("multiply", origin()),
            Action::Fold(..) => ("reduce", origin()),
            Action::Loop { .. } => ("reduce", format!("{}, for each item", origin())),
            Action::Across { buffers, .. } => (
                "reduce",
                format!(
                    "{}, down each group of rows, into {}",
                    origin(),
                    self.buffer_name(*buffers.first()?)
                ),
            ),
            Action::Sorting(Sorting::Sort, _) => ("sort", origin()),
            Action::Sorting(Sorting::Least | Sorting::Select, _) => ("select", origin()),
            Action::Sorting(Sorting::Partition, _) => ("sort", format!("{}, by one digit", origin())),
            Action::Scan { .. } => ("scan", origin()),
            Action::Store { access, .. } => {
                // A derivative's steps come from the expressions that it differentiates, whose values they are not.
                let graph = self.program.graph();
                let derivative = (self.compiled.plan.outputs.iter().zip(graph.outputs()))
                    .find(|&(output, &node)| output.buffer == access.buffer && graph.is_derivative(node));
                let value = derivative.map_or_else(origin, |(_, &node)| graph.describe(node));
                ("write", format!("{}: {value}", self.buffer_name(access.buffer)))
            }
            Action::Add { op, access, .. } => (
                if *op == gpu_fuse_core::Op::Add { "add to" } else { "max in" },
                format!("{}: {}", self.buffer_name(access.buffer), origin()),
            ),
            _ => return None,
        };
        Some(format!("{verb:6} {object}"))
    }

    fn buffer_name(&self, buffer: BufferId) -> String {
        let plan = &self.compiled.plan;
        let output = plan.outputs.iter().position(|output| output.buffer == buffer);
        let length = plan.outputs.iter().position(|output| output.length == Some(buffer));
        match (plan.buffers[buffer].role, output, length) {
            (Role::Input(input), ..) => self.program.inputs()[input].clone(),
            (_, Some(output), _) => format!("output {output}"),
            (_, _, Some(output)) => format!("the length of output {output}"),
            _ => {
                let earlier = plan.buffers[..buffer].iter().filter(|other| other.role == Role::Temporary);
                format!("scratch {}", earlier.count())
            }
        }
    }

    fn write_inputs(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if !self.inputs.is_empty() {
            writeln!(f)?;
        }
        for input in &self.inputs {
            let (passes, read) = (counted(input.passes, "pass"), Bytes(input.bytes_read));
            writeln!(f, "{}: {}{:?}, {passes}, {read} read", input.name, input.spec.dtype, input.spec.shape)?;
            input.reasons.iter().try_for_each(|reason| writeln!(f, "  {reason}"))?;
        }
        Ok(())
    }
}
