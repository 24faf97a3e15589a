//! Runs a loop over independent entries a strip of them at a time, so that each strip stays in cache through all passes.
//!
//! A strip has a plan of its own: the loop's stages, cut short along their first dimension. What they write is the
//! thread's own memory, and each of their other loads has a buffer to itself, which moves from strip to strip.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use gpu_fuse_core::plan::{Action, Buffer, BufferId, Form, Loop, Stage, Variable};
use gpu_fuse_core::{Plan, Result};
use num_integer::gcd;
use pulp::Arch;

use crate::block::HostBlock;
use crate::team::{Interrupted, WORK_PER_THREAD};
use crate::{Executable, Run, interrupt, pool};

/// The points of a strip's largest stage, unless one entry has more. A few such arrays fit the first-level cache.
const STRIP_POINTS: usize = 2048;
/// An entry with more points than this does not stay in cache, and gains more by sharing each stage among threads.
const MOST_ENTRY_POINTS: usize = 1 << 18;

#[derive(Debug)]
pub struct Strips {
    entries: usize,
    /// All strips but perhaps the last are like the first of these.
    kinds: Vec<Strip>,
    /// Each variable, with its bytes for each entry. A scalar has none, and its own size instead.
    variables: Vec<(Variable, usize, usize)>,
    /// Roughly, the instructions × lanes of a pass over all entries.
    work: usize,
}

#[derive(Debug)]
struct Strip {
    entries: usize,
    executable: Executable,
    /// The buffers that the loop writes, at the strip's size.
    private: Vec<(BufferId, Buffer)>,
    /// For each buffer after the plan's, the one that it is a view of, and the bytes from one entry's view to the next.
    views: Vec<(BufferId, isize)>,
}

fn outer_extent(stage: &Stage) -> Option<usize> {
    stage.rows.iter().chain(&stage.axis).next().copied()
}

impl Strips {
    /// `None` if the loop is better run a stage at a time.
    pub fn new(plan: &Plan, own: &Loop, arch: Arch) -> Option<Strips> {
        let stages = &plan.stages[own.stages.clone()];
        let entries = stages.iter().filter_map(outer_extent).fold(own.entries, gcd);
        let points = |stage: &Stage| stage.row_count() * stage.row_len();
        let entry_points = stages.iter().map(points).max()? / entries;
        let mut actions = stages.iter().flat_map(|stage| &stage.steps).map(|step| &step.action);
        // Neither an index along the first dimension nor a list of arrays can be moved from strip to strip.
        let is_fixed = actions.any(|action| match action {
            Action::Index(position) => position.strides.first().is_some_and(|&stride| stride != 0),
            _ => action.buffers().iter().any(|buffer| plan.lists.contains(buffer)),
        });
        if own.form != Form::Batched
            || entries == 1
            || !(1..=MOST_ENTRY_POINTS).contains(&entry_points)
            || is_fixed
        {
            return None;
        }
        let most = (STRIP_POINTS / entry_points).clamp(1, entries);
        let kinds = [most, entries % most]
            .into_iter()
            .filter(|&len| len > 0)
            .map(|len| Strip::new(plan, own, [len, entries], arch));
        let sized = |&variable: &Variable| match &plan.buffers[variable.current] {
            Buffer { len: 1, dtype, .. } => (variable, 0, dtype.size()),
            Buffer { len, dtype, .. } => (variable, len / entries * dtype.size(), 0),
        };
        let work = stages
            .iter()
            .map(|stage| points(stage).saturating_mul(stage.steps.len()))
            .fold(0, usize::saturating_add);
        Some(Strips {
            entries,
            kinds: kinds.collect(),
            variables: own.variables.iter().map(sized).collect(),
            work,
        })
    }

    /// Leaves each variable's last value in its `next` buffer.
    ///
    /// # Safety
    /// As for [`Run::task`].
    pub unsafe fn run(&self, run: &Run<'_>, passes: i64) -> Result<()> {
        let (count, next) = (self.entries.div_ceil(self.kinds[0].entries), AtomicUsize::new(0));
        let wanted = self.work.saturating_mul(passes.max(0) as usize) / WORK_PER_THREAD;
        let threads = if wanted > 1 {
            wanted.min(count).min(run.executable.threads.unwrap_or_else(pool::threads))
        } else {
            1
        };
        let (stop, failure, outer) = (AtomicBool::new(false), OnceLock::new(), &run.arguments());
        let poll = || _ = stop.fetch_or(interrupt::is_requested(), Relaxed);
        let member = || {
            let outer = *outer;
            let work = || {
                // The first kind is the largest.
                let mut memory = self.kinds[0]
                    .private
                    .iter()
                    .map(|(_, buffer)| HostBlock::for_buffer(buffer))
                    .collect::<Result<Vec<_>>>()?;
                while let number = next.fetch_add(1, Relaxed)
                    && number < count
                {
                    let strip = &self.kinds[if number + 1 == count { self.kinds.len() - 1 } else { 0 }];
                    let mut buffers = outer.buffers[..strip.executable.buffers - strip.views.len()].to_vec();
                    let first = number * self.kinds[0].entries;
                    buffers.extend(strip.views.iter().map(|&(id, bytes)| {
                        outer.buffers[id.index()].wrapping_offset(bytes * first as isize)
                    }));
                    strip
                        .private
                        .iter()
                        .zip(&mut memory)
                        .for_each(|((id, _), memory)| buffers[id.index()] = memory.address());
                    let mut own = Run {
                        executable: &strip.executable,
                        buffers: Cow::Owned(buffers),
                        uniforms: outer.uniforms,
                        stop: Some(&stop),
                    };
                    // SAFETY: the copies and the strip's plan keep to its own entries, which no other thread has. Of a
                    // scalar, all strips read the first value, and the first alone stores the last.
                    unsafe {
                        for &(Variable { current, .. }, each, whole) in &self.variables {
                            let from = outer.buffers[current.index()].add(first * each);
                            own.buffers[current.index()]
                                .copy_from_nonoverlapping(from, strip.entries * each + whole);
                        }
                        own.task(&strip.executable.tasks[0])?;
                        for &(Variable { current, next }, each, whole) in &self.variables {
                            let bytes = strip.entries * each + if number == 0 { whole } else { 0 };
                            outer.buffers[next.index()]
                                .add(first * each)
                                .copy_from_nonoverlapping(own.buffers[current.index()], bytes);
                        }
                    }
                    poll();
                    if stop.load(Relaxed) {
                        return Err(Interrupted.into());
                    }
                }
                Ok(())
            };
            if let Err(error) = work() {
                failure.get_or_init(|| error);
                stop.store(true, Relaxed);
            }
        };
        pool::together(threads, &member, &poll);
        failure.into_inner().map_or(Ok(()), Err)
    }
}

impl Strip {
    /// A strip of `len` out of so many `entries`.
    fn new(plan: &Plan, own: &Loop, [len, entries]: [usize; 2], arch: Arch) -> Strip {
        let shifted = |inner: &Loop| {
            let stages = inner.stages.start - own.stages.start..inner.stages.end - own.stages.start;
            Loop { stages, form: Form::Streamed, ..inner.clone() }
        };
        let loops: Vec<_> = plan.loops.iter().filter(|inner| own.holds(inner)).map(shifted).collect();
        let (mut stages, mut buffers, mut views) =
            (plan.stages[own.stages.clone()].to_vec(), plan.buffers.clone(), Vec::new());
        let effects = stages.iter().flat_map(|stage| &stage.steps).filter(|step| step.action.is_effect());
        let mut written: BTreeSet<_> = effects.flat_map(|step| step.action.buffers()).copied().collect();
        written.extend(own.variables.iter().map(|variable| variable.current));
        for stage in &mut stages {
            let Some(extent) = stage.rows.iter_mut().chain(&mut stage.axis).next() else { continue };
            let each = *extent / entries;
            *extent = each * len;
            for step in &mut stage.steps {
                if let Action::Load(access) = &mut step.action
                    && !written.contains(&access.buffer)
                {
                    let buffer = buffers[access.buffer].clone();
                    views.push((
                        access.buffer,
                        access.position.strides[0] as isize * (each * buffer.dtype.size()) as isize,
                    ));
                    // It is read where the strip is, however large the whole.
                    access.buffer = buffers
                        .push_and_get_key(Buffer { len: (buffer.len / entries).max(1) * len, ..buffer });
                }
            }
        }
        let mut cut = |&id: &BufferId| {
            buffers[id].len = if buffers[id].len > 1 { buffers[id].len / entries * len } else { 1 };
            (id, buffers[id].clone())
        };
        let private = written.iter().map(&mut cut).collect();
        let plan = Plan { stages, loops, buffers, ..plan.clone() };
        Strip {
            entries: len,
            executable: Executable { threads: Some(1), ..Executable::for_arch(&plan, arch) },
            private,
            views,
        }
    }
}
