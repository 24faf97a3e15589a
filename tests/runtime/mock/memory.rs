//! Whose memory calls use, and streams that are not ours to keep.

use std::ptr::null_mut;

use gpu_fuse::cudarc::driver::sys;
use gpu_fuse::{Array, DType, Device, ErrorKind};

use super::{count, on_mock};
use crate::{one, program, refused, user_capture};

/// The mock runs no kernel, so each length reads as 0.
#[test]
fn filtered_results_of_known_length_hold_about_their_own_size() {
    on_mock(|| {
        let (device, positive) = (Device::auto()?, program("filter(x, x > 0)"));
        let x = device.zeros(DType::F32, &[1 << 20])?;
        let call = |_| one(&positive, &[(&x).into()]).inspect(|result| assert!(result.is_empty()));
        let results = (0..100).map(call).collect::<Result<Vec<Array>, _>>()?;
        device.release_memory();
        assert!(device.stats().held_bytes < 5 << 20, "{:?}", device.stats());
        drop(results);
        Ok(())
    });
}

#[test]
fn a_call_with_the_callers_scratch_takes_none_from_the_pool() {
    on_mock(|| {
        let (device, turned) = (Device::auto()?, program("cumsum(flip(cumsum(x)))"));
        let (x, mut y) = (device.zeros(DType::F32, &[1 << 20])?, device.zeros(DType::F32, &[1 << 20])?);
        let outline = turned.outline(&device, &[(&x).into()])?;
        assert!(outline.scratch_bytes() >= 4 << 20);
        let scratch = device.zeros(DType::U8, &[outline.scratch_bytes()])?;
        let mut call =
            |mut scratch| turned.call_outlined(&outline, &[(&x).into()], &mut [&mut y], Some(&mut scratch));
        let before = device.stats().held_bytes;
        refused(call(scratch.slice(0, ..-1)?), ErrorKind::Argument, "scratch");
        call(scratch.clone())?;
        assert!(device.stats().held_bytes - before < 1 << 20);
        Ok(())
    });
}

#[test]
fn the_length_of_a_filter_into_the_callers_array_goes_straight_to_the_host() {
    on_mock(|| {
        let (device, positive) = (Device::auto()?, program("filter(x, x > 0)"));
        let (x, mut y) = (device.zeros(DType::F32, &[1000])?, device.zeros(DType::F32, &[1000])?);
        let outline = positive.outline(&device, &[(&x).into()])?;
        for _ in 0..10 {
            assert_eq!(positive.call_outlined(&outline, &[(&x).into()], &mut [&mut y], None)?.len(), 1);
        }
        assert_eq!(count("cuMemcpyDtoHAsync_v2"), 1);
        Ok(())
    });
}

#[test]
fn a_borrowed_stream_may_be_destroyed_between_loans() {
    on_mock(|| {
        let (own, divide) = (Device::auto()?, program("x / x"));
        let (x, mut raw) = (own.zeros(DType::I32, &[1000])?, null_mut());
        // SAFETY: the context is current. The stream is used only under the loan.
        let (device, quotient) = unsafe {
            sys::cuStreamCreate(&mut raw, 1).result().unwrap();
            let device = Device::from_raw_stream(0, raw.cast())?;
            let loan = device.borrow_stream();
            divide.call_on(&device, &[(&x).into()])?;
            device.synchronize()?;
            assert_eq!(count("cuCtxSynchronize"), 0);
            let quotient = divide.call_on(&device, &[(&x).into()])?.remove(0);
            super::raise();
            divide.call_on(&device, &[(&x).into()])?;
            drop(loan);
            sys::cuStreamDestroy_v2(raw).result().unwrap();
            (device, quotient.to_device(&own)?)
        };
        refused(device.synchronize(), ErrorKind::Data, "zero");
        quotient.to_vec::<i32>()?;
        drop((x, quotient));
        own.release_memory();
        own.release_kernels();
        drop(device);
        Ok(())
    });
}

#[test]
fn the_per_thread_stream_can_be_captured() {
    on_mock(|| {
        let context = gpu_fuse::cudarc::driver::CudaContext::new(0).unwrap();
        let stream = context.per_thread_stream();
        let (device, divide) = (Device::from_cudarc(&stream)?, program("x / x"));
        let x = device.zeros(DType::I32, &[1000])?;
        let (graph, _quotient) = user_capture(&stream, || {
            assert!(device.is_captured()?);
            one(&divide, &[(&x).into()])
        })?;
        assert_eq!((device.is_captured()?, count("cuGraphRetainUserObject")), (false, 1));
        device.synchronize()?;
        super::raise();
        graph.launch().unwrap();
        refused(device.synchronize(), ErrorKind::Data, "zero");
        Ok(())
    });
}
