//! Launching a program's kernels.

use std::sync::Arc;

use gpu_fuse_codegen::{Argument, Compiled};
use gpu_fuse_core::plan::{Action, BufferId};
use gpu_fuse_core::{Error, Graph, Result, TiVec, ti_vec};

use super::capture;
use super::claim::{self, Claim};
use super::kernel::{Launch, Workspace};
use crate::cuda::fault::{Alarm, Source, unknown_fault};
use crate::cuda::scalar_use::{ScalarUse, place_scalar};
use crate::cuda::stream::ResourcesGuard;
use crate::cuda::{Module, Span, Stream, counter_size};
use crate::program::call::{Call, Frame};
use crate::program::prepared::{Fresh, actions};
use crate::replay;
use crate::storage::Storage;

/// The modules of a call's kernels, where the call holds them so that they are not unloaded under it.
pub(crate) type Loaded = Vec<Arc<Module>>;

/// A program's kernels, ready for inputs of one layout.
pub(crate) struct Launches {
    pub(super) kernels: Vec<Launch>,
    pub scratch_bytes: usize,
    /// See [`counter_size`].
    pub(super) counter_bytes: usize,
    working_bytes: usize,
    pub(super) faults: Arc<[Error]>,
    /// By buffer: for each fresh scalar that the kernels only store, how such results get used.
    scalar_uses: TiVec<BufferId, Option<&'static ScalarUse>>,
}

impl Launches {
    pub fn new(
        stream: &Stream,
        graph: &Graph,
        compiled: &Compiled,
        fresh: &[Fresh],
        loaded: &mut Loaded,
    ) -> Result<Launches> {
        let mut kernels = Vec::new();
        for kernel in &compiled.kernels {
            let module = stream.gpu().modules.get(stream, kernel)?;
            kernels.push(Launch::new(&module, kernel));
            loaded.push(module);
        }
        let scalar_use = |fresh: &Fresh| {
            let only_stored = actions(&compiled.plan).all(|action| match action {
                Action::Store { .. } => true,
                Action::Across { buffers, .. } => !buffers.contains(&fresh.buffer),
                _ => action.access().is_none_or(|access| access.buffer != fresh.buffer),
            });
            (compiled.plan.buffers[fresh.buffer].len == 1 && only_stored).then(ScalarUse::new)
        };
        let mut scalar_uses = ti_vec![None; compiled.plan.buffers.len()];
        fresh.iter().for_each(|fresh| scalar_uses[fresh.buffer] = scalar_use(fresh));
        let mut faults: Vec<_> =
            compiled.plan.faults.iter().map(|fault| graph.locate(fault.clone())).collect();
        if faults.is_empty()
            && compiled.kernels.iter().any(|kernel| kernel.arguments.contains(&Argument::Fault))
        {
            faults.push(unknown_fault());
        }
        Ok(Launches {
            kernels,
            scratch_bytes: compiled.scratch_bytes,
            counter_bytes: counter_size(compiled),
            working_bytes: compiled.working_bytes(),
            faults: faults.into(),
            scalar_uses,
        })
    }

    pub fn can_fault(&self) -> bool {
        !self.faults.is_empty()
    }

    /// Puts the modules in `loaded`. False if one has been unloaded.
    #[inline]
    pub fn hold(&self, loaded: &mut Loaded) -> bool {
        self.kernels.iter().all(|kernel| kernel.module.upgrade().map(|module| loaded.push(module)).is_some())
    }

    /// Queues the call. False if it could not, because a kernel has been unloaded.
    #[inline]
    pub fn run(&self, stream: &Arc<Stream>, call: &mut Call<'_>) -> Result<bool> {
        let _current = stream.gpu().bind()?;
        stream.counts.scratch_bytes.raise_to(self.working_bytes);
        if (replay::is_capturing() || stream.queue.may_be_captured())
            && let Some(recorded) = self.record(stream, call)?
        {
            return Ok(recorded);
        }

        let mut resources = stream.resources.lock();
        for fresh in call.wanted() {
            let mut storage =
                Storage::pooled(stream, stream.take_locked(&mut resources, fresh.bytes)?, fresh.bytes);
            let word = self.scalar_uses[fresh.buffer]
                .and_then(|scalar_use| storage.prepare(|history| place_scalar(stream, history, scalar_use)));
            call.frame.addresses[fresh.buffer] = word.unwrap_or(storage.address);
            call.frame.made.push(Arc::new(storage));
        }
        let scratch = (self.scratch_bytes > 0 && call.scratch.is_none())
            .then(|| stream.take_locked(&mut resources, self.scratch_bytes))
            .transpose()?;
        let address = scratch.as_ref().map(|span| span.address).or(call.scratch).unwrap_or(0);
        let queued = stream.provide_counters(&mut resources, self.counter_bytes).and_then(|()| {
            if self.faults.is_empty() && call.storages().all(|storage| storage.is_free(stream)) {
                self.launch(stream, &mut resources, call.frame, address, 0)
            } else {
                ResourcesGuard::unlocked(&mut resources, || self.claim_and_launch(stream, call, address))
            }
        });
        if scratch.is_some_and(|span| resources.pool.give(stream.gpu(), span)) {
            drop(resources);
            stream.gpu().enforce_pool_limit();
        }
        queued
    }

    /// Adds the call to a graph, if one is being captured.
    fn record(&self, stream: &Arc<Stream>, call: &mut Call<'_>) -> Result<Option<bool>> {
        let foreign = if replay::is_capturing() { None } else { stream.queue.foreign_capture()? };
        if !replay::is_capturing() && foreign.is_none() {
            return Ok(None);
        }
        if call.frame.loaded.is_empty() && !self.hold(&mut call.frame.loaded) {
            return Ok(Some(false));
        }
        match foreign {
            Some(foreign) => capture::join(stream, foreign, self, call)?,
            None => replay::with_recorder(stream.gpu(), |recorder| recorder.record(self, call))?,
        }
        stream.counts.launches.add(self.kernels.len());
        Ok(Some(true))
    }

    /// The way for a call that can fault, or whose arrays other streams or faults have touched.
    fn claim_and_launch(&self, stream: &Stream, call: &mut Call<'_>, scratch: usize) -> Result<bool> {
        let alarm = self.can_fault().then(|| Alarm::new(stream.gpu(), &self.faults)).transpose()?;
        let mut claim = Claim::default();
        claim.take(stream, &mut call.uses())?;
        let mut resources = stream.resources.lock();
        stream.provide_counters(&mut resources, self.counter_bytes)?;
        let queued = self.launch(
            stream,
            &mut resources,
            call.frame,
            scratch,
            alarm.as_ref().map_or(0, Alarm::address),
        );
        drop(resources);
        if queued == Ok(false) {
            return queued;
        }
        // Even after a failure: an earlier kernel of the call may be running, and may raise the alarm.
        claim.sources.extend(alarm.map(Source::Call));
        let mark = claim.queued(stream);
        drop(claim);
        mark.iter().for_each(|mark| claim::mark_all(&call.frame.made, mark));
        queued?;
        stream.pace(mark.as_ref()).map(|()| true)
    }

    #[inline]
    fn launch(
        &self,
        stream: &Stream,
        resources: &mut ResourcesGuard<'_>,
        frame: &mut Frame,
        scratch: usize,
        fault: usize,
    ) -> Result<bool> {
        if self.kernels.iter().any(|kernel| kernel.module.strong_count() == 0) {
            return Ok(false);
        }
        let workspace =
            Workspace { scratch, counters: resources.counters.as_ref().map_or(0..0, Span::range), fault };
        let start = |kernel: &Launch| {
            kernel.bind(frame, &workspace);
            kernel.start(stream.gpu(), stream.queue.raw(), false, &mut frame.values, &mut frame.pointers)
        };
        if let Err(error) = self.kernels.iter().try_for_each(start) {
            // The kernels that did start may not leave the counters at zero.
            resources
                .counters
                .take()
                .into_iter()
                .for_each(|span| _ = resources.pool.give(stream.gpu(), span));
            return Err(error);
        }
        resources.launches += self.kernels.len() as u64;
        Ok(true)
    }
}
