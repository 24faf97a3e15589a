//! One program on one set of arguments: its first call, its results and its timing.

use std::time::Instant;

use gpu_fuse_core::plan::Plan;

use super::timing::{graph_microseconds, microseconds_per_call};
use super::{Limits, Timing, agreement};
use crate::arg::Value;
use crate::explain::traffic::{self, Traffic, Walk};
use crate::{Arg, Array, Device, InputSpec, Program, Result, cpu};

pub(super) struct Trial<'a> {
    program: Program,
    device: Device,
    args: &'a [Arg<'a>],
    /// What stands in for each argument that is assigned, or that lies on another device.
    copies: Vec<Option<Vec<Array>>>,
    outputs: Vec<Array>,
    first_ms: f64,
}

impl<'a> Trial<'a> {
    pub fn first_call(program: Program, device: &Device, args: &'a [Arg<'a>]) -> Result<Trial<'a>> {
        let copies = args.iter().enumerate().map(|(input, arg)| {
            let (arrays, is_here) =
                (arrays_of(arg), |array: &Array| array.device().shares_memory_with(device));
            let copy = |&array: &&Array| if is_here(array) { array.copy() } else { array.to_device(device) };
            let is_copied = arrays.iter().any(|array| program.graph().assigns(input) || !is_here(array));
            is_copied.then(|| arrays.iter().map(copy).collect()).transpose()
        });
        let mut copies = copies.collect::<Result<Vec<_>>>()?;
        device.synchronize()?;
        let start = Instant::now();
        let lent = lend(args, &mut copies);
        if !program.is_fused() && !device.is_cpu() {
            // This compiles its many kernels side by side.
            program.warm_up(device, &[specs(&lent)])?;
        }
        let outputs = program.call_on(device, &lent)?;
        device.synchronize()?;
        let first_ms = start.elapsed().as_secs_f64() * 1e3;
        Ok(Trial { program, device: device.clone(), args, copies, outputs, first_ms })
    }

    pub fn on_cpu(&self) -> Result<Trial<'a>> {
        Trial::first_call(self.program.clone(), &Device::cpu(), self.args)
    }

    /// The outputs and assigned arrays, each with what to call it.
    fn results(&self) -> impl Iterator<Item = (String, &Array)> {
        let outputs =
            self.outputs.iter().enumerate().map(|(number, output)| (format!("output {number}"), output));
        outputs.chain(self.program.graph().assignments().iter().flat_map(move |&(input, _)| {
            self.copies[input]
                .iter()
                .flatten()
                .map(move |array| (format!("`{}`", self.program.inputs()[input]), array))
        }))
    }

    /// The first way in which the results differ from those of `reference`. Neither has been timed yet.
    pub fn difference(&self, reference: &Trial<'_>) -> Result<Option<String>> {
        for ((name, got), (_, expected)) in self.results().zip(reference.results()) {
            if let Some(difference) = agreement::difference(got, &expected.to_device(&self.device)?)? {
                return Ok(Some(format!("{name}: {difference}")));
            }
        }
        Ok(None)
    }

    /// The bytes that the inputs and outputs need, and those that the plan moves.
    pub fn bytes(&mut self) -> Result<[u64; 2]> {
        let (plan, mut walks) = planned(&self.program, &self.device, &lend(self.args, &mut self.copies))?;
        // The plan allows for a filter that keeps everything; by now its true length is known.
        for (planned, output) in plan.outputs.iter().zip(&self.outputs) {
            for walk in walks.iter_mut().filter(|walk| walk.buffer == planned.buffer) {
                walk.reach.bytes = walk.reach.bytes.min((output.len() * output.dtype().size()) as u64);
            }
        }
        Ok([Traffic::needed(&plan, &walks), Traffic::of(&walks)].map(|traffic| traffic.total()))
    }

    /// Times calls whose inputs and outputs need `needed` bytes.
    pub fn time(&mut self, needed: u64, limits: Limits) -> Result<Timing> {
        let [_, moved] = self.bytes()?;
        let args = lend(self.args, &mut self.copies);
        let call = || self.program.call_on(&self.device, &args);
        let call_us = microseconds_per_call(&self.device, call)?;
        let graph_us = graph_microseconds(&self.device, call_us, call)?;
        Ok(Timing::new(self.first_ms, call_us, graph_us, [needed, moved], limits))
    }

    /// The time to upload every input and download every result, in microseconds.
    pub fn time_transfers(&self) -> Result<f64> {
        let inputs = self.args.iter().flat_map(arrays_of).map(|array| Ok((array, array.to_bytes()?)));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let results: Vec<_> = self.results().map(|(_, array)| array).collect();
        microseconds_per_call(&self.device, || {
            for (array, bytes) in &inputs {
                self.device.upload_bytes(array.dtype(), bytes, array.shape())?;
            }
            results.iter().try_for_each(|array| array.to_bytes().map(drop))
        })
    }
}

fn arrays_of<'a>(arg: &'a Arg<'_>) -> Vec<&'a Array> {
    match &arg.0 {
        Value::Scalar(_) | Value::Setting(_) => Vec::new(),
        Value::Array { array, .. } => vec![array],
        Value::List { arrays, .. } => arrays.to_vec(),
        Value::Lent { loan, .. } => loan.array().into_iter().collect(),
    }
}

fn lend<'a>(args: &'a [Arg<'a>], copies: &'a mut [Option<Vec<Array>>]) -> Vec<Arg<'a>> {
    let lent = args.iter().zip(copies).map(|(arg, copies)| match (&arg.0, copies.as_deref_mut()) {
        (Value::List { .. }, Some(arrays)) => arrays.into(),
        (_, Some([array])) => array.into(),
        _ => arg.clone(),
    });
    lent.collect()
}

fn specs(args: &[Arg<'_>]) -> Vec<InputSpec> {
    args.iter().map(Arg::spec).collect()
}

/// The plan that `device` runs, and its walks through memory.
fn planned(program: &Program, device: &Device, args: &[Arg<'_>]) -> Result<(Plan, Vec<Walk>)> {
    if let Some(arch) = device.arch() {
        let compiled = program.generate(&specs(args), arch)?;
        let walks = traffic::scheduled_walks(&compiled);
        return Ok((compiled.plan, walks));
    }
    let plan = cpu::plan(program, &specs(args))?;
    let walks = traffic::cpu_walks(&plan);
    Ok((plan, walks))
}

/// The memory for the arrays that live only during an unfused call.
pub(super) fn intermediate_bytes(program: &Program, device: &Device, args: &[Arg<'_>]) -> Result<u64> {
    let (plan, _) = planned(program, device, args)?;
    Ok(plan.scratch_in_sequence(1).bytes as u64)
}

/// Whether the fused and unfused plans are the same.
pub(super) fn fuses_nothing(program: &Program, device: &Device, args: &[Arg<'_>]) -> bool {
    let stages = |program: &Program| planned(program, device, args).map(|(plan, _)| plan.stages);
    stages(program) == stages(&program.unfused())
}
