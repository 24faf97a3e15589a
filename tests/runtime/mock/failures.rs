//! Each thing that can be missing or fail is an error that says what to do.

use gpu_fuse::{DType, Device, ErrorKind};

use super::{Machine, count, fail, on_mock, on_mock_with, pass, raise};
use crate::{one, program, refused, user_capture, user_stream};

#[test]
fn a_machine_without_a_gpu_uses_the_cpu_unless_told_not_to() {
    let Some(machine) = Machine::new(|role| {
        refused(Device::cuda(0), ErrorKind::Device, "FUSE_DEVICE=cpu");
        assert_eq!(Device::auto().is_ok_and(|device| device.is_cpu()), role == "cpu");
        Ok(())
    }) else {
        return;
    };
    pass(machine.process("cpu").env("MOCK_INIT", "100"));
    pass(machine.process("error").env("MOCK_INIT", "100").env("FUSE_DEVICE", "cuda"));
    // A GPU that is there but unusable must not turn into a quiet run on the CPU.
    for (name, value) in [("MOCK_INIT", "803"), ("MOCK_DRIVER", "11080"), ("MOCK_ARCH", "70")] {
        pass(machine.process("error").env(name, value));
        pass(machine.process("cpu").env(name, value).env("FUSE_DEVICE", "cpu"));
    }
}

#[test]
fn no_driver_is_an_error() {
    if gpu_fuse::driver_version().is_ok() {
        return crate::skip("no_driver_is_an_error", "a machine without a driver");
    }
    refused(Device::cuda(0), ErrorKind::Device, "FUSE_DEVICE=cpu");
}

#[test]
fn an_old_driver_says_which_to_install() {
    on_mock_with(&[("MOCK_DRIVER", "11080")], || {
        refused(Device::auto(), ErrorKind::Device, "supports CUDA 11.8\nhelp: install NVIDIA driver 530");
        Ok(())
    });
}

#[test]
fn no_nvrtc_says_how_to_get_it() {
    on_mock_with(&[("FUSE_NVRTC_DIR", "/nonexistent")], || {
        refused(program("arange(3)").call(&[]), ErrorKind::Device, "pip install nvidia-cuda-nvrtc");
        refused(Device::cuda(1), ErrorKind::Device, "there is no cuda:1");
        Ok(())
    });
}

#[test]
fn an_nvrtc_too_old_for_the_gpu_says_so() {
    on_mock_with(&[("MOCK_ARCH", "120")], || {
        refused(program("arange(3)").call(&[]), ErrorKind::Device, "NVRTC 13.0 cannot compile for sm_120");
        Ok(())
    });
}

#[test]
fn nvrtc_is_found_in_a_toolkit_a_conda_prefix_or_a_pip_package() {
    let Some(machine) = Machine::new(|folder| {
        assert_eq!(gpu_fuse::nvrtc_info()?.path, std::path::Path::new(folder).join("libnvrtc.so.13"));
        Ok(())
    }) else {
        return;
    };
    for (variable, folder) in [
        ("CUDA_HOME", "lib64"),
        ("CONDA_PREFIX", "lib"),
        ("VIRTUAL_ENV", "lib/python3.13/site-packages/nvidia/cu13/lib"),
        ("PYTHONPATH", "nvidia/cuda_nvrtc/lib"),
    ] {
        let prefix = machine.path(format!("[{variable}]"));
        let folder = prefix.join(folder);
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::copy(machine.path("nvrtc/libnvrtc.so"), folder.join("libnvrtc.so.13")).unwrap();
        let mut process = machine.process(folder.to_str().unwrap());
        pass(process.env_remove("LD_LIBRARY_PATH").env(variable, prefix));
    }
}

#[test]
fn arrays_on_different_devices_are_refused() {
    on_mock(|| {
        let (a, b) = (Device::auto()?.upload(&[1])?, Device::cpu().upload(&[2])?);
        let (args, kind) = ([(&a).into(), (&b).into()], ErrorKind::Argument);
        refused(program("a + b").call(&args), kind, "`a` is on cuda:0, but `b` is on cpu");
        refused(
            program("a + b").call_on(b.device(), &args),
            kind,
            "the call is on cpu, but `a` is on cuda:0",
        );
        refused(a.device().capture(|| b.copy()), kind, "another device");
        refused(b.device().capture(|| a.copy()), kind, "another device");
        Ok(())
    });
}

#[test]
fn pools_are_emptied_before_memory_runs_out() {
    on_mock(|| {
        let device = Device::auto()?;
        let side = device.new_stream()?;
        drop(side.zeros(DType::U8, &[30 << 20])?);
        let most = device.zeros(DType::U8, &[241 << 20])?;
        refused(most.copy(), ErrorKind::OutOfMemory, "Mock GPU is out of memory: 252706816 bytes");
        most.slice(0, ..100)?.copy()?;
        device.synchronize()
    });
}

#[test]
fn a_failure_of_any_driver_call_is_an_error_and_the_next_try_works() {
    on_mock(|| {
        let (device, values) = (Device::auto()?, vec![1; 1 << 18]);
        for name in [
            "nvrtcCompileProgram",
            "cuMemHostAlloc",
            "cuModuleLoadData",
            "cuModuleGetFunction",
            "cuStreamCreate",
            "cuMemAlloc_v2",
            "cuMemsetD8Async",
            "cuLaunchKernelEx",
            "cuEventCreate",
            "cuEventRecord",
            "cuStreamWaitEvent",
            "cuMemcpyHtoDAsync_v2",
            "cuMemcpyDtoHAsync_v2",
            "cuStreamBeginCapture_v2",
            "cuGraphInstantiateWithFlags",
            "cuGraphLaunch",
            "cuEventSynchronize",
        ] {
            let work = || {
                let (x, side) = (device.upload(&values)?, device.new_stream()?);
                let share = program("x / sum(x)");
                share.call_on(&side, &[(&x).into()])?;
                side.capture(|| one(&share, &[(&x).into()]))?.1.to_bytes()
            };
            device.release_kernels();
            device.release_memory();
            gpu_fuse::cache::clear()?;
            fail(name, 1);
            refused(work(), ErrorKind::Device, "could not");
            work()?;
        }
        fail("cuStreamSynchronize", 700);
        refused(device.synchronize(), ErrorKind::Device, "restart the process");
        Ok(())
    });
}

#[test]
fn a_fault_crosses_streams_and_long_chains() {
    on_mock(|| {
        let (device, divide) = (Device::auto()?, program("x / y"));
        let (x, side) = (device.upload(&[1])?, device.new_stream()?);
        let for_the_upload = count("cuMemHostAlloc");
        let good = one(&divide, &[(&x).into(), (&x).into()])?;
        raise();
        let mut bad = one(&divide, &[(&x).into(), (&x).into()])?.to_device(&side)?;
        for _ in 0..10_000 {
            bad = one(&divide, &[(&bad).into(), (&good).into()])?;
        }
        assert!(count("cuMemHostAlloc") - for_the_upload <= 2, "settled alarms are reused");
        good.to_vec::<i32>()?;
        refused(side.synchronize(), ErrorKind::Data, "x / y");
        device.synchronize()?;
        refused(bad.to_vec::<i32>(), ErrorKind::Data, "x / y");
        Ok(())
    });
}

#[test]
fn a_fault_in_a_graph_is_reported() {
    on_mock(|| {
        let ((stream, device), divide) = (user_stream(), program("1 / x"));
        let x = device.upload(&[1])?;
        let (replay, ours) = device.capture(|| one(&divide, &[(&x).into()]))?;
        raise();
        replay.launch()?;
        refused(ours.item::<i32>(), ErrorKind::Data, "zero");
        replay.launch()?;
        ours.item::<i32>()?;

        let (graph, theirs) = user_capture(&stream, || one(&divide, &[(&x).into()]))?;
        graph.launch().unwrap();
        theirs.item::<i32>()?;
        raise();
        graph.launch().unwrap();
        refused(theirs.item::<i32>(), ErrorKind::Data, "zero");
        refused(theirs.copy()?.item::<i32>(), ErrorKind::Data, "zero");
        refused(device.synchronize(), ErrorKind::Data, "zero");
        graph.launch().unwrap();
        theirs.item::<i32>().map(drop)
    });
}
