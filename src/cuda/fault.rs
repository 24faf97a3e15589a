//! Faults in the data, which a kernel reports long after its call has returned.
//!
//! A call that can fault gets an [`Alarm`], a word of host memory. Whatever the call writes is marked
//! with a [`Watch`] over that alarm and over the marks of its inputs, so a fault follows into all that
//! is computed from it. A watch is settled once its work is known to be done: it keeps the verdict
//! and lets go of its sources, so that a long chain of calls holds bounded memory.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use gpu_fuse_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::Gpu;
use super::pinned::Word;

/// A stream with this many unsettled watches waits for them: several times what the driver queues.
const MOST_UNSETTLED: usize = 4096;
const MOST_UNREPORTED: usize = 64;

pub(crate) fn unknown_fault() -> Error {
    Error::new(ErrorKind::Data, "a kernel met bad data")
}

pub(crate) struct Alarm {
    word: Word,
    faults: Arc<[Error]>,
}

impl Alarm {
    pub fn new(gpu: &'static Gpu, faults: &Arc<[Error]>) -> Result<Alarm> {
        let word = Word::new(gpu)?;
        word.atomic().store(0, Relaxed);
        Ok(Alarm { word, faults: faults.clone() })
    }

    pub fn address(&self) -> usize {
        self.word.address
    }

    fn check(&self, reset: bool) -> Option<Error> {
        let position = (self.word.atomic().load(Relaxed) as usize).checked_sub(1)?;
        if reset {
            self.word.atomic().store(0, Relaxed);
        }
        Some(self.faults.get(position).cloned().unwrap_or_else(unknown_fault))
    }
}

/// The alarms of a graph's calls, which every launch of it shares.
#[derive(Default)]
pub(crate) struct Alarms(Mutex<Vec<Alarm>>);

impl Alarms {
    pub fn push(&self, alarm: Alarm) {
        self.0.lock().push(alarm);
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    fn check(&self, reset: bool) -> Option<Error> {
        self.0.lock().iter().map(|alarm| alarm.check(reset)).fold(None, Option::or)
    }
}

/// What may have spoiled a storage's contents.
#[derive(Clone)]
pub(crate) enum Mark {
    Watch(Arc<Watch>),
    /// The user's own graph writes it, at times that we do not see.
    Standing(Arc<Alarms>),
}

impl Mark {
    #[inline]
    pub fn is_clear(&self) -> bool {
        match self {
            Mark::Watch(watch) => matches!(watch.verdict.get(), Some(None)),
            Mark::Standing(alarms) => alarms.is_empty(),
        }
    }

    /// The fault, if there was one. The work that the mark stands for must be done.
    pub fn check(&self) -> Result<()> {
        let fault = match self {
            Mark::Watch(watch) => watch.settle().map(|report| {
                report.told.store(true, Relaxed);
                report.error.clone()
            }),
            Mark::Standing(alarms) => alarms.check(false),
        };
        fault.map_or(Ok(()), Err)
    }
}

pub(crate) enum Source {
    Input(Mark),
    Call(Alarm),
    Replay(Arc<Alarms>),
}

pub(crate) type Sources = SmallVec<[Source; 2]>;

/// Adds an input's mark to `sources`, unless it is there already.
pub(crate) fn inherit(sources: &mut Sources, mark: &Mark) {
    let same = |source: &Source| matches!((source, mark), (Source::Input(Mark::Watch(a)), Mark::Watch(b)) if Arc::ptr_eq(a, b));
    if !mark.is_clear() && !sources.iter().any(same) {
        sources.push(Source::Input(mark.clone()));
    }
}

pub(crate) struct Watch {
    /// In order of blame. Emptied when the verdict is set.
    sources: Mutex<Sources>,
    verdict: OnceLock<Option<Arc<Report>>>,
}

struct Report {
    error: Error,
    /// Whether the user has been given it.
    told: AtomicBool,
}

impl Watch {
    pub fn is_settled(&self) -> bool {
        self.verdict.get().is_some()
    }

    /// Its work is done, and so that of its inputs is too.
    fn settle(self: &Arc<Self>) -> Option<&Arc<Report>> {
        let mut stack = if self.is_settled() { Vec::new() } else { vec![self.clone()] };
        while let Some(watch) = stack.pop() {
            let mut sources = watch.sources.lock();
            let unsettled = sources.iter().find_map(|source| match source {
                Source::Input(Mark::Watch(input)) if !input.is_settled() => Some(input.clone()),
                _ => None,
            });
            if let Some(input) = unsettled {
                stack.extend([watch.clone(), input]);
                continue;
            }
            let new = |error| Arc::new(Report { error, told: AtomicBool::new(false) });
            let verdicts = sources.drain(..).map(|source| match source {
                Source::Input(Mark::Watch(input)) => input.verdict.wait().clone(),
                Source::Input(Mark::Standing(alarms)) => alarms.check(false).map(new),
                Source::Call(alarm) => alarm.check(false).map(new),
                Source::Replay(alarms) => alarms.check(true).map(new),
            });
            let _ = watch.verdict.set(verdicts.fold(None, Option::or));
        }
        self.verdict.wait().as_ref()
    }
}

/// A stream's watches, in the order of its work, and the faults that `synchronize` has yet to report.
#[derive(Default)]
pub(crate) struct Ledger(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    unsettled: VecDeque<Arc<Watch>>,
    /// How many watches have ever been added.
    added: usize,
    unreported: Vec<Arc<Report>>,
    standing: Vec<Weak<Alarms>>,
}

impl Ledger {
    /// The mark for the results of work that has just been queued.
    #[inline]
    pub fn mark(&self, sources: Sources) -> Option<Mark> {
        match &sources[..] {
            [] => None,
            [Source::Input(mark @ Mark::Watch(_))] => Some(mark.clone()),
            _ => {
                let watch = Arc::new(Watch { sources: Mutex::new(sources), verdict: OnceLock::new() });
                let mut entries = self.0.lock();
                entries.unsettled.push_back(watch.clone());
                entries.added += 1;
                Some(Mark::Watch(watch))
            }
        }
    }

    pub fn is_full(&self) -> bool {
        self.0.lock().unsettled.len() >= MOST_UNSETTLED
    }

    /// Has `synchronize` check the alarms of the user's graph for as long as it lives.
    pub fn stand_by(&self, alarms: &Arc<Alarms>) {
        let standing = &mut self.0.lock().standing;
        standing.retain(|alarms| alarms.strong_count() > 0);
        standing.push(Arc::downgrade(alarms));
    }

    /// Settles the watches of the work that `wait` waits for: all that was queued before it.
    pub fn settle_after(&self, wait: impl FnOnce() -> Result<()>) -> Result<()> {
        let done = self.0.lock().added;
        wait()?;
        let entries = &mut *self.0.lock();
        entries.unreported.retain(|report| !report.told.load(Relaxed));
        let count = entries.unsettled.len().saturating_sub(entries.added - done);
        for watch in entries.unsettled.drain(..count) {
            if let Some(report) = watch.settle()
                && entries.unreported.len() < MOST_UNREPORTED
                && !entries.unreported.iter().any(|known| Arc::ptr_eq(known, report))
            {
                entries.unreported.push(report.clone());
            }
        }
        Ok(())
    }

    /// The first settled fault that the user has not been given. The rest count as given too.
    pub fn report(&self) -> Result<()> {
        let entries = &mut *self.0.lock();
        let untold = entries.unreported.drain(..).filter(|report| !report.told.swap(true, Relaxed));
        let standing = entries.standing.iter().filter_map(|alarms| alarms.upgrade()?.check(true));
        untold.map(|report| report.error.clone()).chain(standing).reduce(|first, _| first).map_or(Ok(()), Err)
    }
}
