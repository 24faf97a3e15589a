//! Runs plans of every tile shape, and checks them against loops that are plainly right.

mod arithmetic;
mod bools;
mod choices;
mod interrupts;
mod order;
mod products;
mod scatters;
mod segments;
mod sorts;
mod views;

use bytemuck::Pod;
use gpu_fuse_core::plan::{BufferId, Role};
use gpu_fuse_core::{ArraySpec, DType, InputSpec, Plan, Result, TiVec, syntax};
use gpu_fuse_cpu::{Executable, PLAN_OPTIONS};

/// Rows and items that reach each kind of tile and task, whole and ragged.
const SHAPES: &[[usize; 2]] = &[
    [1, 2],
    [1, 1000],
    [1, 4096],
    [1, 5001],
    [1, 700_001],
    [3, 100_003],
    [5, 7],
    [33, 65],
    [64, 64],
    [70, 9000],
    [300, 2049],
    [1000, 12],
    [900, 5],
    [700, 15],
    [333, 26],
    [150, 33],
    [1024, 600],
    [2500, 31],
    [100_001, 3],
];

/// An input: some memory, and a view of it.
struct View {
    bytes: Vec<u64>,
    spec: ArraySpec,
    first: usize,
}

impl View {
    fn dense<T: Pod>(dtype: DType, values: &[T], shape: &[usize]) -> View {
        let mut bytes = vec![0u64; size_of_val(values).div_ceil(8)];
        bytemuck::cast_slice_mut(&mut bytes)[..values.len()].copy_from_slice(values);
        View { bytes, spec: ArraySpec::contiguous(dtype, shape), first: 0 }
    }

    /// The row-major matrix `values`, laid out in memory in each of several ways.
    fn layouts<T: Pod>(dtype: DType, values: &[T], [rows, items]: [usize; 2]) -> [View; 4] {
        let (m, n) = (rows as isize, items as isize);
        [([n, 1], 0), ([1, m], 0), ([2 * n + 1, 2], 3), ([-n, -1], m * n - 1)].map(|(strides, first)| {
            let mut memory = vec![T::zeroed(); 3 * values.len() + 3];
            for (k, &value) in values.iter().enumerate() {
                let k = k as isize;
                memory[(first + k / n * strides[0] + k % n * strides[1]) as usize] = value;
            }
            let mut view = View::dense(dtype, &memory, &[rows, items]);
            (view.spec.strides, view.first) = (strides.to_vec(), first as usize);
            view
        })
    }
}

/// The bytes of each output of `program`. Its inputs are named `a`, `b` and so on.
fn try_run(program: &str, inputs: &mut [&mut View], threads: usize) -> Result<Vec<Vec<u8>>> {
    let graph = syntax::parse(program)?;
    let order: Vec<usize> =
        graph.inputs().iter().map(|name| usize::from(name.as_bytes()[0] - b'a')).collect();
    let specs: Vec<_> = order.iter().map(|&k| InputSpec::Array(inputs[k].spec.clone())).collect();
    let plan = Plan::new(&graph, &specs, PLAN_OPTIONS)?;
    let mut uniforms = Vec::new();
    plan.host.evaluate(|_| unreachable!("all inputs are arrays"), &mut Vec::new(), &mut uniforms)?;
    // The pattern shows up any element that is not written.
    let mut memory: TiVec<BufferId, _> =
        plan.buffers.iter().map(|buffer| vec![u64::MAX / 3; buffer.len]).collect();
    let mut buffers = Vec::new();
    for (buffer, memory) in plan.buffers.iter().zip(&mut memory) {
        buffers.push(match buffer.role {
            Role::Input(position) => {
                let input = &mut inputs[order[position]];
                input.bytes.as_mut_ptr().cast::<u8>().wrapping_add(input.first * buffer.dtype.size())
            }
            _ => memory.as_mut_ptr().cast(),
        });
    }
    let prepare = if threads == 1 { Executable::portable } else { Executable::new };
    let executable = prepare(&plan).with_threads(threads.try_into().unwrap());
    // SAFETY: each view is within its memory, and each other buffer has at least its length.
    unsafe { executable.run(&buffers, &uniforms) }?;
    let bytes = |output: &gpu_fuse_core::plan::Output| {
        let len = output.length.map_or(output.shape.iter().product(), |length| memory[length][0] as usize);
        bytemuck::cast_slice(&memory[output.buffer])[..len * plan.buffers[output.buffer].dtype.size()]
            .to_vec()
    };
    Ok(plan.outputs.iter().map(bytes).collect())
}

/// The outputs of `program`, after checking that one thread with portable instructions and five
/// with the best give the same bytes.
fn run<T: Pod>(program: &str, inputs: &mut [&mut View]) -> Vec<Vec<T>> {
    let [alone, together] = [1, 5].map(|threads| try_run(program, inputs, threads).unwrap());
    assert!(alone == together, "`{program}` depends on the threads or instructions");
    alone.iter().map(|bytes| bytemuck::pod_collect_to_vec(bytes)).collect()
}

/// Names the first difference, as the arrays are too long to print.
#[track_caller]
fn assert_same<T: PartialEq + std::fmt::Debug>(got: &[T], wanted: &[T], input: &View) {
    let spec = &input.spec;
    assert_eq!(got.len(), wanted.len(), "{spec:?}");
    if let Some(k) = got.iter().zip(wanted).position(|(got, wanted)| got != wanted) {
        panic!("element {k} is {:?}, not {:?}, for {spec:?}", got[k], wanted[k]);
    }
}

fn words(seed: u64, len: usize) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| random.u32(..)).collect()
}

/// Floats from -1 to 1.
fn floats(seed: u64, len: usize) -> Vec<f32> {
    words(seed, len).into_iter().map(|word| word as i32 as f32 / i32::MAX as f32).collect()
}
