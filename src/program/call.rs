//! One call: its arguments are bound to the plan's buffers, then a back end runs it.
//!
//! This is the warm path. For a layout met before it does not hash or plan, and it allocates only
//! the handle of each output.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::Arc;

use gpu_fuse_core::host::Computed;
use gpu_fuse_core::plan::BufferId;
use gpu_fuse_core::{DType, InputSpec, Result, Scalar, TiVec};
use smallvec::SmallVec;

use super::Program;
use super::arguments::{check_scratch, check_target};
use super::lists::measure;
use super::prepared::{Fresh, Prepared, Work};
use crate::arg::Value;
use crate::array::layout::Layout;
use crate::gpu::Loaded;
use crate::storage::{Access, Storage, Uses};
use crate::{Arg, Array, Device, cpu, replay};

/// An argument, with the length of a filtered array known.
#[derive(Clone, Copy)]
pub(crate) enum Input<'a> {
    Scalar(Scalar),
    Setting(&'a InputSpec),
    Array { array: &'a Array, layout: &'a Arc<Layout> },
    List { arrays: &'a [&'a Array], dtype: DType, len: usize },
}

impl<'a> Input<'a> {
    #[inline]
    pub fn of(arg: &'a Arg<'_>) -> Result<Input<'a>> {
        let array = match &arg.0 {
            Value::Scalar(scalar) => return Ok(Input::Scalar(*scalar)),
            Value::Setting(setting) => return Ok(Input::Setting(setting)),
            Value::List { arrays, .. } => {
                let (dtype, len) = measure(arrays);
                return Ok(Input::List { arrays, dtype, len });
            }
            Value::Array { array, .. } => array,
            Value::Lent { loan, .. } => replay::forbid("use borrowed memory").and(loan.array())?,
        };
        Ok(Input::Array { array, layout: array.layout()? })
    }

    /// The array, or those of a list.
    #[inline]
    pub fn arrays(&self) -> &[&'a Array] {
        match self {
            Input::Array { array, .. } => std::slice::from_ref(array),
            Input::List { arrays, .. } => arrays,
            _ => &[],
        }
    }

    pub fn scalar(&self) -> Scalar {
        match self {
            Input::Scalar(scalar) => *scalar,
            _ => unreachable!("a plan reads only scalars on the host"),
        }
    }
}

/// What a back end needs to run a call.
pub(crate) struct Call<'a> {
    pub prepared: &'a Arc<Prepared>,
    /// The arguments, then the memory that the caller has allocated, if any: each output, then the scratch.
    all: &'a [Input<'a>],
    arguments: usize,
    /// The table of each list among the arguments, in their order.
    tables: &'a [Arc<Storage>],
    /// The address of the caller's scratch memory.
    pub scratch: Option<usize>,
    pub frame: &'a mut Frame,
}

/// A call's lists. A thread keeps them from call to call, so that they need no allocating.
#[derive(Default)]
pub(crate) struct Frame {
    scalars: Vec<Computed>,
    pub uniforms: Vec<u64>,
    /// The address of each of the plan's buffers. The back end fills in those that it allocates.
    pub addresses: TiVec<BufferId, usize>,
    /// What the back end has allocated.
    pub made: Vec<Arc<Storage>>,
    pub loaded: Loaded,
    /// A kernel's parameters, and the address of each.
    pub values: Vec<u64>,
    pub pointers: Vec<*mut c_void>,
}

impl<'a> Call<'a> {
    /// The buffers that the back end allocates. Where the caller has given the outputs, that leaves their lengths.
    #[inline]
    pub fn wanted(&self) -> impl Iterator<Item = &'a Fresh> + use<'a> {
        let wants_all = self.all.len() == self.arguments;
        self.prepared.fresh.iter().filter(move |fresh| wants_all || fresh.is_length)
    }

    /// The value of the argument at `position`, which is a scalar.
    pub fn scalar(&self, position: usize) -> Scalar {
        self.all[position].scalar()
    }

    /// The array at `position`, or those of a list.
    pub fn arrays(&self, position: usize) -> &'a [&'a Array] {
        self.all[position].arrays()
    }

    #[inline]
    fn arrays_from(&self, first: usize) -> impl Iterator<Item = (usize, &'a Array, &'a Layout)> + use<'a> {
        (first..).zip(&self.all[first..]).filter_map(|(position, input)| match *input {
            Input::Array { array, layout } => Some((position, array, &**layout)),
            _ => None,
        })
    }

    #[inline]
    pub fn storages(&self) -> impl Iterator<Item = &'a Storage> + use<'a> {
        let arrays = self.all.iter().flat_map(Input::arrays);
        arrays.map(|array| array.storage()).chain(self.tables).map(|storage| &**storage)
    }

    /// The storage of each array that the call was given, and how it is used.
    pub fn uses(&self) -> Uses<'a> {
        let mut uses: Uses<'a> = self.tables.iter().map(|table| (table, Access::Read)).collect();
        for (position, input) in self.all.iter().enumerate() {
            uses.extend(input.arrays().iter().map(|array| match position < self.arguments {
                true => (array.storage(), self.prepared.access(position, array)),
                false => (array.storage(), array.storage().written(array.len() * array.dtype().size())),
            }));
        }
        uses
    }

    /// Gives the plan's buffers the addresses of the arrays that the call was given.
    #[inline]
    fn bind(&mut self, takes_filtered: bool) -> Result<()> {
        let (prepared, addresses) = (self.prepared, &mut self.frame.addresses);
        let mut tables = self.tables.iter();
        addresses.clear();
        addresses.extend(prepared.sources.iter().map(
            |source| match source.map(|position| &self.all[position]) {
                Some(Input::Array { array, .. }) => array.address(),
                Some(Input::List { .. }) => tables.next().map_or(0, |table| table.address),
                _ => 0,
            },
        ));
        if self.all.len() == self.arguments {
            return Ok(());
        }
        let mut targets = self.arrays_from(self.arguments);
        let buffers = prepared.fresh.iter().filter(|fresh| !fresh.is_length);
        for (output, (((wanted, filtered), fresh), (_, array, layout))) in
            prepared.outputs.iter().zip(buffers).zip(&mut targets).enumerate()
        {
            check_target(output, wanted, filtered.is_some() && !takes_filtered, array, layout)?;
            self.frame.addresses[fresh.buffer] = array.address();
        }
        if let Some((_, scratch, layout)) = targets.next() {
            check_scratch(prepared.scratch_bytes(), scratch, layout)?;
            self.scratch = Some(scratch.address());
        }
        Ok(())
    }
}

/// The memory that the caller has allocated for a call: none, or an array for each output and perhaps one for scratch.
#[derive(Clone, Copy, Default)]
pub(super) struct Targets<'a, 'b> {
    pub arrays: &'a [&'b mut Array],
    /// Whether the caller will ask for the lengths of filtered outputs, without which those are no use.
    pub take_filtered: bool,
}

/// The arrays that a call returns.
pub(super) struct Outputs<'a> {
    layouts: std::slice::Iter<'a, (Arc<Layout>, Option<usize>)>,
    made: std::vec::Drain<'a, Arc<Storage>>,
}

impl Outputs<'_> {
    /// For a call into the caller's arrays, the `i64` that holds the length of each filtered output.
    pub fn lengths(self) -> Vec<Arc<Storage>> {
        self.made.collect()
    }
}

impl Iterator for Outputs<'_> {
    type Item = Array;

    #[inline]
    fn next(&mut self) -> Option<Array> {
        let (layout, filtered) = self.layouts.next()?;
        let (storage, layout) = (self.made.next()?, layout.clone());
        Some(if let Some(axis) = *filtered {
            Array::filtered(storage, layout, axis, self.made.next()?)
        } else {
            Array::new(storage, layout)
        })
    }
}

/// What a thread keeps between calls.
#[derive(Default)]
struct ThreadCache {
    /// The layout that each of a few programs last met on this thread, which is found with no lock.
    last: [Option<Arc<Prepared>>; 32],
    frame: Frame,
}

thread_local! {
    /// Taken for the length of a call. A call from a destructor meanwhile makes its own.
    static THREAD_CACHE: Cell<Option<Box<ThreadCache>>> = const { Cell::new(None) };
}

impl Program {
    /// Runs the program, into `targets` if there are any, and gives what `collect` makes of the outputs.
    #[inline]
    pub(super) fn execute<T>(
        &self,
        device: Option<&Device>,
        args: &[Arg<'_>],
        targets: Targets<'_, '_>,
        collect: impl FnOnce(Outputs<'_>) -> T,
    ) -> Result<T> {
        let mut cache = THREAD_CACHE.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let ThreadCache { last, frame } = &mut *cache;
        let last = &mut last[self.recent.id % last.len()];
        let mut done = self.dispatch(device, args, targets, last, frame);
        for arg in args {
            if let Value::Lent { loan, .. } = &arg.0 {
                done = done.and(loan.end());
            }
        }
        let layouts = last.as_ref().map_or(&[][..], |prepared| &prepared.outputs).iter();
        let outputs = Outputs { layouts, made: frame.made.drain(..) };
        let result = done.map(|()| collect(outputs));
        frame.loaded.clear();
        let _ = THREAD_CACHE.try_with(|cell| cell.set(Some(cache)));
        result
    }

    /// Runs the program. It leaves in `last` what it ran, and in `frame` what that made.
    fn dispatch(
        &self,
        device: Option<&Device>,
        args: &[Arg<'_>],
        targets: Targets<'_, '_>,
        last: &mut Option<Arc<Prepared>>,
        frame: &mut Frame,
    ) -> Result<()> {
        self.expect_arguments(args.len())?;
        let mut all = SmallVec::<[Input<'_>; 12]>::new();
        for arg in args {
            all.push(Input::of(arg)?);
        }
        for target in targets.arrays {
            all.push(Input::Array { array: target, layout: target.layout()? });
        }
        let (all, inputs) = (&all[..], &all[..args.len()]);

        let automatic;
        let device = match self.choose_device(device, all)? {
            Some(device) => device,
            None => {
                automatic = replay::capturing_device().map_or_else(Device::auto, Ok)?;
                &automatic
            }
        };
        self.check_assigned(args, all)?;
        let has_lists = inputs.iter().any(|input| matches!(input, Input::List { .. }));
        if has_lists {
            self.check_lists(all)?;
        }
        last.take_if(|last| last.program != self.recent.id || !last.suits(device, inputs));
        loop {
            let prepared = match last {
                Some(prepared) => prepared,
                None => last.insert(self.recent.get(self, device, inputs, &mut frame.loaded)?),
            };
            if !prepared.host.steps.is_empty() {
                let scalar = |position: usize| inputs[position].scalar();
                let evaluated = prepared.host.evaluate(scalar, &mut frame.scalars, &mut frame.uniforms);
                evaluated.map_err(|error| self.graph.locate(error))?;
            }
            let tables = &if has_lists { prepared.tables.of(device, inputs)? } else { Vec::new() };
            let mut call = Call { prepared, all, arguments: args.len(), tables, scratch: None, frame };
            call.bind(targets.take_filtered)?;
            let (Work::Cuda(launches), Some(stream)) = (&prepared.work, device.stream()) else {
                return cpu::run(device, &mut call);
            };
            if launches.run(stream, &mut call)? {
                return Ok(());
            }
            // A kernel has been unloaded. Those that the program gives next are held, so this happens once.
            frame.made.clear();
            frame.loaded.clear();
            *last = None;
        }
    }
}
