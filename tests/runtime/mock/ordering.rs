//! Streams and graphs. The mock aborts on any race, and on any use of what has been released.

use gpu_fuse::{Array, DType, Device, ErrorKind, Result};
use parking_lot::Mutex;

use super::{count, on_mock};
use crate::{one, program, refused, user_capture, user_stream};

#[test]
fn random_work_on_shared_arrays_is_ordered() {
    on_mock(|| {
        let device = Device::auto()?;
        let fresh = |device: &Device| device.zeros(DType::I32, &[70_000]);
        let streams = [device.clone(), device.new_stream()?, device.new_stream()?, user_stream().1];
        let arrays =
            streams.iter().map(|stream| fresh(stream).map(Mutex::new)).collect::<Result<Vec<_>>>()?;
        let (add, divide, total) = (program("y += x;"), program("x / y"), program("max(x)"));
        let step = |rng: &mut fastrand::Rng| {
            let stream =
                if rng.u8(..20) == 0 { device.new_stream()? } else { streams[rng.usize(..4)].clone() };
            let (a, b) = (rng.usize(..4), rng.usize(..4));
            let x = arrays[a].lock().to_device(&stream)?;
            let mut y = arrays[b].lock().to_device(&stream)?;
            match rng.u8(..40) {
                0..8 if a != b => drop(add.run(&[("y", (&mut y).into()), ("x", (&x).into())])),
                8..16 => *arrays[a].lock() = one(&divide, &[(&x).into(), (&y).into()])?,
                16..22 => drop(one(&total, &[(&x).into()])?.item::<i32>()?),
                22..26 => y.copy_from(&one(&total, &[(&x).into()])?.to_device(&streams[a])?)?,
                26..30 => y.copy_from(&fresh(&streams[a])?)?,
                30..32 => y.upload_from(&x.to_vec::<i32>()?)?,
                32..35 => stream.capture(|| y.copy_from(&one(&total, &[(&x).into()])?))?.0.launch()?,
                35 => device.release_memory(),
                36 => device.release_kernels(),
                _ => *arrays[a].lock() = fresh(&stream)?,
            }
            Ok::<_, gpu_fuse::Error>(())
        };
        std::thread::scope(|scope| {
            for mut rng in (0..4).map(fastrand::Rng::with_seed) {
                let step = &step;
                scope.spawn(move || (0..400).try_for_each(|_| step(&mut rng)).unwrap());
            }
        });
        assert!(count("cuStreamWaitEvent") > 500);
        assert!(count("cuGraphLaunch") > 100);
        Ok(())
    });
}

#[test]
fn an_array_that_is_only_read_is_waited_for_once() {
    on_mock(|| {
        let (device, total) = (Device::auto()?, program("sum(x)"));
        let (x, streams) = (device.zeros(DType::F32, &[10])?, [device.new_stream()?, device.new_stream()?]);
        streams
            .iter()
            .cycle()
            .take(20)
            .try_for_each(|stream| total.call_on(stream, &[(&x).into()]).map(drop))?;
        assert_eq!(count("cuStreamWaitEvent"), 2);
        Ok(())
    });
}

#[test]
fn a_call_prefers_a_stream_that_was_chosen() {
    on_mock(|| {
        let (device, multiply) = (Device::auto()?, program("w * x"));
        let side = device.new_stream()?;
        let product = one(&multiply, &[(&device.upload(&[1])?).into(), (&side.upload(&[1])?).into()])?;
        assert!(*product.device() == side && side != device);
        let (stream, theirs) = user_stream();
        assert_eq!(Device::from_cudarc(&stream)?, theirs);
        Ok(())
    });
}

#[test]
fn a_dropped_stream_gives_everything_back() {
    on_mock(|| {
        let (device, share) = (Device::auto()?, program("x / sum(x)"));
        let x = device.zeros(DType::I32, &[1 << 20])?;
        let held = device.stats().held_bytes;
        (0..50).try_for_each(|_| share.call_on(&device.new_stream()?, &[(&x).into()]).map(drop))?;
        assert_eq!(device.stats().held_bytes, held);
        assert!(count("cuStreamDestroy_v2") >= 49);
        Ok(())
    });
}

#[test]
fn a_graph_reuses_its_own_memory_and_outlives_what_it_uses() {
    on_mock(|| {
        let (device, share) = (Device::auto()?, program("x / sum(x)"));
        let x = device.zeros(DType::F32, &[1 << 20])?;
        let (replay, ()) =
            device.capture(|| (0..100).try_for_each(|_| share.call(&[(&x).into()]).map(drop)))?;
        assert!(device.stats().held_bytes < 9 << 20);
        drop((x, share));
        device.release_memory();
        device.release_kernels();
        let before = count("");
        replay.launch()?;
        assert_eq!(count(""), before + 1);
        drop(replay);
        device.release_memory();
        assert_eq!((device.stats().held_bytes, count("cuModuleUnload")), (0, 1));
        Ok(())
    });
}

#[test]
fn the_users_graph_owns_what_its_calls_use() {
    on_mock(|| {
        let ((stream, device), other) = (user_stream(), Device::auto()?);
        let (x, shared) = (other.zeros(DType::I32, &[1 << 20])?, device.zeros(DType::I32, &[9])?);
        shared.to_device(&other)?.to_vec::<i32>()?;
        let (graph, ()) = user_capture(&stream, || {
            let y = program("x / sum(x)").call_on(&device, &[(&x).into()])?;
            refused(y[0].to_bytes(), ErrorKind::Argument, "inside a capture");
            refused(device.synchronize(), ErrorKind::Argument, "inside a capture");
            refused(y[0].to_device(&other)?.copy(), ErrorKind::Argument, "capture");
            drop(shared);
            device.release_memory();
            device.release_kernels();
            Ok(())
        })?;
        drop(x);
        device.release_memory();
        graph.launch().unwrap();
        device.synchronize()?;
        drop(graph);
        device.release_memory();
        assert_eq!(device.stats().held_bytes, 0);
        assert_eq!(count("cuModuleLoadData"), count("cuModuleUnload"));
        Ok(())
    });
}

#[test]
fn in_a_graph_a_kernel_starts_early_unless_it_would_crowd() {
    on_mock(|| {
        let (stream, device) = user_stream();
        let zeros = |shape: &[usize]| device.zeros(DType::BF16, shape);
        let (x, w) = (zeros(&[4, 64])?, zeros(&[64, 64])?);
        let (rows, large) = (zeros(&[100, 2048])?, zeros(&[1 << 22])?);
        let call = |text: &str, x: &Array| program(text).call(&[x.into()]).map(drop);
        let product = || program("matmul(x, transpose(w))").call(&[(&x).into(), (&w).into()]).map(drop);
        let (small, sort, map) = (|| call("x + 1", &x), || call("sort(x)", &rows), || call("x + 1", &large));
        type Call<'a> = &'a dyn Fn() -> Result<()>;
        let pairs: [([Call<'_>; 2], u64); 7] = [
            ([&product, &product], 1),
            ([&small, &small], 1),
            ([&small, &product], 1),
            ([&small, &sort], 1),
            ([&sort, &sort], 0),
            ([&small, &map], 0),
            ([&map, &small], 0),
        ];
        let mut expected = 0;
        for (number, (pair, overlaps)) in pairs.into_iter().enumerate() {
            let calls = || pair.iter().try_for_each(|call| call());
            calls()?;
            device.capture(calls)?;
            user_capture(&stream, calls)?;
            expected += 2 * overlaps;
            assert_eq!(count("invites"), expected, "pair {number}");
        }
        Ok(())
    });
}

#[test]
fn no_kernel_starts_before_the_users_own_work_has_ended() {
    on_mock(|| {
        let ((stream, device), add) = (user_stream(), program("x + 1"));
        let x = device.zeros(DType::F32, &[64])?;
        user_capture(&stream, || {
            one(&add, &[(&x).into()])?;
            super::foreign_work(stream.cu_stream() as usize);
            one(&add, &[(&x).into()])
        })?;
        assert_eq!(count("invites"), 0);
        Ok(())
    });
}

#[test]
fn a_product_loads_early_only_what_the_graph_has_not_written() {
    on_mock(|| {
        let (device, product) = (Device::cuda(0)?, program("matmul(x, transpose(w))"));
        let zeros = |rows| device.zeros(DType::BF16, &[rows, 64]);
        let (x, fixed, mut changed) = (zeros(16)?, zeros(64)?, zeros(64)?);
        let multiply = |x: &Array, w: &Array| one(&product, &[x.into(), w.into()]);
        device.capture(|| {
            program("w += 1;").call(&[(&mut changed).into()])?;
            let result = multiply(&multiply(&x, &fixed)?, &fixed)?;
            multiply(&x, &changed)?;
            multiply(&x, &result)
        })?;
        assert_eq!(["is_invited", "loads_early"].map(count), [4, 2]);
        Ok(())
    });
}
