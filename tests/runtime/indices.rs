//! Writes at indices and lengths on the device, from call to call.

use gpu_fuse::{Array, DType, ErrorKind, Program, Result, fuse};

use crate::{device, program, refused};

#[test]
fn a_bad_index_leaves_its_own_write_out() -> Result<()> {
    let device = device();
    let (index, v) = (device.upload(&[2i64, 1 << 40, -4, 2, -5])?, device.upload(&[1, 2, 3, 4, 5])?);
    for (text, len, wanted) in
        [("y[i] = v;", 4, [3, 0, 4]), ("y[i] += v;", 4, [3, 0, 5]), ("y[i] += v;", 40, [0, 0, 5])]
    {
        let mut y = device.zeros(DType::I32, &[len])?;
        let called = program(text).run(&[("y", (&mut y).into()), ("i", (&index).into()), ("v", (&v).into())]);
        refused(called.and_then(|_| device.synchronize()), ErrorKind::Data, "out of range");
        y.forget_fault();
        assert_eq!(y.to_vec::<i32>()?[..3], wanted, "{text}");
        assert_eq!(y.to_vec::<i32>()?[len - 1], 0, "{text}");
    }
    Ok(())
}

#[test]
fn a_slice_on_the_device_must_fit_its_value() -> Result<()> {
    let (device, write) = (device(), program("y[at..at + 2] = v;"));
    let (mut y, v) = (device.zeros(DType::I32, &[4])?, device.upload(&[7, 8])?);
    let mut write_at = |at: i32| {
        let at = device.upload_shaped(&[at], &[])?;
        write
            .run(&[("y", (&mut y).into()), ("at", (&at).into()), ("v", (&v).into())])
            .and_then(|_| device.synchronize())
    };
    write_at(1)?;
    refused(write_at(3), ErrorKind::Data, "2 positions");
    y.forget_fault();
    assert_eq!(y.to_vec::<i32>()?, [0, 7, 8, 0]);
    let end = device.upload_shaped(&[3], &[])?;
    fuse! { y[..end;2] += v; }?;
    assert_eq!(y.to_vec::<i32>()?, [7, 7, 16, 0]);
    Ok(())
}

#[test]
fn a_scalar_position_is_an_argument_that_is_checked_before_the_launch() -> Result<()> {
    let (device, step) = (device(), program("cache[.., at] = table[at]; sum(cache[.., at])"));
    let (mut cache, table) = (device.zeros(DType::I32, &[2, 3])?, device.upload(&[5, 6, 7])?);
    let mut run =
        |at: i32| step.run(&[("cache", (&mut cache).into()), ("table", (&table).into()), ("at", at.into())]);
    assert_eq!(run(0)?[0].item::<i64>()?, 10);
    let plans = device.stats().plans;
    assert_eq!(run(-1)?[0].item::<i64>()?, 14);
    refused(run(3), ErrorKind::Shape, "index 3 is out of range for an axis of extent 3");
    assert_eq!(device.stats().plans, plans);
    assert_eq!(cache.to_vec::<i32>()?, [5, 0, 7, 5, 0, 7]);
    Ok(())
}

#[test]
fn each_entry_of_a_ragged_batch_is_as_if_alone() -> Result<()> {
    let device = device();
    let lengths = [5usize, 1, 4200, 2049];
    let len = device.upload(&lengths.map(|len| len as i32))?;
    // Whatever lies past a length is NaN, or an index out of range.
    let run = |text: &str, inputs: &[(&str, &Array)]| {
        let inputs: Vec<_> = inputs.iter().map(|&(name, array)| (name, array.into())).collect();
        Program::parse(text)?.run(&inputs)
    };
    let made = run(
        "let (t, inside) = (arange(4200), arange(4200) < len[.., None]);
         (if inside[..., None] { ((t[.., None] * 7 + arange(64)) % 5) as f32 } else { NAN }, if inside { t % 3 } else { 99 })",
        &[("len", &len)],
    )?;
    let text = "let (x, i) = (x[.., ..len], i[.., ..len]); let s = sum(x, axis = -1) * array([1, 2, 3])[i];
                (sum(s[..., None] * x, axis = 1), argmax(s, axis = 1), size(s, axis = 1), max(softmax(0 * s), axis = 1))";
    let together = run(text, &[("x", &made[0]), ("i", &made[1]), ("len", &len)])?;
    assert_eq!(together[2].to_vec::<i64>()?, lengths.map(|len| len as i64));
    assert_eq!(together[3].to_vec::<f32>()?, lengths.map(|len| 1.0 / len as f32));
    for (entry, len) in lengths.into_iter().enumerate() {
        let [x, i] = [0, 1].map(|part| made[part].slice(0, entry as isize..=entry as isize));
        let alone = run(&text.replace("len", &len.to_string()), &[("x", &x?), ("i", &i?)])?;
        assert_eq!(together[0].to_vec::<f32>()?[64 * entry..][..64], alone[0].to_vec::<f32>()?);
        assert_eq!(together[1].to_vec::<i64>()?[entry], alone[1].item::<i64>()?);
    }
    Ok(())
}

#[test]
fn a_ragged_slice_is_assigned_but_not_returned() -> Result<()> {
    let device = device();
    let (mut y, start) = (device.upload_shaped(&[1, 2, 3, 4, 5, 6], &[2, 3])?, device.upload(&[2, 1])?);
    fuse! { y[.., start..] = cumsum(-y[.., start..], axis = 1); }?;
    assert_eq!(y.to_vec::<i32>()?, [1, 2, -3, 4, -5, -11]);
    refused(fuse! { y[.., start..] }, ErrorKind::Shape, "cannot be returned");
    refused(fuse! { sum(y[.., start..], axis = 0) }, ErrorKind::Shape, "not known");
    Ok(())
}

#[test]
fn a_filter_of_slices_has_its_true_shape() -> Result<()> {
    let device = device();
    let x = device.upload_shaped(&[1, -2, 3, -4, 5, 6], &[2, 3])?;
    let (rows, columns) = fuse! { (filter(x, x[.., 0] < 0, axis = 0), filter(x, x[0] > 0, axis = 1)) }?;
    assert_eq!((rows.shape(), rows.to_vec::<i32>()?), (&[1, 3][..], vec![-4, 5, 6]));
    assert_eq!((columns.shape(), columns.to_vec::<i32>()?), (&[2, 2][..], vec![1, 3, -4, 6]));
    Ok(())
}

#[test]
fn a_variable_is_updated_in_a_loop_that_stops_before_a_bad_index() -> Result<()> {
    let (x, n) = (device().upload(&[1, 1, 0, 0, 0, 0])?, 20);
    let fibonacci = fuse! {
        let mut y = x;
        for i in 2..n {
            if i >= size(x) { break; }
            y[i] = y[i - 1] + y[i - 2];
        }
        y
    }?;
    assert_eq!(fibonacci.to_vec::<i32>()?, [1, 1, 2, 3, 5, 8]);
    Ok(())
}

#[test]
fn attention_over_a_growing_cache_keeps_its_plan() -> Result<()> {
    let device = device();
    let attend = program("matmul(softmax(matmul(q, transpose(cache[..len]))), cache[..len])");
    let (q, cache) =
        (device.zeros(DType::F32, &[1])?, device.upload_shaped(&[2.0f32, 4.0, 9.0, f32::NAN], &[4, 1])?);
    let run = |program: &Program, len: usize| {
        program.run(&[("q", (&q).into()), ("cache", (&cache).into()), ("len", len.into())])
    };
    assert_eq!(run(&attend, 1)?[0].to_vec::<f32>()?, [2.0]);
    let plans = device.stats().plans;
    assert_eq!(run(&attend, 2)?[0].to_vec::<f32>()?, [3.0]);
    assert_eq!(device.stats().plans, plans);
    // Where the length shows, it is an extent like any other.
    let scores = program("let s = matmul(cache[..len], q + 1); (reshape(s, [-1, 1]), size(s) * 0.5)");
    let results = run(&scores, 3)?;
    assert_eq!((results[0].shape(), results[1].item::<f32>()?), (&[3, 1][..], 1.5));
    Ok(())
}
