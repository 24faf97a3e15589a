//! Puts a call into candle's graph.
//!
//! A node of that graph has at most three operands and one result. So a call with more becomes a chain of *links*, each
//! of which takes in further inputs, and every output is a node over the last link. `backward()` visits the outputs
//! before the links, so the first node that needs a gradient finds all the cotangents, and one kernel gives all the
//! gradients. A link's own value and gradient mean nothing.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, ThreadId};

use candle_core::backend::BackendStorage;
use candle_core::{CpuStorage, CudaStorage, CustomOp3, Layout, Result, Shape, Storage, Tensor, bail};
use gpu_fuse::DType;

use crate::program::untracked;
use crate::{Input, Program, memory};

/// The operands of a node.
const OPERANDS: usize = 3;

struct Call {
    program: Program,
    inputs: Vec<Input>,
    tracked: Vec<usize>,
    /// Several threads may go back through one graph.
    passes: Mutex<HashMap<ThreadId, Pass>>,
}

/// How far one `backward()` has come.
#[derive(Default)]
struct Pass {
    cotangents: BTreeMap<usize, Tensor>,
    /// Those that no node has taken yet, by their input's position.
    gradients: BTreeMap<usize, Tensor>,
}

#[derive(Clone, Copy)]
enum Operand {
    Input(usize),
    Link,
}

struct Node {
    call: Arc<Call>,
    operands: Vec<Operand>,
    /// The position of the output that it is, unless it is a link.
    output: Option<usize>,
    /// Its value, until candle asks for that.
    value: Mutex<Option<(Storage, Shape)>>,
}

/// `results`, which `program` gave for `inputs`, as tensors whose gradients reach the inputs at the `tracked` positions.
pub fn record(
    program: &Program,
    inputs: &[Input],
    tracked: Vec<usize>,
    results: Vec<(Storage, Shape)>,
) -> Result<Vec<Tensor>> {
    let operand = |&position: &usize| Some((Operand::Input(position), inputs[position].tensor()?.clone()));
    let mut operands: Vec<_> = tracked.iter().filter_map(operand).collect();
    let call = Arc::new(Call {
        program: program.clone(),
        inputs: inputs.to_vec(),
        tracked,
        passes: Mutex::default(),
    });
    let node = |operands: &[(Operand, Tensor)], output, value| {
        let (kinds, value) = (operands.iter().map(|own| own.0).collect(), Mutex::new(Some(value)));
        // The first operand fills any places that are left.
        let [a, b, c] = [0, 1, 2].map(|place| &operands.get(place).unwrap_or(&operands[0]).1);
        a.apply_op3(b, c, Node { call: call.clone(), operands: kinds, output, value })
    };
    let is_float = |storage: &Storage| match storage {
        Storage::Cpu(own) => own.dtype().is_float(),
        Storage::Cuda(own) => own.dtype().is_float(),
        Storage::Metal(own) => own.dtype().is_float(),
    };
    let has_several = results.iter().filter(|(storage, _)| is_float(storage)).count() > 1;
    while operands.len() > OPERANDS || has_several && !matches!(operands[..], [(Operand::Link, _)]) {
        let taken = operands.split_off(operands.len().saturating_sub(OPERANDS));
        let storage = memory::allocate(taken[0].1.device(), &[(DType::F32, &[])], |_| Ok(()))?.remove(0);
        operands.push((Operand::Link, node(&taken, None, (storage, Shape::from(())))?));
    }
    let tensor = |(output, result): (usize, (Storage, Shape))| match is_float(&result.0) {
        true => node(&operands, Some(output), result),
        false => Ok(untracked(result)),
    };
    results.into_iter().enumerate().map(tensor).collect()
}

impl Node {
    fn value(&self) -> Option<(Storage, Shape)> {
        self.value.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl CustomOp3 for Node {
    fn name(&self) -> &'static str {
        "fuse"
    }

    fn cpu_fwd(
        &self,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let Some((Storage::Cpu(storage), shape)) = self.value() else {
            bail!("the result is not on the CPU")
        };
        Ok((storage, shape))
    }

    fn cuda_fwd(
        &self,
        _: &CudaStorage,
        _: &Layout,
        _: &CudaStorage,
        _: &Layout,
        _: &CudaStorage,
        _: &Layout,
    ) -> Result<(CudaStorage, Shape)> {
        let Some((Storage::Cuda(storage), shape)) = self.value() else { bail!("the result is not on a GPU") };
        Ok((storage, shape))
    }

    fn bwd(
        &self,
        a: &Tensor,
        b: &Tensor,
        c: &Tensor,
        _: &Tensor,
        cotangent: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        let Call { program, inputs, tracked, passes } = &*self.call;
        let mut passes = passes.lock().unwrap_or_else(PoisonError::into_inner);
        let pass = passes.entry(thread::current().id()).or_default();
        pass.cotangents.extend(self.output.map(|output| (output, cotangent.clone())));
        if !pass.cotangents.is_empty() && self.operands.iter().any(|own| matches!(own, Operand::Input(_))) {
            let cotangents = std::mem::take(&mut pass.cotangents).into_iter().collect();
            pass.gradients =
                tracked.iter().copied().zip(program.gradients(inputs, tracked, cotangents)?).collect();
        }
        let mut gradient = |place: usize, operand: &Tensor| match self.operands.get(place)? {
            Operand::Input(position) => pass.gradients.remove(position),
            Operand::Link => Some(operand.detach()),
        };
        Ok((gradient(0, a), gradient(1, b), gradient(2, c)))
    }
}
