//! `fuse bench`: one program, or every case of a suite.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use gpu_fuse::Device;
use gpu_fuse::bench::{Bench, Check, Report, Timing};
use serde::Serialize;

use crate::call::Call;
use crate::random::Dims;
use crate::{DeviceChoice, progress, suite};

#[derive(clap::Args)]
pub struct Options {
    /// The program's text, or @FILE
    #[arg(allow_hyphen_values = true, value_parser = crate::no_option, required_unless_present = "suite")]
    program: Option<String>,
    #[arg(value_name = "ARG", help = crate::ARGUMENT_HELP)]
    arguments: Vec<String>,
    /// Time every case of this suite file instead
    #[arg(long, value_name = "FILE.toml", conflicts_with = "program")]
    suite: Option<PathBuf>,
    /// Time only these workloads of the suite
    #[arg(long, value_name = "A,B", value_delimiter = ',', conflicts_with = "program")]
    only: Vec<String>,
    #[command(flatten)]
    device: DeviceChoice,
    /// Print a line of JSON for each timing
    #[arg(long)]
    json: bool,
    /// Run the unfused program only once, to check the result
    #[arg(long)]
    no_unfused: bool,
    /// Also time uploading the inputs and downloading the results
    #[arg(long)]
    from_host: bool,
}

/// A line of `--json`, which `benches/harness/command.py` reads.
#[derive(Clone, Default, Serialize)]
struct Row<'a> {
    workload: &'a str,
    dims: Dims,
    peer: &'static str,
    #[serde(flatten)]
    figures: Option<Figures>,
    #[serde(skip_serializing_if = "Option::is_none")]
    transfer_us: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    verdict: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    checked_against: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    device: String,
}

#[derive(Clone, Serialize)]
struct Figures {
    first_ms: f64,
    call_us: f64,
    graph_us: f64,
    bytes: u64,
    moved_bytes: u64,
    gb_per_s: f64,
    bandwidth_share: f64,
}

fn round(value: f64) -> f64 {
    (value * 1e3).round() / 1e3
}

impl From<Timing> for Figures {
    fn from(timing: Timing) -> Figures {
        Figures {
            first_ms: round(timing.first_ms),
            call_us: round(timing.call_us),
            graph_us: round(timing.graph_us),
            bytes: timing.bytes,
            moved_bytes: timing.moved_bytes,
            gb_per_s: round(timing.gb_per_s),
            bandwidth_share: round(timing.bandwidth_share),
        }
    }
}

impl Options {
    pub fn run(&self, out: &mut impl Write) -> Result<()> {
        match (&self.suite, &self.program) {
            (Some(path), _) => self.run_suite(path, out),
            (None, program) => self.run_one(program.as_deref().unwrap_or_default(), out),
        }
    }

    fn bench(&self, device: &Device) -> Result<Bench> {
        Ok(Bench::new(device)?.unfused(!self.no_unfused).from_host(self.from_host))
    }

    fn run_one(&self, program: &str, out: &mut impl Write) -> Result<()> {
        let call = Call::parse(program, &self.arguments)?;
        let device = self.device.open()?;
        let progress = progress::start("timing");
        let report = measure(&self.bench(&device)?, &call, &device)?;
        drop(progress);
        let failure = failure(&report);
        match self.json {
            true => out.write_all(json(program, &Dims::new(), &device, &Ok(report))?.as_bytes())?,
            false => writeln!(out, "on {device}\n\n{report}")?,
        }
        let Some(failure) = failure else { return Ok(()) };
        bail!(
            "{failure}\nhelp: sums that cancel to almost nothing can differ; anything else is a fault in gpu-fuse"
        )
    }

    fn run_suite(&self, path: &Path, out: &mut impl Write) -> Result<()> {
        let suite = suite::read(path, &self.only)?;
        let cases = suite
            .iter()
            .flat_map(|(name, workload)| workload.shapes.iter().map(move |dims| (name, workload, dims)));
        let cases: Vec<_> = cases.collect();
        let device = self.device.open()?;
        let progress = progress::start("measuring the device");
        let bench = self.bench(&device)?;
        if !self.json {
            progress.suspend(|| writeln!(out, "on {device}\n{:44}{HEADINGS}", ""))?;
        }
        let mut failed = 0;
        for (done, &(name, workload, dims)) in cases.iter().enumerate() {
            let label =
                dims.iter().fold(name.clone(), |label, (dim, extent)| format!("{label} {dim}={extent}"));
            progress.set_message(format!("case {} of {}: {label}", done + 1, cases.len()));
            let report = workload.call(dims).and_then(|call| measure(&bench, &call, &device));
            failed += usize::from(!report.as_ref().is_ok_and(|report| failure(report).is_none()));
            let text = if self.json { json(name, dims, &device, &report)? } else { line(&label, &report) };
            progress.suspend(|| out.write_all(text.as_bytes()))?;
        }
        ensure!(failed == 0, "{failed} of {} cases failed", cases.len());
        Ok(())
    }
}

fn measure(bench: &Bench, call: &Call, device: &Device) -> Result<Report> {
    Ok(bench.run(&call.program, &call.lend(&mut call.load(device)?))?)
}

fn failure(report: &Report) -> Option<String> {
    matches!(report.check, Check::Differs(_)).then(|| report.check.to_string())
}

const HEADINGS: &str = " first ms   call µs device µs  of copy  unfused  bound by";

fn line(label: &str, report: &Result<Report>) -> String {
    let report = match report {
        Ok(report) => report,
        Err(error) => return format!("{label:44}error: {error:#}\n"),
    };
    let Timing { first_ms, call_us, graph_us, bandwidth_share, .. } = report.fused;
    let unfused =
        report.unfused.map_or("-".to_owned(), |unfused| format!("{:.2}×", unfused.call_us / call_us));
    let remark = match report.check {
        Check::Unfused | Check::Cpu => String::new(),
        _ => format!("; {}", report.check),
    };
    let (percent, verdict) = (bandwidth_share * 100.0, report.verdict());
    format!(
        "{label:44}{first_ms:9.1}{call_us:10.1}{graph_us:10.1}{percent:8.0}%{unfused:>9}  {verdict}{remark}\n"
    )
}

fn json(workload: &str, dims: &Dims, device: &Device, report: &Result<Report>) -> Result<String> {
    let row =
        Row { workload, dims: dims.clone(), peer: "fuse", device: device.to_string(), ..Row::default() };
    let rows = match report {
        Err(error) => vec![Row { error: Some(format!("{error:#}")), ..row }],
        Ok(report) => {
            let unfused =
                |timing: Timing| Row { peer: "fuse-unfused", figures: Some(timing.into()), ..row.clone() };
            let fused = Row {
                figures: Some(report.fused.into()),
                transfer_us: report.transfer_us.map(round),
                verdict: Some(report.verdict().to_string()),
                checked_against: match report.check {
                    Check::Unfused => Some("unfused"),
                    Check::Cpu => Some("cpu"),
                    Check::TooLarge | Check::Differs(_) => None,
                },
                error: failure(report),
                ..row.clone()
            };
            std::iter::once(fused).chain(report.unfused.map(unfused)).collect()
        }
    };
    rows.iter().map(|row| Ok(serde_json::to_string(row)? + "\n")).collect()
}
