//! Macro, text and builder give one graph and the same bytes of CUDA, in this process and in any other.

use std::process::Command;

use gpu_fuse::builder::{Builder, Index};
use gpu_fuse::{Arch, ArraySpec, DType, InputSpec, Program, program};

/// One program from each front end: macro, text, builder.
type Trio = [Program; 3];

macro_rules! trio {
    ({ $($tokens:tt)* }, |$b:ident $(, $input:ident)*| $build:expr) => {
        [
            Program::from(program! { $($tokens)* }.unwrap().graph().clone()),
            Program::parse(stringify!($($tokens)*)).unwrap(),
            Program::build(|$b: &Builder| {
                $(let $input = $b.input(stringify!($input));)*
                $build.into_iter().for_each(|output| $b.output(output));
            })
            .unwrap(),
        ]
    };
}

#[rustfmt::skip]
fn corpus() -> Vec<Trio> {
    vec![
        trio!({ sum(abs(x)) }, |b, x| [x.abs().sum()]),
        trio!({ silu(x) * y }, |b, y, x| [x.silu() * y]),
        trio!({ #![fast_math] exp(x) * k + 1. }, |b, k, x| { b.fast_math(); [x.exp() * k + 1.0] }),
        trio!({ if x > 0.0 { x as f16 } else if x < -1e-3 { -INF } else { NAN } }, |b, x| {
            [x.gt(0.0).select(x.cast(DType::F16), x.lt(-1e-3).select(-f64::INFINITY, f64::NAN))]
        }),
        trio!({ (i << 2 | 0xff) % 7u8 }, |b, i| [((i << 2) | 255) % b.literal(7).cast(DType::U8)]),
        trio!({ let cdf = |d| 0.5 + 0.5 * erf(d); cdf(x) - y.map(cdf) }, |b, x, y| {
            let [second, first] = [y, x].map(|d| 0.5 + 0.5 * d.erf());
            [first - second]
        }),
        trio!({ (mean(x), var(x, ddof = 1), argmax(abs(x - y))) }, |b, x, y| {
            [x.mean(), x.var().ddof(1), (x - y).abs().argmax()]
        }),
        trio!({ x / sqrt(sum(x * x)) }, |b, x| [x / (x * x).sum().sqrt()]),
        trio!({
            let h = x + y;
            (h, h * rsqrt(mean(h * h, axis = -1, keepdims = true) + k) * w)
        }, |b, w, k, x, y| {
            let h = x + y;
            [h, h * ((h * h).mean().keepdims(true).axis(-1) + k).rsqrt() * w]
        }),
        trio!({ (softmax(x, axis = -1), sum(x * y, axis = 0)) }, |b, x, y| [x.softmax().axis(-1), (x * y).sum().axis(0)]),
        trio!({ x[1..-1, ..;2] + transpose(y)[None, ..32, 0] }, |b, x, y| {
            [x.slice((Index::range(1, -1), Index::from(..).step(2))) + y.transpose().slice((Index::NEW_AXIS, ..32, 0))]
        }),
        trio!({ concatenate([flip(w), roll(w, 3), reshape(x, [-1])]) }, |b, w, x| {
            [b.concatenate([w.flip(), w.roll(3), x.reshape([-1])])]
        }),
        trio!({ max(windows(pad(x, 1, mode = "reflect"), [3, 3], step = 2), axis = [-2, -1]) }, |b, x| {
            [x.pad(1).mode("reflect").windows([3, 3]).step(2).max().axis([-2, -1])]
        }),
        trio!({ let [_, n] = shape(x); stack([x[..., 0], w / n], axis = 1) * array([0.1, k]) }, |b, x, w, k| {
            let [_, n] = x.shape().unpack();
            [b.stack([x.slice((Index::ELLIPSIS, 0)), w / n]).axis(1) * b.array([b.literal(0.1), k])]
        }),
        trio!({ take(x, i, axis = 0) * uniform(7, [size(w)]) + arange(64) }, |b, x, i, w| {
            [x.take(i).axis(0) * b.uniform(7, [w.size()]) + b.arange(64)]
        }),
        trio!({ reduce(i, 0, |a, b| if b != 0 { b } else { a }) }, |b, i| [i.reduce(0, |p, q| q.ne(0).select(q, p))]),
        trio!({
            let (_, h) = scan((x, y), (1.0, 0.0), |(a1, b1), (a2, b2)| (a1 * a2, b1 * a2 + b2), axis = 1);
            h
        }, |b, x, y| [b.scan([x, y], [1.0, 0.0], |[a1, b1], [a2, b2]| [a1 * a2, b1 * a2 + b2])[1].axis(1)]),
        trio!({ max(cummax(w) - cumsum(w, reverse = true)) }, |b, w| [(w.cummax() - w.cumsum().reverse(true)).max()]),
        trio!({ filter(x * y, x > 0.5) }, |b, x, y| [(x * y).filter(x.gt(0.5))]),
        trio!({ histogram(x, bins = 16, min = -4.0, max = k) }, |b, x, k| [x.histogram(16, -4.0, k)]),
        trio!({ (sum(w, segments = i), bincount(i, length = 8, weights = w)) }, |b, w, i| {
            [w.sum().segments(i), i.bincount(8).weights(w)]
        }),
        trio!({ (softmax(w, segments = i), cumsum(w, reverse = true, segments = i)) }, |b, w, i| {
            [w.softmax().segments(i), w.cumsum().reverse(true).segments(i)]
        }),
        trio!({ y *= k; x -= y; sum(x) }, |b, x, y, k| [b.assign(x, x - b.assign(y, y * k)).sum()]),
    ]
}

fn cuda(program: &Program) -> String {
    let spec = |name: &String| match name.as_str() {
        "k" => InputSpec::Scalar(0.5.into()),
        "i" => InputSpec::Array(ArraySpec::contiguous(DType::I32, &[64])),
        "w" => InputSpec::Array(ArraySpec::contiguous(DType::F32, &[64])),
        _ => InputSpec::Array(ArraySpec::contiguous(DType::F32, &[64, 64])),
    };
    let source =
        program.cuda_source(&program.inputs().iter().map(spec).collect::<Vec<_>>(), Arch(90)).unwrap();
    assert!(source.contains("__global__"), "no kernel for `{}`", program.graph());
    source
}

#[test]
fn all_give_one_graph() {
    for [from_macro, parsed, built] in corpus() {
        for other in [from_macro, built] {
            assert!(other.graph() == parsed.graph(), "`{}` is not `{}`", other.graph(), parsed.graph());
        }
    }
}

#[test]
fn all_give_the_same_cuda() {
    for [from_macro, parsed, built] in corpus() {
        let expected = cuda(&parsed);
        assert!(cuda(&from_macro) == expected && cuda(&built) == expected, "{}", parsed.graph());
    }
}

/// A new process has new hash seeds and new addresses. The test runs itself in one, which writes its CUDA out.
#[test]
fn fresh_processes_give_the_same_cuda() {
    const REPORT: &str = "FUSE_TEST_CUDA_REPORT";
    let sources = |front_end: usize| corpus().iter().map(|trio| cuda(&trio[front_end])).collect::<String>();
    if let Some(path) = std::env::var_os(REPORT) {
        return std::fs::write(path, sources(0)).unwrap();
    }
    let expected = sources(1);
    for _ in 0..2 {
        let report = tempfile::NamedTempFile::new().unwrap();
        let child = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "front_ends::fresh_processes_give_the_same_cuda"])
            .env(REPORT, report.path())
            .output()
            .unwrap();
        assert!(child.status.success(), "{}", String::from_utf8_lossy(&child.stdout));
        assert!(std::fs::read_to_string(report.path()).unwrap() == expected);
    }
}
