//! The `fuse` command: runs, inspects and benchmarks programs through gpu-fuse's public API.

mod argument;
mod bench;
mod call;
mod doctor;
mod npy;
mod progress;
mod random;
mod replace;
mod run;
mod suite;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Args, Parser, Subcommand};
use gpu_fuse::{Arch, Device};

use call::Call;

const ARGUMENT_HELP: &str = "NAME=FILE.npy, NAME=NUMBER, or 'NAME=f32[1024,4096]' for seeded random data";

/// Runs, inspects and benchmarks array programs, each as one CUDA kernel.
#[derive(Parser)]
#[command(name = "fuse", version, after_help = "Example: fuse bench 'sum(abs(x))' 'x=f32[16777216]'")]
enum Command {
    /// Print a program's outputs, or save them
    Run {
        #[command(flatten)]
        call: CallText,
        #[command(flatten)]
        device: DeviceChoice,
        /// Save the outputs as DIR/0.npy, DIR/1.npy, ..., and an assigned array as DIR/NAME.npy
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// Print the CUDA source, complete and compilable; needs no GPU
    Emit {
        #[command(flatten)]
        call: CallText,
        /// The GPU architecture
        #[arg(long, default_value_t)]
        arch: Arch,
    },
    /// Print the plan: stages, passes, bytes moved and what costs speed; needs no GPU
    Explain {
        #[command(flatten)]
        call: CallText,
        /// The GPU architecture
        #[arg(long, default_value_t)]
        arch: Arch,
        /// Print the graph for Graphviz instead, grouped by sweep
        #[arg(long)]
        dot: bool,
    },
    /// Time fused against unfused, and against the device's limits
    Bench(bench::Options),
    /// Show the driver, NVRTC, GPUs and cache, and what to do about anything missing
    Doctor,
    /// Look at or empty the disk cache of compiled kernels
    #[command(subcommand)]
    Cache(CacheCommand),
}

#[derive(Subcommand)]
enum CacheCommand {
    /// Show where the cache is and what it holds
    Info,
    /// Remove every kernel from it
    Clear,
}

#[derive(Args)]
struct CallText {
    /// The program's text, or @FILE
    #[arg(allow_hyphen_values = true, value_parser = no_option)]
    program: String,
    #[arg(value_name = "ARG", help = ARGUMENT_HELP)]
    arguments: Vec<String>,
}

/// A program may start with a minus, so clap would take a misspelt option for one.
fn no_option(text: &str) -> Result<String> {
    let is_option = text.strip_prefix("--").is_some_and(|name| name.starts_with(char::is_alphabetic));
    ensure!(!is_option, "there is no such option");
    Ok(text.to_owned())
}

impl CallText {
    fn parse(&self) -> Result<Call> {
        Call::parse(&self.program, &self.arguments)
    }
}

#[derive(Args)]
struct DeviceChoice {
    /// cpu, cuda or cuda:N [default: FUSE_DEVICE, else the first GPU, else the CPU]
    #[arg(long, value_name = "D")]
    device: Option<String>,
}

impl DeviceChoice {
    fn open(&self) -> Result<Device> {
        Ok(self.device.as_deref().map_or_else(Device::auto, str::parse)?)
    }
}

fn explain(call: &Call, arch: Arch, dot: bool, out: &mut impl Write) -> Result<()> {
    let explanation = call.program.explain(&call.specs(), arch)?;
    if dot {
        return Ok(out.write_all(explanation.to_dot().as_bytes())?);
    }
    writeln!(out, "{explanation}")?;
    if gpu_fuse::nvrtc_info().is_err() {
        return Ok(writeln!(out, "on chip: not known without NVRTC; see `fuse doctor`")?);
    }
    // A GPU adds only the occupancy, so one that does not work is no reason to fail.
    let device = Device::auto().unwrap_or_else(|_| Device::cpu());
    Ok(explanation
        .resources(&device)?
        .iter()
        .try_for_each(|resources| writeln!(out, "on chip: {resources}"))?)
}

fn execute(command: Command, out: &mut impl Write) -> Result<()> {
    match command {
        Command::Run { call, device, out: folder } => {
            run::run(&call.parse()?, &device.open()?, folder.as_deref(), out)?
        }
        Command::Emit { call, arch } => {
            let call = call.parse()?;
            out.write_all(call.program.cuda_source(&call.specs(), arch)?.as_bytes())?;
        }
        Command::Explain { call, arch, dot } => explain(&call.parse()?, arch, dot, out)?,
        Command::Bench(options) => options.run(out)?,
        Command::Doctor => doctor::run(out)?,
        Command::Cache(CacheCommand::Info) => writeln!(out, "{}", doctor::cache_summary()?)?,
        Command::Cache(CacheCommand::Clear) => writeln!(out, "removed {}", gpu_fuse::cache::clear()?)?,
    }
    Ok(out.flush()?)
}

fn main() -> ExitCode {
    let Err(error) = execute(Command::parse(), &mut io::stdout()) else { return ExitCode::SUCCESS };
    // A reader such as `head` has seen all that it wants.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let _ = writeln!(io::stderr(), "error: {error:#}");
    ExitCode::FAILURE
}
