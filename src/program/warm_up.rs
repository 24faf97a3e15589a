//! Choosing the kernels that a GPU gets, and compiling them ahead of the first call.

use std::collections::BTreeMap;

use gpu_fuse_codegen::{Arch, Compiled, Gpu, Kernel};
use gpu_fuse_core::{InputSpec, Result};
use rayon::prelude::*;

use super::Program;
use crate::cuda::Stream;
use crate::{Device, cuda};

impl Program {
    /// Compiles and loads the kernels for each set of inputs, in parallel, so that no call on
    /// `device` has to. Each set is in the order of [`inputs`](Program::inputs). It gives the number
    /// of distinct kernels, which on the CPU is 0.
    pub fn warm_up(&self, device: &Device, inputs: &[Vec<InputSpec>]) -> Result<usize> {
        let Some(stream) = device.stream() else {
            inputs
                .iter()
                .try_for_each(|inputs| self.generate_and_dump(inputs, Arch::default().into()).map(drop))?;
            return Ok(0);
        };
        let compiled = inputs.par_iter().map(|inputs| Ok(self.generate_on(stream, inputs)?.0));
        let kernels = distinct_kernels(compiled.collect::<Result<_>>()?);
        kernels.par_iter().try_for_each(|kernel| stream.gpu().modules.get(stream, kernel).map(drop))?;
        Ok(kernels.len())
    }

    /// Compiles the kernels for each set of inputs into the [disk cache](crate::cache), in parallel
    /// and with no GPU. A machine with an `arch` GPU, or any share of one, and that cache runs them without
    /// NVRTC. It gives the number of distinct kernels, and fails if the cache cannot be written.
    pub fn precompile(&self, arch: Arch, inputs: &[Vec<InputSpec>]) -> Result<usize> {
        let mut compiled = Vec::new();
        for inputs in inputs {
            let whole = self.generate_and_dump(inputs, arch.into())?;
            if clustered(&whole).next().is_some() {
                compiled.push(self.generate_and_dump(inputs, without_clusters(arch.into()))?);
            }
            compiled.push(whole);
        }
        let kernels = distinct_kernels(compiled);
        kernels.par_iter().try_for_each(|kernel| cuda::precompile(kernel, arch))?;
        Ok(kernels.len())
    }

    /// The kernels that `stream` can launch. Where that turns on how many blocks fit, or how large a cluster, also the
    /// [context](cuda::queue::Queue::context_id) that they were chosen for. Only the driver knows what fits, and
    /// it answers for a loaded kernel.
    pub(super) fn generate_on(
        &self,
        stream: &Stream,
        inputs: &[InputSpec],
    ) -> Result<(Compiled, Option<u64>)> {
        let (gpu, mut context) = (stream.gpu(), None);
        let compiled = self.generate_and_dump(inputs, gpu.limits)?;
        if compiled.kernels.iter().any(|kernel| kernel.cooperative) {
            return Ok((self.fit_cooperative(compiled, stream, inputs)?, Some(stream.queue.context_id()?)));
        }
        for kernel in clustered(&compiled) {
            context = Some(stream.queue.context_id()?);
            if !gpu.modules.get(stream, kernel)?.fits_a_cluster(kernel, &stream.queue)? {
                return Ok((self.generate_and_dump(inputs, without_clusters(gpu.limits))?, context));
            }
        }
        Ok((compiled, context))
    }

    /// `compiled`, or what takes its place, with no more blocks than the multiprocessors of `stream` hold at once.
    fn fit_cooperative(
        &self,
        mut compiled: Compiled,
        stream: &Stream,
        inputs: &[InputSpec],
    ) -> Result<Compiled> {
        let (mut limits, multiprocessors) = (stream.gpu().limits, stream.queue.multiprocessors()?);
        if limits.multiprocessors.replace(multiprocessors as usize) != limits.multiprocessors {
            compiled = self.generate_and_dump(inputs, limits)?;
        }
        for kernel in &mut compiled.kernels {
            let resident = stream.gpu().modules.get(stream, kernel)?.resident_blocks(kernel)?;
            kernel.grid = kernel.grid.min(resident * multiprocessors);
        }
        Ok(compiled)
    }

    fn generate_and_dump(&self, inputs: &[InputSpec], gpu: Gpu) -> Result<Compiled> {
        let compiled = self.generate_for(inputs, gpu)?;
        crate::dump::kernels(&compiled, gpu.arch)?;
        Ok(compiled)
    }
}

fn clustered(compiled: &Compiled) -> impl Iterator<Item = &Kernel> {
    compiled.kernels.iter().filter(|kernel| kernel.cluster > 1)
}

fn without_clusters(mut gpu: Gpu) -> Gpu {
    gpu.largest_cluster = 1;
    gpu
}

fn distinct_kernels(compiled: Vec<Compiled>) -> Vec<Kernel> {
    let kernels = compiled.into_iter().flat_map(|compiled| compiled.kernels);
    BTreeMap::from_iter(kernels.map(|kernel| (kernel.digest, kernel))).into_values().collect()
}
