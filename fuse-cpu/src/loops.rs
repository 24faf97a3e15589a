//! Runs a plan's loops.

use std::sync::atomic::Ordering::Relaxed;

use gpu_fuse_core::plan::{Action, BufferId, Loop, Region};
use gpu_fuse_core::{Plan, Result};
use pulp::Arch;

use crate::strips::Strips;
use crate::team::Interrupted;
use crate::{Run, interrupt};

/// How many passes run between two looks for an interrupt, which may read the clock.
const PASSES_PER_POLL: i64 = 64;

/// A [`Region`], prepared.
#[derive(Debug)]
pub enum Task {
    Stage(usize),
    Loop(Box<Repeated>),
}

#[derive(Debug)]
pub struct Repeated {
    own: Loop,
    body: Vec<Task>,
    strips: Option<Strips>,
    /// The mask of running elements, and its length.
    running: Option<(BufferId, usize)>,
}

pub fn prepare(plan: &Plan, regions: &[Region<'_>], arch: Arch) -> Vec<Task> {
    let task = |region: &Region<'_>| match *region {
        Region::Stage(number) => Task::Stage(number),
        Region::Loop(own, ref body) => {
            let running = own.running.map(|position| own.variables[position].current);
            let running = running.map(|buffer| (buffer, plan.buffers[buffer].len));
            let strips = Strips::new(plan, own, arch);
            let body = if strips.is_some() { Vec::new() } else { prepare(plan, body, arch) };
            Task::Loop(Box::new(Repeated { own: own.clone(), body, strips, running }))
        }
    };
    regions.iter().map(task).collect()
}

impl Task {
    /// The stages that it runs.
    pub fn stages(&self) -> std::ops::Range<usize> {
        match self {
            Task::Stage(number) => *number..number + 1,
            Task::Loop(repeated) => repeated.own.stages.clone(),
        }
    }
}

impl Run<'_> {
    fn exchange(&mut self, own: &Loop) {
        own.variables
            .iter()
            .for_each(|own| self.buffers.to_mut().swap(own.current.index(), own.next.index()));
    }

    fn is_interrupted(&self) -> bool {
        let is_requested = interrupt::is_requested();
        is_requested | self.stop.is_some_and(|stop| stop.fetch_or(is_requested, Relaxed))
    }

    /// # Safety
    /// The run's arguments are as [`Executable::run`](crate::Executable::run) demands, and the task's temporaries are live.
    pub unsafe fn task(&mut self, task: &Task) -> Result<()> {
        let Repeated { own, body, strips, running } = match task {
            // SAFETY: the caller vouches for the buffers.
            Task::Stage(number) => return unsafe { self.stage(*number) },
            Task::Loop(repeated) => &**repeated,
        };
        let passes = match own.passes {
            Action::Constant(constant) => constant.bits as i64,
            Action::Uniform(uniform) => self.uniforms[uniform] as i64,
            // SAFETY: the buffer holds one `i64`, which an earlier stage has stored.
            ref load => unsafe { *self.buffers[load.buffers()[0].index()].cast() },
        };
        if let Some(strips) = strips {
            // SAFETY: the caller vouches for the buffers.
            return unsafe { strips.run(self, passes) }.map(|()| self.exchange(own));
        }
        for pass in 1..=passes {
            // SAFETY: likewise.
            body.iter().try_for_each(|task| unsafe { self.task(task) })?;
            self.exchange(own);
            // SAFETY: the pass has stored all these `bool`s.
            let mask = running.map(|(buffer, len)| unsafe {
                std::slice::from_raw_parts(self.buffers[buffer.index()], len)
            });
            if mask.is_some_and(|mask| !mask.contains(&1)) {
                break;
            } else if pass % PASSES_PER_POLL == 0 && self.is_interrupted() {
                return Err(Interrupted.into());
            }
        }
        Ok(())
    }
}
