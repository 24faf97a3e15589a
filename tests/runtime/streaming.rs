//! Shards, and host data that is streamed through the device.

use gpu_fuse::{Array, DType, ErrorKind, HostArray, HostOutput, Result};

use crate::{device, one, program, refused};

fn as_f64(array: &Array) -> Result<Vec<f64>> {
    one(&program("x as f64"), &[array.into()])?.to_vec()
}

#[track_caller]
fn assert_close(text: &str, got: &[Array], whole: &[Array]) -> Result<()> {
    assert_eq!(got.len(), whole.len());
    for (got, whole) in got.iter().zip(whole) {
        assert_eq!((got.dtype(), got.shape()), (whole.dtype(), whole.shape()), "{text}");
        for (got, whole) in as_f64(got)?.into_iter().zip(as_f64(whole)?) {
            assert!((got - whole).abs() <= 1e-9 * whole.abs(), "{text}: {got}, not {whole}");
        }
    }
    Ok(())
}

fn noise(len: usize) -> Vec<f64> {
    let mut rng = fastrand::Rng::with_seed(7);
    (0..len).map(|_| 1000.0 + f64::from(rng.i32(-5000..5000)) / 16.0).collect()
}

#[test]
fn merged_shards_agree_with_the_whole() -> Result<()> {
    let device = device();
    let x = device.upload_shaped(&noise(3000), &[1000, 3])?;
    for text in [
        "(sum(x), mean(x), var(x, ddof = 1), std(x, axis = 0), norm(x), logsumexp(x))",
        "(argmax(x), argmin(x, axis = 0), max(x, axis = 0, keepdims = true), min(x), argmax(floor(x / 100)))",
        "(any(x > 1312), all(x > 700), count_nonzero(x > 1000), sum(-(x as i8)), max(-(x as i32)), prod(x / 1000))",
        "let (_, n) = shape(x); sum(x[..., -1]) / n + sum(x[.., 1.., ...]) * sum(full(shape(x)[1..], shape(x)[-1]))",
        "sum(max(windows(pad(x, 1, axis = 1, mode = \"wrap\"), 2), axis = -1) * array([1, 2, 3, 4]), axis = 0)",
        "(max(stack([x, -x], axis = -1), axis = 0), min(concatenate([x, x * x], axis = 1), axis = 0))",
        "sum(matmul(x, array([[1, 2], [3, 4], [5, 6]])), axis = 0)",
        "sum(max(x, axis = 1)) / mean(softmax(x / 100)[.., 0])",
        "reduce((x as u64 | 1, x as u64), (1, 0), |(a, b), (c, d)| (a * c, b * c + d))",
    ] {
        let sharded = program(text).sharded(&["x"])?;
        let mut words = Vec::new();
        let shards = [0..1, 1..400, 400..400, 400..1000].map(|rows| x.slice(0, rows).unwrap());
        for shard in &shards {
            words.extend(sharded.partial(&[shard.into()])?.to_vec::<u64>()?);
        }
        let merged =
            sharded.merge(&[(&shards[1]).into()], &device.upload_shaped(&words, &[4, words.len() / 4])?)?;
        assert_close(text, &merged, &program(text).call(&[(&x).into()])?)?;
    }
    Ok(())
}

#[test]
fn a_streamed_reduction_agrees_with_the_whole() -> Result<()> {
    let (device, values) = (device(), noise(300_003));
    let text = "(var(x * w), argmax(x), max(x), mean(x, axis = 0) * k)";
    let (x, w) = (device.upload_shaped(&values, &[100_001, 3])?, device.upload(&[1.0, 2.0, 3.0])?);
    let args = [("w", (&w).into()), ("k", 2.into())];
    let whole = program(text).run(&[&args[..], &[("x", (&x).into())]].concat())?;
    for budget in [1 << 20, usize::MAX] {
        let host = [("x", HostArray::shaped(&values, &[100_001, 3]))];
        assert_close(text, &program(text).stream(&device, budget, &host, &args)?, &whole)?;
    }
    let nothing = program("sum(x)").stream(&device, 1 << 20, &[("x", HostArray::new::<f32>(&[]))], &[])?;
    assert_eq!(nothing[0].item::<f32>()?, 0.0);
    Ok(())
}

#[test]
fn a_streamed_map_fills_its_outputs() -> Result<()> {
    let (device, rows) = (device(), 100_003);
    let (x, mut y) = (noise(2 * rows), device.pinned::<i32>(rows)?);
    y.iter_mut().zip(0..).for_each(|(y, n)| *y = n);
    let (mut sums, mut odd) = (vec![0.0; rows], vec![9; rows]);
    let host = [("x", HostArray::shaped(&x, &[rows, 2])), ("y", HostArray::new(&y))];
    let mut outputs = [HostOutput::new(&mut sums), HostOutput::bytes(DType::Bool, &mut odd)];
    program("(sum(x, axis = 1) + y, y % 2 == 1)").stream_into(&device, 1 << 20, &host, &[], &mut outputs)?;
    assert!((0..rows).all(|n| sums[n] == x[2 * n] + x[2 * n + 1] + n as f64 && odd[n] == n as u8 % 2));
    Ok(())
}

#[test]
fn what_cannot_be_streamed_is_refused() {
    let (device, values) = (device(), vec![0; 6000]);
    let host = [("x", HostArray::shaped(&values, &[2, 3000]))];
    let reduce = |text, budget| program(text).stream(&device, budget, &host, &[]);
    for text in ["sum(x - mean(x))", "sum(cumsum(x, axis = 0))", "sum(x[1..])", "x + 1", "sum(flip(x) * x)"] {
        refused(reduce(text, 1 << 20), ErrorKind::Shape, "a shard at a time");
    }
    for text in [
        "sum(x[..., 0, ..])",
        "sum(x[None, ...])",
        "sum(x * shape(x)[0])",
        "let (m, _) = shape(x); sum(x * m)",
        "sum(x) + sum(full(shape(x)[..1], 1))",
        "sum(array(shape(x)))",
        "sum([x, 1][0])",
        "sum(pad(x, 1))",
        "sum(windows(x, [1, 2]))",
        "sum(stack([x, x], axis = -3))",
        "sum(concatenate([x, x]))",
    ] {
        refused(reduce(text, 1 << 20), ErrorKind::Shape, "a shard at a time");
    }
    refused(reduce("x + 1", 1 << 20), ErrorKind::Shape, "use `stream_into`");
    refused(reduce("bincount(x, length = 2)", 1 << 20), ErrorKind::Shape, "is no reduction");
    refused(reduce("sum(x)", 10_000), ErrorKind::Limit, "one row at a time");
    refused(reduce("sum(1 / x)", 1 << 20), ErrorKind::Data, "zero");
    refused(reduce("sum(y)", 1 << 20), ErrorKind::Argument, "no input named `x`");
    let uneven = [host[0].clone(), ("y", HostArray::new(&values))];
    refused(program("sum(x) + sum(y)").stream(&device, 1 << 20, &uneven, &[]), ErrorKind::Shape, "2 rows");
    let map =
        |text| program(text).stream_into(&device, 1 << 20, &host, &[], &mut [HostOutput::new(&mut [0; 5])]);
    refused(map("x + 1"), ErrorKind::Argument, "output 0 is i32[2, 3000], but its slice is i32[5]");
    for text in ["sum(x)", "transpose(x)", "filter(x, x > 0)"] {
        refused(map(text), ErrorKind::Shape, "a shard at a time");
    }
}
