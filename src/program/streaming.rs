//! Running a program over host data that need not fit on the device.
//!
//! The data is cut along its first axis into chunks. A few workers, each a thread with a stream of its
//! own, take chunks in turn, so one worker's copies overlap another's kernels and copies back.

use std::ops::Range;

use gpu_fuse_codegen::Compiled;
use gpu_fuse_core::plan::Role;
use gpu_fuse_core::shards::Step;
use gpu_fuse_core::{ArraySpec, DType, Error, ErrorKind, InputSpec, Result};
use parking_lot::Mutex;

use super::Program;
use crate::array::layout::Layout;
use crate::cuda::allocation_size;
use crate::host_memory::zeroed_vec;
use crate::{Arg, Array, Device, Element};

/// Enough to keep the link busy in both directions while a kernel runs.
const WORKERS: usize = 3;
/// Larger chunks copy no faster, and take longer to fill the pipeline.
const LARGEST_CHUNK: usize = 32 << 20;

/// Row-major host data for [`Program::stream`], which cuts it along its first axis.
#[derive(Clone, Debug)]
pub struct HostArray<'a> {
    dtype: DType,
    bytes: &'a [u8],
    shape: Vec<usize>,
}

impl<'a> HostArray<'a> {
    /// One-dimensional data.
    pub fn new<T: Element>(values: &'a [T]) -> HostArray<'a> {
        HostArray::shaped(values, &[values.len()])
    }

    /// Data of `shape`, which must have at least one axis and as many elements as `values`.
    pub fn shaped<T: Element>(values: &'a [T], shape: &[usize]) -> HostArray<'a> {
        HostArray { dtype: T::DTYPE, bytes: bytemuck::cast_slice(values), shape: shape.to_vec() }
    }

    fn row_bytes(&self) -> usize {
        self.shape[1..].iter().product::<usize>() * self.dtype.size()
    }

    fn shape_of(&self, rows: usize) -> Vec<usize> {
        [&[rows], &self.shape[1..]].concat()
    }
}

/// Host memory for one output of [`Program::stream_into`].
#[derive(Debug)]
pub struct HostOutput<'a> {
    dtype: DType,
    bytes: &'a mut [u8],
}

impl<'a> HostOutput<'a> {
    /// Room for the output's elements, in row-major order.
    pub fn new<T: Element + bytemuck::Pod>(values: &'a mut [T]) -> HostOutput<'a> {
        HostOutput::bytes(T::DTYPE, bytemuck::cast_slice_mut(values))
    }

    /// Room for their bytes. A `bool` is a byte that is 0 or 1.
    pub fn bytes(dtype: DType, bytes: &'a mut [u8]) -> HostOutput<'a> {
        HostOutput { dtype, bytes }
    }
}

impl Program {
    /// Runs a program that reduces along the first axis of `host`, a chunk at a time, in at most
    /// `budget` bytes of `device`'s memory. `args` are its other inputs.
    ///
    /// ```
    /// use gpu_fuse::{Device, HostArray, Program};
    ///
    /// let values: Vec<i32> = (0..1_000_000).collect();
    /// let program = Program::parse("sum(x * scale)")?;
    /// let host = [("x", HostArray::new(&values))];
    /// let outputs = program.stream(&Device::auto()?, 1 << 20, &host, &[("scale", 2.into())])?;
    /// assert_eq!(outputs[0].item::<i64>()?, 999_999_000_000);
    /// # Ok::<(), gpu_fuse::Error>(())
    /// ```
    pub fn stream(
        &self,
        device: &Device,
        budget: usize,
        host: &[(&str, HostArray<'_>)],
        args: &[(&str, Arg<'_>)],
    ) -> Result<Vec<Array>> {
        let feed = Feed::new(self, host, args)?;
        let sharded = self.sharded(&feed.names)?;
        let (chunks, compiled) = feed.cut(&sharded.partial, device, budget)?;
        let shape = [chunks.len(), compiled.plan.outputs[0].shape[1]];
        let bytes = Layout::dense(DType::U64, &shape)?.bytes();
        if bytes > budget / 2 {
            return Err(over_budget(budget, &format!("the states of its chunks take {bytes}")));
        }
        let mut words = zeroed_vec::<u64>(bytes / DType::U64.size())?;
        let work = chunks.into_iter().zip(words.chunks_mut(shape[1].max(1)));
        on_workers(device, work, |stream, (rows, words)| {
            feed.call(stream, rows, |args| sharded.partial_on(Some(stream), args))?.download_into(words)
        })?;
        let states = device.upload_shaped(&words, &shape)?;
        feed.call(device, 0..0, |args| sharded.merge(args, &states))
    }

    /// Runs a program whose outputs have a row for each row of `host`, a chunk at a time, in at most
    /// `budget` bytes of `device`'s memory, and writes them to `outputs`. `args` are its other inputs.
    pub fn stream_into(
        &self,
        device: &Device,
        budget: usize,
        host: &[(&str, HostArray<'_>)],
        args: &[(&str, Arg<'_>)],
        outputs: &mut [HostOutput<'_>],
    ) -> Result<()> {
        self.expect_outputs(outputs.len())?;
        let feed = Feed::new(self, host, args)?;
        let program = self.step(&feed.names, Step::Rows)?;
        let (chunks, Compiled { plan, .. }) = feed.cut(&program, device, budget)?;
        let mut rest = Vec::new();
        for (number, (given, output)) in outputs.iter_mut().zip(&plan.outputs).enumerate() {
            let shape = [&[feed.rows], &output.shape[1..]].concat();
            let whole = Layout::dense(plan.buffers[output.buffer].dtype, &shape)?;
            if (given.dtype, given.bytes.len()) != (whole.dtype, whole.bytes()) {
                let room = format!("{}[{}]", given.dtype, given.bytes.len() / given.dtype.size());
                let message = format!("output {number} is {}{shape:?}, but its slice is {room}", whole.dtype);
                return Err(Error::new(ErrorKind::Argument, message));
            }
            rest.push((whole.bytes() / feed.rows.max(1), &mut *given.bytes));
        }
        let work = chunks.into_iter().map(|rows| {
            let cut = rest.iter_mut().filter_map(|(row, rest)| rest.split_off_mut(..*row * rows.len()));
            let parts: Vec<_> = cut.collect();
            (rows, parts)
        });
        on_workers(device, work, |stream, (rows, parts)| {
            let results = feed.call(stream, rows, |args| program.call_on(stream, args))?;
            results.iter().zip(parts).try_for_each(|(result, part)| result.read(result.layout()?, part))
        })
    }
}

#[derive(Clone)]
enum Source<'a> {
    Host(&'a HostArray<'a>),
    Whole(Arg<'a>),
}

/// A streamed program's inputs.
struct Feed<'a> {
    /// Those that are on the host.
    names: Vec<&'a str>,
    /// All of them, in the program's order.
    sources: Vec<Source<'a>>,
    rows: usize,
    row_bytes: usize,
}

impl<'a> Feed<'a> {
    fn new(
        program: &Program,
        host: &'a [(&str, HostArray<'_>)],
        args: &[(&'a str, Arg<'a>)],
    ) -> Result<Feed<'a>> {
        crate::replay::forbid("stream host data")?;
        let Some(&rows) = host.first().and_then(|(_, array)| array.shape.first()) else {
            return Err(Error::new(
                ErrorKind::Argument,
                "streaming needs a host array with at least one axis",
            ));
        };
        for (name, array) in host {
            let layout = Layout::dense(array.dtype, &array.shape)?;
            crate::array::expect_len(&layout, array.bytes.len() / array.dtype.size())?;
            if array.shape.first() != Some(&rows) {
                let message =
                    format!("`{}` has {rows} rows, but `{name}` has shape {:?}", host[0].0, array.shape);
                return Err(Error::new(ErrorKind::Shape, message)
                    .with_help("host arrays are cut together; upload an input that every row shares"));
            }
        }
        let cut = host.iter().map(|(name, array)| (*name, Source::Host(array)));
        let named: Vec<_> =
            cut.chain(args.iter().map(|(name, arg)| (*name, Source::Whole(arg.clone())))).collect();
        Ok(Feed {
            names: host.iter().map(|(name, _)| *name).collect(),
            sources: program.in_order(&named)?,
            rows,
            row_bytes: host.iter().fold(0, |bytes, (_, array)| bytes.saturating_add(array.row_bytes())),
        })
    }

    /// The rows of each chunk, and `program` as it runs on the first. There is at least one chunk.
    fn cut(
        &self,
        program: &Program,
        device: &Device,
        budget: usize,
    ) -> Result<(Vec<Range<usize>>, Compiled)> {
        // The last chunk is shorter, so it may not reuse its worker's memory.
        let share = budget / (WORKERS + 1);
        let mut rows = (share.min(LARGEST_CHUNK) / self.row_bytes.max(1)).max(1).min(self.rows);
        loop {
            let spec = |source: &Source<'_>| match source {
                Source::Host(array) => {
                    InputSpec::Array(ArraySpec::contiguous(array.dtype, &array.shape_of(rows)))
                }
                Source::Whole(arg) => arg.spec(),
            };
            let specs: Vec<_> = self.sources.iter().map(spec).collect();
            let compiled = program.generate(&specs, device.arch().unwrap_or_default())?;
            let needed = self.footprint(&compiled, rows);
            if needed <= share {
                let starts = (0..self.rows.max(1)).step_by(rows.max(1));
                return Ok((starts.map(|start| start..self.rows.min(start + rows)).collect(), compiled));
            }
            if rows <= 1 {
                return Err(over_budget(
                    budget,
                    &format!("one row at a time takes {}", needed * (WORKERS + 1)),
                ));
            }
            rows =
                ((rows as u128 * share as u128 / needed as u128) as usize).clamp(1, rows - rows.div_ceil(16));
        }
    }

    /// The device memory that one chunk takes.
    fn footprint(&self, compiled: &Compiled, rows: usize) -> usize {
        let inputs = self.hosts().map(|array| array.row_bytes() * rows);
        let outputs = compiled.plan.buffers.iter().filter(|buffer| buffer.role == Role::Output);
        let work = [compiled.scratch_bytes, crate::cuda::counter_size(compiled)];
        inputs
            .chain(outputs.map(|buffer| buffer.len * buffer.dtype.size()))
            .chain(work)
            .map(allocation_size)
            .sum()
    }

    fn hosts(&self) -> impl Iterator<Item = &HostArray<'a>> {
        self.sources
            .iter()
            .filter_map(|source| if let Source::Host(array) = source { Some(*array) } else { None })
    }

    /// Uploads `rows`, and gives `call` the arguments for them.
    fn call<T>(
        &self,
        device: &Device,
        rows: Range<usize>,
        call: impl FnOnce(&[Arg<'_>]) -> Result<T>,
    ) -> Result<T> {
        let upload = |array: &HostArray<'_>| {
            let bytes = &array.bytes[rows.start * array.row_bytes()..rows.end * array.row_bytes()];
            device.filled(Layout::dense(array.dtype, &array.shape_of(rows.len()))?, bytes)
        };
        let chunks = self.hosts().map(upload).collect::<Result<Vec<_>>>()?;
        let mut chunks = chunks.iter();
        let args = self.sources.iter().filter_map(|source| match source {
            Source::Host(_) => chunks.next().map(Arg::from),
            Source::Whole(arg) => Some(arg.clone()),
        });
        call(&args.collect::<Vec<_>>())
    }
}

fn over_budget(budget: usize, need: &str) -> Error {
    Error::new(ErrorKind::Limit, format!("the budget is {budget} bytes, but {need}"))
        .with_help("give the stream a larger budget")
}

/// Does each piece of `work` on one of a few streams of `device`. A failure stops the rest.
fn on_workers<W>(
    device: &Device,
    work: impl Iterator<Item = W> + Send,
    run: impl Fn(&Device, W) -> Result<()> + Sync,
) -> Result<()> {
    let (work, failure) = (Mutex::new(work), std::sync::OnceLock::new());
    let worker = || {
        let next = || failure.get().is_none().then(|| work.lock().next()).flatten();
        let done = device
            .new_stream()
            .and_then(|stream| std::iter::from_fn(next).try_for_each(|piece| run(&stream, piece)));
        let _ = done.map_err(|error| failure.set(error));
    };
    std::thread::scope(|scope| {
        for _ in 1..WORKERS {
            // With no thread to be had, the other workers do the work.
            let _ = std::thread::Builder::new().spawn_scoped(scope, worker);
        }
        worker();
    });
    failure.into_inner().map_or(Ok(()), Err)
}
