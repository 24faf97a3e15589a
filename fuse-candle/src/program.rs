//! Programs, and calling them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use candle_core::op::BackpropOp;
use candle_core::{Error, Result, Shape, Storage, Tensor, bail};

use crate::{Input, backward, memory};

/// A [`gpu_fuse::Program`] that takes and gives candle's tensors. It keeps the backward programs that it has needed.
#[derive(Clone, Debug)]
pub struct Program {
    plain: gpu_fuse::Program,
    backward: Arc<Mutex<HashMap<Positions, Derived>>>,
}

/// Those of the outputs that have a cotangent, and of the inputs that need a gradient.
type Positions = (Vec<usize>, Vec<usize>);
/// A backward program, and where its inputs are among the original's followed by the cotangents.
type Derived = (Program, Vec<usize>);

impl From<gpu_fuse::Program> for Program {
    fn from(plain: gpu_fuse::Program) -> Program {
        Program { plain, backward: Arc::default() }
    }
}

impl Program {
    /// The program itself, which has the names of its inputs.
    pub fn plain(&self) -> &gpu_fuse::Program {
        &self.plain
    }

    /// Calls it with arguments in the order of [`inputs`](gpu_fuse::Program::inputs), on the device of the first tensor.
    pub fn call(&self, inputs: &[Input]) -> Result<Vec<Tensor>> {
        let tracked = self.tracked(inputs)?;
        let Some(device) = inputs.iter().find_map(Input::tensor).map(Tensor::device) else {
            bail!("a program needs a tensor, to tell its device");
        };
        let (plain, ours, mut results, mut lengths) =
            (&self.plain, memory::our_device(device)?, Vec::new(), Vec::new());
        memory::lend(inputs, &|position| plain.graph().assigns(position), &mut |args| {
            let outline = plain.outline(&ours, args).map_err(Error::wrap)?;
            let outputs: Vec<_> = outline.outputs().collect();
            let storages = memory::allocate(device, &outputs, |arrays| {
                lengths = plain.call_outlined(&outline, args, arrays, None).map_err(Error::wrap)?;
                Ok(())
            })?;
            results =
                storages.into_iter().zip(outputs.iter().map(|&(_, shape)| Shape::from(shape))).collect();
            // A tensor cannot carry a fault, so a program that may meet one waits for its kernel.
            if outline.may_fault_later() && !ours.is_captured().map_err(Error::wrap)? {
                ours.synchronize().map_err(Error::wrap)?;
            }
            Ok(())
        })?;
        for kept in lengths {
            let (_, shape) = &mut results[kept.output];
            *shape = [&[kept.len], &shape.dims()[1..]].concat().into();
        }
        if tracked.is_empty() {
            return Ok(results.into_iter().map(untracked).collect());
        }
        backward::record(self, inputs, tracked, results)
    }

    /// The positions of the inputs that `backward()` must reach.
    fn tracked(&self, inputs: &[Input]) -> Result<Vec<usize>> {
        let graph = self.plain.graph();
        let holds = |position: usize, test: fn(&Tensor) -> bool| {
            inputs.get(position).and_then(Input::tensor).is_some_and(test)
        };
        let is_tracked =
            |&position: &usize| holds(position, |tensor| tensor.track_op() && !tensor.dtype().is_int());
        let tracked: Vec<_> = (0..graph.inputs().len()).filter(is_tracked).collect();
        if graph.assignments().is_empty() {
            return Ok(tracked);
        }
        // An optimiser's step records nothing, as with `Var::set`.
        let is_step = graph.outputs().is_empty()
            && graph.assignments().iter().all(|own| holds(own.0, Tensor::is_variable));
        match tracked.first().filter(|_| !is_step) {
            Some(&position) => bail!(
                "`{}` needs a gradient, but a program that assigns records none\nhelp: pass its `detach()`, or return the new value",
                graph.inputs()[position]
            ),
            None => Ok(Vec::new()),
        }
    }

    /// The gradients of the `tracked` ones of `inputs`, from the cotangents of the outputs at these positions.
    pub(crate) fn gradients(
        &self,
        inputs: &[Input],
        tracked: &[usize],
        cotangents: Vec<(usize, Tensor)>,
    ) -> Result<Vec<Tensor>> {
        let (outputs, cotangents): (Vec<_>, Vec<_>) =
            cotangents.into_iter().map(|(at, own)| (at, Input::Tensor(own))).unzip();
        let (key, mut known) =
            ((outputs, tracked.to_vec()), self.backward.lock().unwrap_or_else(PoisonError::into_inner));
        if !known.contains_key(&key) {
            let names: Vec<_> =
                tracked.iter().map(|&position| self.plain.inputs()[position].as_str()).collect();
            let derivative = self.plain.backward_from(&key.0, &names).map_err(Error::wrap)?;
            known
                .insert(key.clone(), (derivative.program().clone().into(), derivative.positions().collect()));
        }
        let ((program, positions), all) = (known[&key].clone(), [inputs, &cotangents].concat());
        drop(known);
        program.call(&positions.iter().map(|&position| all[position].clone()).collect::<Vec<_>>())
    }
}

pub(crate) fn untracked((storage, shape): (Storage, Shape)) -> Tensor {
    Tensor::from_storage(storage, shape, BackpropOp::none(), false)
}
