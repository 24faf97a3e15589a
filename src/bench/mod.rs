//! Measures a program: fused against unfused, and against the limits of its device.
//!
//! ```
//! use gpu_fuse::bench::{Bench, Check};
//! use gpu_fuse::{Device, Program};
//!
//! let device = Device::auto()?;
//! let x = device.upload(&[0.5f32; 4096])?;
//! let report = Bench::new(&device)?.run(&Program::parse("sum(abs(x))")?, &[(&x).into()])?;
//! assert_eq!(report.check, Check::Unfused);
//! println!("{report}");
//! # Ok::<(), gpu_fuse::Error>(())
//! ```

mod agreement;
mod limits;
mod report;
mod timing;
mod trial;

pub use limits::Limits;
pub use report::{Check, Report, Timing, Verdict};
pub use timing::microseconds_per_call;

use crate::{Arg, Device, ErrorKind, Program, Result};
use trial::Trial;

/// The most memory that an unfused run may take for its intermediate arrays, on a GPU and on the CPU.
const MOST_GPU_INTERMEDIATES: u64 = 8 << 30;
const MOST_CPU_INTERMEDIATES: u64 = 4 << 30;

/// A device whose limits have been measured, on which programs can be timed.
#[derive(Clone, Debug)]
pub struct Bench {
    device: Device,
    limits: Limits,
    unfused: bool,
    from_host: bool,
}

impl Bench {
    /// Measures the limits of `device`, which takes a fraction of a second.
    pub fn new(device: &Device) -> Result<Bench> {
        Ok(Bench {
            device: device.clone(),
            limits: Limits::measure(device)?,
            unfused: true,
            from_host: false,
        })
    }

    /// Whether to time the unfused program too, as is the default. It checks the result either way.
    pub fn unfused(self, unfused: bool) -> Bench {
        Bench { unfused, ..self }
    }

    /// Whether to time uploading the inputs and downloading the outputs too, and let that decide the verdict.
    pub fn from_host(self, from_host: bool) -> Bench {
        Bench { from_host, ..self }
    }

    /// Checks and times `program`. `args` are in the order of its inputs, and are left unchanged:
    /// where the program assigns an array, it gets a dense copy.
    pub fn run(&self, program: &Program, args: &[Arg<'_>]) -> Result<Report> {
        let mut fused = Trial::first_call(program.clone(), &self.device, args)?;
        let mut unfused = self.unfused_trial(program, args)?;
        // A program of one operation is the same unfused, and agreeing with itself would show nothing.
        let independent = self.device.is_cpu() || !trial::fuses_nothing(program, &self.device, args);
        let check = match unfused.as_ref().filter(|_| independent) {
            Some(unfused) => fused.difference(unfused)?.map_or(Check::Unfused, Check::Differs),
            None if self.device.is_cpu() => Check::TooLarge,
            None => fused.difference(&fused.on_cpu()?)?.map_or(Check::Cpu, Check::Differs),
        };
        let [needed, _] = fused.bytes()?;
        Ok(Report {
            limits: self.limits,
            check,
            fused: fused.time(needed, self.limits)?,
            unfused: unfused
                .as_mut()
                .filter(|_| self.unfused)
                .map(|trial| trial.time(needed, self.limits))
                .transpose()?,
            transfer_us: self.from_host.then(|| fused.time_transfers()).transpose()?,
        })
    }

    /// The first unfused call, unless its intermediate arrays are too large.
    fn unfused_trial<'a>(&self, program: &Program, args: &'a [Arg<'a>]) -> Result<Option<Trial<'a>>> {
        let most = if self.device.is_cpu() { MOST_CPU_INTERMEDIATES } else { MOST_GPU_INTERMEDIATES };
        let unfused = program.unfused();
        let trial = trial::intermediate_bytes(&unfused, &self.device, args).and_then(|bytes| {
            (bytes <= most).then(|| Trial::first_call(unfused, &self.device, args)).transpose()
        });
        match trial {
            Err(error) if matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::Limit) => Ok(None),
            trial => trial,
        }
    }
}
