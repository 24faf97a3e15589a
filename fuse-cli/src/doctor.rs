//! `fuse doctor`: what this machine has, and what to do about anything that it lacks.

use std::io::Write;

use anyhow::{Context, Result};
use gpu_fuse::explain::Bytes;
use gpu_fuse::{Device, Program, cache};

/// Prints each finding. It fails only if the default device cannot run a program: no GPU is no fault.
pub fn run(out: &mut impl Write) -> Result<()> {
    let mut show = |what: &str, finding: Result<String>| {
        let text = finding.unwrap_or_else(|error| format!("{error:#}"));
        writeln!(out, "{what:10}{}", text.replace('\n', "\n          "))
    };
    show("fuse", Ok(env!("CARGO_PKG_VERSION").to_owned()))?;
    show("driver", driver())?;
    show("NVRTC", nvrtc())?;
    match Device::cuda_count().unwrap_or(0) {
        0 => show("GPU", Ok("none".to_owned()))?,
        count => (0..count).try_for_each(|ordinal| show(&format!("GPU {ordinal}"), gpu(ordinal)))?,
    }
    show("cache", cache_summary().and_then(check_writable))?;
    let device = working_device().context("the default device cannot run programs")?;
    Ok(show("default", Ok(format!("{device}, on which a test program gives the right result")))?)
}

fn driver() -> Result<String> {
    let (major, minor) = gpu_fuse::driver_version()?;
    Ok(format!("CUDA {major}.{minor}"))
}

fn nvrtc() -> Result<String> {
    let info = gpu_fuse::nvrtc_info()?;
    let (major, minor) = info.version;
    let archs = info.archs.first().zip(info.archs.last());
    let archs = archs.map(|(oldest, newest)| format!(", for {oldest} to {newest}")).unwrap_or_default();
    Ok(format!("{major}.{minor}{archs}: {}", info.path.display()))
}

fn gpu(ordinal: usize) -> Result<String> {
    let device = Device::cuda(ordinal)?;
    let info = device.gpu_info().context("it is not a GPU")?;
    let (memory, peak) = (Bytes(info.memory as u64), Bytes(info.peak_bandwidth));
    Ok(format!(
        "{}, {}, {} multiprocessors, {memory} at up to {peak}/s",
        info.name, info.arch, info.multiprocessors
    ))
}

/// Where the disk cache is and what it holds.
pub fn cache_summary() -> Result<String> {
    let (folder, usage, limit) = (cache_folder()?, cache::usage()?, Bytes(cache::limit()?));
    Ok(format!("{}: {usage}, of at most {limit}", folder.display()))
}

fn cache_folder() -> Result<std::path::PathBuf> {
    cache::directory().context("this system has no cache folder\nhelp: set FUSE_CACHE_DIR")
}

/// Adds a warning if the cache cannot be written. The folder is made on first use, so its nearest parent may stand in.
fn check_writable(summary: String) -> Result<String> {
    let folder = std::path::absolute(cache_folder()?)?;
    let existing = folder.ancestors().find(|folder| folder.exists()).unwrap_or(&folder);
    Ok(match tempfile::tempfile_in(existing) {
        Ok(_) => summary,
        Err(error) => format!(
            "{summary}\nit cannot be written ({error}), so each process compiles its kernels anew\n\
             help: set FUSE_CACHE_DIR to a folder that can be written"
        ),
    })
}

fn working_device() -> Result<Device> {
    let device = Device::auto()?;
    let x = device.upload(&[1.0f32, -2.0, 3.0])?;
    let total: f32 = Program::parse("sum(abs(x))")?.call(&[(&x).into()])?[0].item()?;
    anyhow::ensure!(total == 6.0, "sum(abs([1, -2, 3])) came out as {total} on {device}");
    Ok(device)
}
