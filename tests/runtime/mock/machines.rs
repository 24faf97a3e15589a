//! Machines other than a whole, new GPU with one of each library.

use std::path::{Path, PathBuf};

use gpu_fuse::{Arch, ArraySpec, DType, Device, ErrorKind, InputSpec};

use super::{Machine, control, count, on_mock, on_mock_with, pass};
use crate::{one, program, refused};

const LONG_ROWS: [usize; 2] = [2, 131_072];

/// A stream in a green context whose largest cluster has `blocks`.
fn green_stream(blocks: usize) -> Device {
    let stream = control::<extern "C" fn(usize) -> *mut std::ffi::c_void>("mock_green_stream")(blocks);
    // SAFETY: the mock never destroys it.
    unsafe { Device::from_raw_stream(0, stream) }.unwrap()
}

/// The mock refuses a launch whose cluster is too large for its stream, as the driver does.
#[test]
fn each_stream_gets_clusters_that_fit_it() {
    on_mock(|| {
        let (whole, share, softmax) = (Device::auto()?, green_stream(2), program("softmax(x)"));
        let x = whole.zeros(DType::F32, &LONG_ROWS)?;
        let clusters_on = |device: &Device| -> gpu_fuse::Result<u64> {
            let before = count("cluster launches");
            softmax.call_on(device, &[(&x).into()])?;
            device.capture(|| softmax.call_on(device, &[(&x).into()]))?;
            Ok(count("cluster launches") - before)
        };
        let devices = [&whole, &share, &whole, &share.new_stream()?, &whole.new_stream()?];
        assert_eq!(devices.map(clusters_on), [2, 0, 2, 0, 2].map(Ok));
        assert_eq!((count("nvrtcCompileProgram"), count("cuOccupancyMaxActiveClusters")), (2, 2));
        assert_eq!(count("launches in a green context"), 4);
        Ok(())
    });
}

#[test]
fn a_share_of_a_gpu_runs_what_was_precompiled_or_warmed_up() {
    let Some(machine) = Machine::new(|role| {
        let (softmax, spec) = (program("softmax(x)"), ArraySpec::contiguous(DType::F32, &LONG_ROWS));
        let inputs = [vec![InputSpec::Array(spec)]];
        if role == "build" {
            return softmax.precompile(Arch(90), &inputs).map(drop);
        }
        let share = green_stream(2);
        softmax.warm_up(&share, &inputs)?;
        let loaded = count("cuModuleLoadData");
        one(&softmax, &[(&share.zeros(DType::F32, &LONG_ROWS)?).into()])?;
        assert_eq!(count("cuModuleLoadData"), loaded);
        Ok(())
    }) else {
        return;
    };
    pass(&mut machine.process("build"));
    pass(machine.process("serve").env("FUSE_NVRTC_DIR", "/nonexistent"));
}

#[test]
fn an_older_architecture_may_be_chosen_but_no_newer_one() {
    let Some(machine) = Machine::new(|role| {
        if role == "refused" {
            refused(Device::auto(), ErrorKind::Argument, "from `sm_75` to `sm_90`");
            return Ok(());
        }
        let device = Device::auto()?;
        one(&program("softmax(x)"), &[(&device.zeros(DType::F32, &LONG_ROWS)?).into()])?;
        assert_eq!(device.arch(), Some(Arch(80)));
        assert_eq!(["PTX compiles", "cluster launches", "launch attributes"].map(count), [1, 0, 0]);
        Ok(())
    }) else {
        return;
    };
    pass(machine.process("older").env("FUSE_ARCH", "sm_80"));
    ["sm_100", "sm_70", "ampere"]
        .iter()
        .for_each(|arch| _ = pass(machine.process("refused").env("FUSE_ARCH", arch)));
}

#[test]
fn an_upload_never_leaves_the_driver_with_the_callers_memory() {
    on_mock(|| {
        let device = Device::auto()?;
        for len in [1, 4096, 64 << 10, (64 << 10) + 1, 9 << 20] {
            let values: Vec<u8> = (0..len).map(|index| index as u8).collect();
            assert!(device.upload(&values)?.to_vec::<u8>()? == values);
        }
        assert_eq!(count("copies of pageable memory"), 0);
        Ok(())
    });
}

/// On the mock, a stream gets no further until the host waits for it.
#[test]
fn small_uploads_wait_only_when_many_are_queued() {
    on_mock(|| {
        let device = Device::auto()?;
        let mut x = device.upload(&[0u8; 100])?;
        let mut upload = |times| (0..times).try_for_each(|_| x.upload_from(&[1u8; 100]));
        upload(63)?;
        assert_eq!((count("cuMemHostAlloc"), count("waits for unfinished work")), (64, 0));
        upload(100)?;
        assert_eq!(count("cuMemHostAlloc"), 64);
        device.release_memory();
        assert_eq!(count("cuMemFreeHost"), 64);
        Ok(())
    });
}

#[test]
fn a_driver_of_cuda_12_0_is_too_old() {
    on_mock_with(&[("MOCK_DRIVER", "12000")], || {
        refused(Device::auto(), ErrorKind::Device, "supports CUDA 12.0\nhelp: install NVIDIA driver 530");
        Ok(())
    });
}

impl Machine {
    /// Puts another copy of the mock at `path`, whose NVRTC has `version`, or which is a `stub` of the driver. It gives the copy's folder.
    fn install(&self, path: &str, version: &str) -> PathBuf {
        let (path, mut library) = (self.path(path), std::fs::read(self.path("driver/libcuda.so")).unwrap());
        let (old, new) = (b"NVRTC version 13.0", format!("NVRTC version {version}"));
        let start = library.windows(old.len()).position(|bytes| bytes == old).unwrap();
        library[start..][..old.len()].copy_from_slice(new.as_bytes());
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, library).unwrap();
        path.parent().map(Path::to_owned).unwrap()
    }
}

#[test]
fn the_nvrtc_that_is_named_compiles_whatever_is_on_the_library_path() {
    let Some(machine) = Machine::new(|_| {
        program("arange(3)").call(&[])?;
        // The counts are those of the copy on the library path.
        assert_eq!((gpu_fuse::nvrtc_info()?.version, count("nvrtcCompileProgram")), ((12, 8), 0));
        Ok(())
    }) else {
        return;
    };
    pass(machine.process("only").env("FUSE_NVRTC_DIR", machine.install("named/libnvrtc.so.12", "12.8")));
}

#[test]
fn a_stub_that_hides_the_driver_is_no_reason_to_run_on_the_cpu() {
    let Some(machine) = Machine::new(|_| {
        refused(Device::auto(), ErrorKind::Device, "take the toolkit's `stubs` folder off");
        Ok(())
    }) else {
        return;
    };
    let folders = [machine.install("stubs/libcuda.so", "stub"), machine.install("real/libcuda.so.1", "13.0")];
    pass(machine.process("only").env("LD_LIBRARY_PATH", std::env::join_paths(folders).unwrap()));
}

#[test]
fn nvrtc_12_0_is_passed_over_or_refused() {
    let Some(machine) = Machine::new(|role| {
        match role {
            "alone" => refused(gpu_fuse::nvrtc_info(), ErrorKind::Device, "is too old: kernels need 12.1"),
            _ => assert_eq!(gpu_fuse::nvrtc_info()?.version, (12, 1)),
        }
        Ok(())
    }) else {
        return;
    };
    // Both have the name that is tried first, so that no toolkit on this machine comes between them.
    let old = machine.install("old/libnvrtc.so.13", "12.0");
    machine.install("conda/lib/libnvrtc.so.13", "12.1");
    pass(machine.process("alone").env("FUSE_NVRTC_DIR", &old));
    pass(machine.process("both").env("LD_LIBRARY_PATH", &old).env("CONDA_PREFIX", machine.path("conda")));
}

#[cfg(feature = "nccl")]
#[test]
fn nccl_is_found_in_a_pip_package_and_is_an_error_where_there_is_none() {
    use gpu_fuse::{Communicator, CommunicatorId};
    let Some(machine) = Machine::new(|role| {
        let device = Device::auto()?;
        if role == "none" {
            refused(CommunicatorId::new(), ErrorKind::Device, "pip install nvidia-nccl");
            refused(
                Communicator::join(&device, CommunicatorId([0; _]), 0, 1),
                ErrorKind::Device,
                "was not found",
            );
            return Ok(());
        }
        let id = CommunicatorId::new()?;
        super::fail("ncclCommInitRank", 2);
        refused(Communicator::join(&device, id, 0, 1), ErrorKind::Device, "NCCL could not join the ranks");
        let (communicator, x) = (Communicator::join(&device, id, 0, 1)?, device.upload(&[1.0f32, 2.0])?);
        communicator.all_reduce(&program("sum(x)").sharded(&["x"])?, &[(&x).into()])?;
        drop(communicator);
        assert_eq!(["ncclAllGather", "ncclCommAbort", "copies of pageable memory"].map(count), [2, 1, 0]);
        Ok(())
    }) else {
        return;
    };
    // SAFETY: NCCL is safe to load.
    match unsafe { libloading::Library::new("libnccl.so.2") } {
        Ok(_) => crate::skip("the error for a missing NCCL", "a machine without NCCL on its library path"),
        Err(_) => _ = pass(&mut machine.process("none")),
    }
    let package = machine.path("packages/nvidia/nccl/lib");
    std::fs::create_dir_all(&package).unwrap();
    std::os::unix::fs::symlink(machine.path("driver/libcuda.so"), package.join("libnccl.so.2")).unwrap();
    pass(
        machine
            .process("pip")
            .env("PYTHONPATH", machine.path("packages"))
            .env("LD_LIBRARY_PATH", machine.path("driver")),
    );
}
