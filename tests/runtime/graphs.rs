//! Captures of our own, and calls inside the user's.

use gpu_fuse::{Array, DType, Device, ErrorKind, Result};

use crate::{device, gpu, one, program, refused, user_capture, user_stream};

const LEN: usize = 1 << 20;

#[test]
fn a_replay_gives_new_results_for_new_data_and_keeps_its_buffers() -> Result<()> {
    let (device, scale, share, count) =
        (device(), program("x * w"), program("x / sum(x)"), program("n += 1;"));
    let (mut x, w) = (device.upload(&vec![1.0f32; LEN])?, device.upload(&[2.0f32])?);
    let mut runs = device.zeros(DType::I32, &[])?;
    let (replay, shares) = device.capture(|| {
        count.call(&[(&mut runs).into()])?;
        let scaled = one(&scale, &[(&x).into(), (&w).into()])?;
        one(&share, &[(&scaled).into()])
    })?;
    assert_eq!(shares.index(0, -1)?.item::<f32>()?, 1.0 / LEN as f32);

    drop((w, scale, share));
    let litter = [device.upload(&[0.0f32])?, device.upload(&vec![9.0f32; LEN])?];
    x.slice(0, ..LEN as isize / 2)?.upload_from(&vec![0.0f32; LEN / 2])?;
    replay.launch()?;
    assert_eq!(shares.slice_by(0, .., LEN / 2)?.to_vec::<f32>()?, [0.0, 2.0 / LEN as f32]);
    assert_eq!((runs.item::<i32>()?, litter[1].index(0, 0)?.item::<f32>()?), (2, 9.0));
    x.upload_from(&vec![3.0f32; LEN])?;
    replay.launch()?;
    drop(replay);
    assert_eq!(shares.index(0, 0)?.item::<f32>()?, 1.0 / LEN as f32);
    Ok(())
}

/// On a GPU, each product loads its weights while the last one is still writing all else that it reads.
#[test]
fn replayed_layers_give_the_bits_of_single_calls() -> Result<()> {
    let (up, down) =
        (program("tanh(matmul(rms_norm(x) as bf16, transpose(w))) as bf16"), program("x += matmul(h, w);"));
    let start = program("(normal(1, [4, 512]), normal(1, [4, 512]), normal(2, [2048, 512]) as bf16)");
    let [mut x, mut replayed, w] = <[_; 3]>::try_from(start.call_on(&device(), &[])?).unwrap();
    let layers = |x: &mut Array| {
        (0..8).try_for_each(|_| {
            let h = one(&up, &[(&*x).into(), (&w).into()])?;
            down.run(&[("x", (&mut *x).into()), ("h", (&h).into()), ("w", (&w).into())]).map(drop)
        })
    };
    device().capture(|| layers(&mut replayed))?.0.launch()?;
    (0..2).try_for_each(|_| layers(&mut x))?;
    assert_eq!(replayed.to_vec::<f32>()?, x.to_vec::<f32>()?);
    Ok(())
}

/// On a GPU, each product starts while the last one is still writing its right operand.
#[test]
fn a_replayed_product_sees_the_weights_that_the_last_one_wrote() -> Result<()> {
    let (device, next) =
        (device(), program("let sums = matmul(x, transpose(w)); (transpose(sums) % 5 + w % 3) as bf16"));
    let filled = |text: &str| program(text).call_on(&device, &[]).map(|mut outputs| outputs.remove(0));
    let (x, first) = (
        filled("(uniform(1, [16, 16]) < 0.5) as bf16")?,
        filled("floor(uniform(2, [4096, 16]) * 3) as bf16")?,
    );
    let chain = || {
        let last = (0..20).try_fold(first.clone(), |w, _| one(&next, &[(&x).into(), (&w).into()]))?;
        one(&program("w as f32"), &[(&last).into()])
    };
    let expected = chain()?.to_vec::<f32>()?;
    let (replay, found) = device.capture(chain)?;
    replay.launch()?;
    assert!(expected.iter().any(|&value| value != expected[0]));
    assert_eq!(found.to_vec::<f32>()?, expected);
    Ok(())
}

#[test]
fn a_replayed_filter_has_a_new_length() -> Result<()> {
    let (device, positive) = (device(), program("filter(x, x > 0)"));
    let mut x = device.upload(&[1, -2, 3])?;
    let (replay, kept) = device.capture(|| one(&positive, &[(&x).into()]))?;
    assert_eq!(kept.shape(), [2]);
    x.upload_from(&[-1, 2, -3])?;
    replay.launch()?;
    assert_eq!((kept.shape(), kept.to_vec::<i32>()?), (&[1][..], vec![2]));
    Ok(())
}

#[test]
fn a_replayed_norm_may_meet_values_whose_squares_overflow() -> Result<()> {
    let (device, length) = (device(), program("norm(x) * scale"));
    let mut x = device.upload(&[1.0f32; 16])?;
    let (replay, found) = device.capture(|| one(&length, &[(&x).into(), 0.5.into()]))?;
    assert_eq!(found.item::<f32>()?, 2.0);
    x.upload_from(&[2f32.powi(100); 16])?;
    replay.launch()?;
    assert_eq!(found.item::<f32>()?, 2f32.powi(101));
    Ok(())
}

#[test]
fn a_fault_in_one_replay_does_not_spoil_the_next() -> Result<()> {
    let (device, divide) = (device(), program("12 / x"));
    let mut x = device.upload(&[3])?;
    let (replay, quotient) = device.capture(|| one(&divide, &[(&x).into()]))?;
    x.upload_from(&[0])?;
    refused(replay.launch().and_then(|()| quotient.item::<i32>()), ErrorKind::Data, "zero");
    x.upload_from(&[6])?;
    replay.launch()?;
    assert_eq!(quotient.item::<i32>()?, 2);
    device.synchronize()
}

#[test]
fn a_capture_refuses_what_it_cannot_hold_and_always_ends() -> Result<()> {
    let device = device();
    let x = device.upload(&[1])?;
    refused(device.capture(|| x.item::<i32>()), ErrorKind::Argument, "cannot read an array inside a capture");
    refused(device.capture(|| device.upload(&[1])), ErrorKind::Argument, "cannot upload");
    refused(device.capture(|| device.synchronize()), ErrorKind::Argument, "cannot synchronize");
    refused(device.capture(|| device.capture(|| Ok(()))), ErrorKind::Argument, "another capture");
    let panics = || device.capture::<()>(|| std::panic::resume_unwind(Box::new(())));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(panics)).is_err());
    device.capture(|| Ok(()))?.0.launch()?;
    assert_eq!(x.item::<i32>()?, 1);
    Ok(())
}

#[test]
fn other_threads_are_not_captured() -> Result<()> {
    let (device, count) = (device(), program("n += 1;"));
    let (mut ours, mut theirs) = (device.zeros(DType::I32, &[])?, device.zeros(DType::I32, &[])?);
    let (replay, _) = device.capture(|| {
        let other = || count.call(&[(&mut theirs).into()]).and_then(|_| theirs.item::<i32>());
        assert_eq!(std::thread::scope(|scope| scope.spawn(other).join().unwrap())?, 1);
        count.call(&[(&mut ours).into()])
    })?;
    replay.launch()?;
    assert_eq!((ours.item::<i32>()?, theirs.item::<i32>()?), (2, 1));
    Ok(())
}

#[test]
fn cold_programs_can_be_captured_in_the_users_graph() -> Result<()> {
    let Some(other) = gpu("cold_programs_can_be_captured_in_the_users_graph") else { return Ok(()) };
    let (stream, device) = user_stream();
    let (mut x, divisor) = (device.upload(&vec![1; LEN])?, other.upload(&[2])?);
    let (graph, last) = user_capture(&stream, || {
        let halves = program("(x + sum(x)) / d").call_on(&device, &[(&x).into(), (&divisor).into()])?;
        one(&program("cumsum(x)"), &[(&halves[0]).into()])?.index(0, -1)
    })?;
    for value in [2, 6] {
        x.upload_from(&vec![value; LEN])?;
        let litter = device.upload(&vec![-1i64; LEN])?;
        graph.launch().unwrap();
        assert_eq!(last.item::<i64>()?, i64::from(value) / 2 * (LEN as i64 + 1) * LEN as i64);
        assert_eq!(litter.index(0, 9)?.item::<i64>()?, -1);
    }
    divisor.to_device(&device)?.upload_from(&[0])?;
    graph.launch().unwrap();
    refused(last.item::<i64>(), ErrorKind::Data, "zero");
    refused(device.synchronize(), ErrorKind::Data, "zero");
    device.synchronize()
}

/// On a GPU, each of these kernels starts while the last one is still writing its input.
#[test]
fn small_calls_in_a_graph_see_each_others_results() -> Result<()> {
    let steps =
        ["roll(x, 4099) + 1", "cumsum(x) % 1009", "x + sum(x) % 7", "x[(x % 20000) as i64] + arange(20000)"];
    let (steps, start) = (steps.map(program), Vec::from_iter(0..20_000i64));
    let chain =
        |x: &Array| steps.iter().cycle().take(40).try_fold(x.clone(), |x, step| one(step, &[(&x).into()]));
    let expected = chain(&Device::cpu().upload(&start)?)?.to_vec::<i64>()?;

    let x = device().upload(&start)?;
    let (replay, found) = device().capture(|| chain(&x))?;
    replay.launch()?;
    assert_eq!(found.to_vec::<i64>()?, expected);

    let Some(_) = gpu("small_calls_in_a_graph_see_each_others_results, in the user's graph") else {
        return Ok(());
    };
    let (stream, device) = user_stream();
    let x = device.upload(&start)?;
    let (graph, found) = user_capture(&stream, || chain(&x))?;
    graph.launch().unwrap();
    assert_eq!(found.to_vec::<i64>()?, expected);
    Ok(())
}
