//! The fixed costs of `sum(abs(x))` on 4096 values: a warm call through each front end, beside a bare
//! launch of an empty kernel; a new shape whose kernel is loaded; compiling a new kernel; and loading one from the
//! disk cache.

use std::error::Error;
use std::time::Instant;

use cudarc::driver::{CudaContext, sys};
use gpu_fuse::bench::microseconds_per_call;
use gpu_fuse::{Array, Device, Program, fuse};

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Contestant<'a> = (&'static str, Box<dyn Fn() -> gpu_fuse::Result<()> + 'a>);

const TEXT: &str = "sum(abs(x))";
const ROUNDS: usize = 15;

fn main() -> Result<()> {
    let device = Device::auto()?;
    let x = device.upload(&[-0.5f32; 4096])?;
    println!("on {device}; medians of {ROUNDS} rounds");
    warm_calls(&device, &x)?;
    new_shapes(&device)?;
    cold_calls(&device, &x)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn warm_calls(device: &Device, x: &Array) -> Result<()> {
    let parsed = Program::parse(TEXT)?;
    let built = Program::build(|b| b.output(b.input("x").abs().sum()))?;
    assert_eq!(fuse! { sum(abs(x)) }?.item::<f32>()?, 2048.0);
    let mut contestants: Vec<Contestant<'_>> = vec![
        ("macro", Box::new(|| fuse! { sum(abs(x)) }.map(drop))),
        ("builder, call_fixed", Box::new(|| built.call_fixed::<1>(&[x.into()]).map(drop))),
        ("string, call", Box::new(|| parsed.call(&[x.into()]).map(drop))),
        ("string, run by name", Box::new(|| parsed.run(&[("x", x.into())]).map(drop))),
    ];
    if let Some(info) = device.gpu_info() {
        let empty = EmptyKernel::load(device, info.ordinal)?;
        contestants.push(("bare launch", Box::new(move || empty.launch(false))));
        if info.arch.has_clusters() {
            contestants.push(("bare dependent launch", Box::new(move || empty.launch(true))));
        }
    }
    // They take turns, so that a change in the machine's mood touches all alike.
    let mut times = vec![Vec::new(); contestants.len()];
    for _ in 0..ROUNDS {
        for ((_, call), times) in contestants.iter().zip(&mut times) {
            times.push(microseconds_per_call(device, call)?);
        }
    }
    for ((name, _), times) in contestants.iter().zip(times) {
        println!("{name:32}{:8.2} µs", median(times));
    }
    Ok(())
}

/// The host's time for a call whose layout is new.
fn new_shapes(device: &Device) -> Result<()> {
    let arrays = (1100..1300)
        .map(|len| device.upload(&vec![0.5f32; 4 * len]))
        .collect::<gpu_fuse::Result<Vec<_>>>()?;
    for text in ["2 * x + 1", TEXT, "softmax(x)"] {
        let mut times = Vec::new();
        // A program remembers its layouts, so each round has a new one.
        for _ in 0..ROUNDS {
            let program = Program::parse(text)?;
            for x in &arrays {
                let start = Instant::now();
                let _results = program.call(&[x.into()])?;
                times.push(start.elapsed().as_secs_f64() * 1e6);
            }
        }
        println!("{:32}{:8.2} µs", format!("new shape, {text}"), median(times));
    }
    Ok(())
}

fn cold_calls(device: &Device, x: &Array) -> Result<()> {
    let show = |name: &str, work: &dyn Fn() -> gpu_fuse::Result<Instant>| -> Result<()> {
        let times = (0..ROUNDS).map(|_| Ok(work()?.elapsed().as_secs_f64() * 1e3)).collect::<Result<_>>()?;
        println!("{name:32}{:8.2} ms", median(times));
        Ok(())
    };
    let arch = device.arch().unwrap_or_default();
    match gpu_fuse::nvrtc_info() {
        Err(error) => println!("compiling is not timed: {}", error.message()),
        Ok(_) => show("parse, emit and compile", &|| {
            let start = Instant::now();
            let compiled = Program::parse(TEXT)?.generate(&[gpu_fuse::Arg::from(x).spec()], arch)?;
            gpu_fuse::compile_cubin(&compiled.kernels[0], arch).map(|_| start)
        })?,
    }
    let before = device.stats().disk_hits;
    show(if device.is_cpu() { "first call" } else { "first call, from the disk cache" }, &|| {
        device.release_kernels();
        let start = Instant::now();
        Program::parse(TEXT)?.call(&[x.into()])?;
        device.synchronize().map(|()| start)
    })?;
    let hits = device.stats().disk_hits - before;
    assert!(device.is_cpu() || hits == ROUNDS as u64, "only {hits} of those calls read the disk cache");
    Ok(())
}

/// A kernel that does nothing, launched straight through the driver on the device's own stream.
#[derive(Clone, Copy)]
struct EmptyKernel {
    function: sys::CUfunction,
    stream: sys::CUstream,
}

impl EmptyKernel {
    fn load(device: &Device, ordinal: usize) -> Result<EmptyKernel> {
        let ptx = c".version 6.3\n.target sm_75\n.address_size 64\n.visible .entry empty() { ret; }";
        // The context stays current, and the module loaded, until the process ends.
        std::mem::forget(CudaContext::new(ordinal)?);
        let (mut module, mut function) = (std::ptr::null_mut(), std::ptr::null_mut());
        // SAFETY: the context is current, and both strings end in a NUL.
        unsafe {
            sys::cuModuleLoadData(&mut module, ptx.as_ptr().cast()).result()?;
            sys::cuModuleGetFunction(&mut function, module, c"empty".as_ptr()).result()?;
        }
        Ok(EmptyKernel { function, stream: device.raw_stream().ok_or("the device has no stream")?.cast() })
    }

    fn launch(self, dependent: bool) -> gpu_fuse::Result<()> {
        let mut attribute = sys::CUlaunchAttribute {
            id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; 4],
            value: sys::CUlaunchAttributeValue { programmaticStreamSerializationAllowed: 1 },
        };
        let config = sys::CUlaunchConfig {
            gridDimX: 1,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: 256,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            hStream: self.stream,
            attrs: &mut attribute,
            numAttrs: dependent.into(),
        };
        let none = std::ptr::null_mut();
        // SAFETY: the kernel has no parameters and touches no memory, and the device keeps the stream alive.
        let status = unsafe { sys::cuLaunchKernelEx(&config, self.function, none, none) };
        status.result().map_err(|error| gpu_fuse::Error::new(gpu_fuse::ErrorKind::Device, error.to_string()))
    }
}
