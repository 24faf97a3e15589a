//! Promise 3: the same bits on every run, for any order of blocks, on any GPU, and for a row in any batch.

use fastrand::Rng;
use gpu_fuse::{ArraySpec, InputSpec, Program};
use gpu_fuse_codegen::{Arch, Gpu, generate};
use gpu_fuse_core::DType;

use crate::backend::{Backend, Uploaded, download};
use crate::case::{Case, Input, random_tensor};
use crate::corpus;
use crate::emulator::{self, Machine};
use crate::tensor::{Strided, Tensor, dense_strides};
use crate::tools::{check_each, device, on_gpu};

/// Programs whose float results would show any change in the order of additions.
const ORDER_SENSITIVE: &[&str] = &[
    "(sum(x), var(x), logsumexp(x)) @ x=f32[300001]",
    "cumsum(x) @ x=f32[600001]",
    "cumsum(x, axis = 0) @ x=f32[9000,12]",
    "sum(x * x, axis = 0) @ x=f32[3000,72]",
    "x / sum(x) @ x=f32[150000]",
    "softmax(x) @ x=f32[3,50257]",
    "let r = x * mean(x, axis = 1, keepdims = true); (r, sum(r, axis = 0)) @ x=f32[200,256]",
    "sum(x, segments = offsets) @ x=f32[60000] offsets=i32[8]:offsets=60000",
    "bincount(i, length = 7, weights = w) @ i=i32[60000]:below=7 w=f32[60000]",
    "sum(x, groups = k, length = 300) @ x=f32[3000,16] k=i64[3000]:below=300",
    "y[i] += v; @ y=f32[200,64] i=i64[1500]:below=20 v=f32[1500,64]",
];

fn all_equal(line: &str, mut runs: impl Iterator<Item = Result<Vec<Tensor>, String>>) -> Result<(), String> {
    let first = runs.next().unwrap()?;
    runs.enumerate().try_for_each(|(run, results)| match results? == first {
        true => Ok(()),
        false => Err(format!("{line}\n  run {} differs from run 0", run + 1)),
    })
}

#[test]
fn any_order_and_number_of_resident_blocks_gives_the_same_bits() {
    if !emulator::available() {
        return;
    }
    check_each(ORDER_SENSITIVE, |line| {
        let case = Case::parse(line);
        let machines = [1, 2, 7, 24].map(|resident| Machine { resident, ..Machine::new(Arch(90), resident) });
        all_equal(
            line,
            machines
                .into_iter()
                .map(|machine| Backend::Emulated(machine).run(&case).map_err(|failure| failure.to_string())),
        )
    });
}

/// Programs that a cluster of blocks runs, where the GPU has one large enough.
pub const CLUSTERED: &[&str] = &[
    "softmax(x) @ x=f32[2,131072]",
    "softmax(x) @ x=bf16[3,50257]",
    "(layer_norm(x) * w, mean(x, axis = 1)) @ x=f32[3,20000] w=f32[20000]",
    "sum(softmax(x) * y, axis = 1) @ x=f64[2,17000] y=f64[2,17000]",
    "x -= mean(x); x * x @ x=f32[40001]",
    "let s = x + transpose(y); s / sum(s) + y[0, 0] * (x - mean(transpose(y))) @ x=f32[150,200] y=f32[200,150]",
    "x * w / std(x, axis = [2, 3], keepdims = true) @ x=f32[2,2,130,132] w=f32[132]",
    "x * argmax(x, axis = 1, keepdims = true) as f32 @ x=f32[2,33000]",
    "let (a, b) = reduce((1.0 + x * 1e-4, y), (1.0, 0.0), |(a, b), (c, d)| (a * c, b * c + d)); x * b + a @ x=f32[20000] y=f32[20000]",
];

#[test]
fn a_gpu_without_clusters_gives_the_same_bits() {
    if !emulator::available() {
        return;
    }
    check_each(CLUSTERED, |line| {
        assert!(corpus::generate(line, Arch(90)).kernels[0].cluster > 1, "no cluster runs {line}");
        let case = Case::parse(line);
        let run =
            |machine| Backend::Emulated(machine).run(&case).map_err(|failure| format!("{line}\n{failure}"));
        all_equal(
            line,
            [(90, 0), (80, 1)].into_iter().map(|(arch, seed)| run(Machine::new(Arch(arch), seed))),
        )
    });
    let case = Case::parse(CLUSTERED[1]);
    let unfused =
        |arch| Backend::Emulated(Machine { fuse: false, ..Machine::new(arch, 2) }).run(&case).unwrap();
    assert!(unfused(Arch(90)) == unfused(Arch(80)));
}

#[test]
fn no_kernel_has_a_larger_cluster_than_the_gpu() {
    let program = Program::parse("softmax(x)").unwrap();
    for (len, largest_cluster, cluster) in [(131_072, 8, 8), (131_072, 4, 1), (32_768, 4, 4), (32_768, 2, 1)]
    {
        let mut gpu = Gpu::from(Arch(90));
        gpu.largest_cluster = largest_cluster;
        let x = InputSpec::Array(ArraySpec::contiguous(DType::F32, &[64, len]));
        let kernels = generate(program.graph(), &[x], gpu, true).unwrap().kernels;
        assert_eq!(Vec::from_iter(kernels.iter().map(|kernel| kernel.cluster)), [cluster]);
    }
}

#[test]
fn every_run_gives_the_same_bits() {
    check_each(ORDER_SENSITIVE, |line| {
        let case = Case::parse(line);
        let mut uploaded = Uploaded::new(device(), Program::parse(&case.program).unwrap(), &case).unwrap();
        all_equal(
            line,
            (0..100)
                .map(|_| Ok(uploaded.call().unwrap().iter().map(|array| download(array).unwrap()).collect())),
        )
    });
}

/// The data is made and compared on the device, so that a GPU can take 2^27 values a hundred times.
#[test]
fn long_scans_and_weighted_counts_repeat_exactly() {
    let len: usize = if on_gpu() { 1 << 27 } else { 1 << 20 };
    let data = Program::parse("(normal(1, [len]), (pow(uniform(2, [len]), 8) * 999.0) as i32)").unwrap();
    let [x, index] = &data.call_on(device(), &[len.into()]).unwrap()[..] else { panic!("two outputs") };
    let differences = Program::parse("count_nonzero(a != b)").unwrap();
    let arguments = [("x", x.into()), ("index", index.into())];
    for (text, inputs) in [("cumsum(x)", 1), ("bincount(index, length = 1000, weights = x)", 2)] {
        let program = Program::parse(text).unwrap();
        let run = || program.run(&arguments[..inputs]).unwrap().remove(0);
        let first = run();
        for _ in 1..100 {
            assert_eq!(
                differences.call(&[(&first).into(), (&run()).into()]).unwrap()[0].item::<i64>().unwrap(),
                0,
                "{text}"
            );
        }
    }
}

/// How one row is presented: the batch's shape, whether it lies column by column, and its offset.
type Batch = (&'static [usize], bool, usize);

/// The bits of each result's last row, where the last row of `x` is `row`.
fn last_rows(
    program: &str,
    row: &Tensor,
    (batch, by_columns, skip): Batch,
    backend: Backend,
) -> Result<Vec<Vec<u8>>, String> {
    let (shape, rows) = ([batch, &row.shape].concat(), batch.iter().product::<usize>());
    let others = Tensor::filled(row.dtype, &[rows - 1, row.len()], 1.into());
    let mut strides = dense_strides(&shape);
    if by_columns {
        strides = vec![1, rows as isize];
    }
    let x = Strided::new(
        Tensor { dtype: row.dtype, shape, bytes: [others.bytes, row.bytes.clone()].concat() },
        strides,
        skip,
    );
    let case = Case { program: program.into(), inputs: vec![("x".into(), Input::Array(x))] };
    let results = backend.run(&case).map_err(|failure| failure.to_string())?;
    Ok(results
        .into_iter()
        .map(|result| result.bytes[result.bytes.len() / rows * (rows - 1)..].to_vec())
        .collect())
}

#[test]
fn a_row_has_the_same_bits_in_any_batch() {
    const TOTALS: &str = "(sum(x as f32 * 0.3, axis = -1), var(x as f32, axis = -1))";
    const ROWS: &str = "softmax(x as f32)";
    // One stage for a single row, and several for a batch, which then cannot use clusters.
    const ROWS_AND_TOTAL: &str =
        "let s = x * sum(x * 0.3, axis = -1, keepdims = true); s + 0.0 * max(max(s, axis = -1))";
    let cases: &[(&str, DType, usize, &'static [usize])] = &[
        (TOTALS, DType::F32, 3, &[20_000]),
        (TOTALS, DType::F32, 12, &[4000]),
        (TOTALS, DType::BF16, 100, &[700]),
        (TOTALS, DType::F32, 1000, &[4200]),
        (TOTALS, DType::F16, 4096, &[20]),
        (TOTALS, DType::F32, 50_257, &[5]),
        (TOTALS, DType::F32, 300_001, &[3]),
        (ROWS, DType::F32, 12, &[4000]),
        (ROWS, DType::BF16, 1000, &[70]),
        (ROWS, DType::F32, 4099, &[1030]),
        (ROWS, DType::F32, 40_000, &[3]),
        (ROWS_AND_TOTAL, DType::F32, 20_001, &[17]),
    ];
    check_each(cases, |&(program, dtype, len, many)| {
        let row = random_tensor(dtype, &[len], "normal", &mut Rng::with_seed(5));
        let batches: [Batch; 4] = [(&[1], false, 1), (&[2, 3], false, 0), (many, false, 0), (many, true, 0)];
        Backend::both(0).into_iter().try_for_each(|backend| {
            let alone = last_rows(program, &row, (&[], false, 0), backend)?;
            batches.into_iter().try_for_each(|batch| {
                match last_rows(program, &row, batch, backend)? == alone {
                    true => Ok(()),
                    false => Err(format!(
                        "{program} of a row of {len} {dtype} changes in the batch {batch:?} on {backend:?}"
                    )),
                }
            })
        })
    });
}

/// The CPU runs a batch with another plan where some row needs a scaled sum.
#[test]
fn a_row_has_the_same_bits_beside_one_that_is_near_the_end_of_the_range() {
    let statistics = ["mean", "var", "std", "norm", "rms_norm", "layer_norm"];
    let cases = [(1.0, 1e38), (1.0, 0.0), (1e-7, 1e-30), (1e17, f32::NAN)];
    check_each(&statistics, |name| {
        let program = Program::parse(&format!("{name}(normal(1, [2, 777]) * scale, axis = 1)")).unwrap();
        let first_row = |scales: [f32; 2]| {
            let scale = device().upload(&scales)?.reshape(&[2, 1])?;
            program.call(&[(&scale).into()])?[0].index(0, 0)?.to_vec::<f32>()
        };
        let differs =
            |&(own, other): &(f32, f32)| first_row([own, own]).unwrap() != first_row([own, other]).unwrap();
        cases.into_iter().find(differs).map_or(Ok(()), |scales| Err(format!("{name} differs at {scales:?}")))
    });
}
