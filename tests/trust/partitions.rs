//! Green contexts: a share of a GPU runs every program, with the bits that the whole GPU gives.

use std::collections::BTreeSet;
use std::ptr::null_mut;
use std::sync::LazyLock;

use gpu_fuse::cudarc::driver::sys;
use gpu_fuse::{Device, Program, Result, custom};

use crate::backend::{Backend, Uploaded, download};
use crate::case::Case;
use crate::repeatability::CLUSTERED;
use crate::tools::{check_each, device, on_gpu, skipped};

/// A stream in a green context of 2 multiprocessors, and one in another of 8, each with that number.
pub static PARTITIONS: LazyLock<[(u32, Device); 2]> =
    LazyLock::new(|| [2, 8].map(|multiprocessors| (multiprocessors, green_stream(multiprocessors))));

fn green_stream(multiprocessors: u32) -> Device {
    let ordinal = device().gpu_info().expect("only a GPU has green contexts").ordinal;
    // A share of under 8 multiprocessors must give up large clusters.
    let flags = sys::CUdevSmResourceSplit_flags::CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING as u32;
    let flags = if multiprocessors < 8 { flags } else { 0 };
    let (mut gpu, mut groups, mut description, mut context, mut stream) =
        (0, 1, null_mut(), null_mut(), null_mut());
    let non_blocking = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
    let default_stream = sys::CUgreenCtxCreate_flags::CU_GREEN_CTX_DEFAULT_STREAM as u32;
    // SAFETY: the driver is loaded, zero is a valid resource, and the context and its stream are never destroyed.
    unsafe {
        let [mut whole, mut share]: [sys::CUdevResource; 2] = std::mem::zeroed();
        sys::cuDeviceGet(&mut gpu, ordinal as i32).result().unwrap();
        sys::cuDeviceGetDevResource(gpu, &mut whole, sys::CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM)
            .result()
            .unwrap();
        sys::cuDevSmResourceSplitByCount(&mut share, &mut groups, &whole, null_mut(), flags, multiprocessors)
            .result()
            .unwrap();
        assert_eq!(share.__bindgen_anon_1.sm.smCount, multiprocessors);
        sys::cuDevResourceGenerateDesc(&mut description, &mut share, 1).result().unwrap();
        sys::cuGreenCtxCreate(&mut context, description, gpu, default_stream).result().unwrap();
        sys::cuGreenCtxStreamCreate(&mut stream, context, non_blocking, 0).result().unwrap();
        Device::from_raw_stream(ordinal, stream.cast()).unwrap()
    }
}

/// One program serves the whole GPU and each share in turn, so none may take another's launch for its own.
#[test]
fn rows_that_a_cluster_holds_have_the_same_bits_in_a_share() {
    if !on_gpu() {
        return skipped("green contexts, which need a GPU");
    }
    check_each(&[CLUSTERED, &["softmax(x) @ x=f32[64,131072]"]].concat(), |line| {
        let case = Case::parse(line);
        let (program, whole) = (Program::parse(&case.program).unwrap(), Backend::Fused.run(&case).unwrap());
        for device in [device(), &PARTITIONS[0].1, &PARTITIONS[1].1, device(), &PARTITIONS[0].1] {
            let upload = || Uploaded::new(&device.new_stream()?, program.clone(), &case);
            let called = upload().unwrap().run().map_err(|failure| format!("{line}\n  {failure}"))?;
            let mut uploaded = upload().unwrap();
            let (_replay, outputs) = uploaded.device().clone().capture(|| uploaded.call()).unwrap();
            if called != whole || download(&outputs[0]).unwrap() != whole[0] {
                return Err(format!("{line}\n  differs from the whole GPU's"));
            }
        }
        Ok(())
    });
}

/// The driver is asked what fits while it captures the stream, which must not spoil the capture.
#[test]
fn a_first_call_may_be_made_in_the_users_own_capture() -> Result<()> {
    if !on_gpu() {
        skipped("green contexts, which need a GPU");
        return Ok(());
    }
    let case = Case::parse(CLUSTERED[0]);
    for share in [2, 8].map(green_stream) {
        let mut uploaded = Uploaded::new(&share, Program::parse(&case.program)?, &case)?;
        let (stream, mut graph, mut executable) =
            (share.raw_stream().unwrap().cast(), null_mut(), null_mut());
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the stream is this test's alone, and the graph is never destroyed.
        let outputs = unsafe {
            sys::cuStreamBeginCapture_v2(stream, mode).result().unwrap();
            let outputs = uploaded.call()?;
            sys::cuStreamEndCapture(stream, &mut graph).result().unwrap();
            sys::cuGraphInstantiateWithFlags(&mut executable, graph, 0).result().unwrap();
            sys::cuGraphLaunch(executable, stream).result().unwrap();
            outputs
        };
        assert!(download(&outputs[0])? == Backend::Fused.run(&case).unwrap()[0]);
    }
    Ok(())
}

#[test]
fn calls_new_streams_and_replays_stay_in_their_share() -> Result<()> {
    if !on_gpu() {
        skipped("green contexts, which need a GPU");
        return Ok(());
    }
    let text = r#"__device__ unsigned place(unsigned x) { asm volatile("mov.u32 %0, %%smid;" : "=r"(x)); return x; }"#;
    // SAFETY: it touches no memory, and its results are only counted.
    unsafe { custom::define("place", text, |x: u32| x) }?;
    let program = Program::parse("custom::place(arange(4_000_000) as u32)")?;
    for (multiprocessors, share) in &*PARTITIONS {
        let (_replay, replayed) = share.capture(|| program.call_on(share, &[]))?;
        for outputs in [program.call_on(share, &[])?, program.call_on(&share.new_stream()?, &[])?, replayed] {
            assert_eq!(BTreeSet::from_iter(outputs[0].to_vec::<u32>()?).len(), *multiprocessors as usize);
        }
    }
    Ok(())
}
