//! `fuse run`.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail};
use gpu_fuse::Device;

use crate::argument::Value;
use crate::call::Call;
use crate::replace::Replacements;
use crate::{npy, progress};

/// Runs the call, then prints its outputs and assigned arrays, or saves them in `folder`.
pub fn run(call: &Call, device: &Device, folder: Option<&Path>, out: &mut impl Write) -> Result<()> {
    if let Some(file) =
        folder.filter(|folder| folder.extension().is_some_and(|end| end == "npy") && !folder.is_dir())
    {
        bail!("--out names a folder, not a file like {}\nhelp: `--out DIR` writes DIR/0.npy", file.display());
    }
    let progress = progress::start("loading the inputs");
    let mut values = call.load(device)?;
    progress.set_message("running");
    let outputs = call.program.call_on(device, &call.lend(&mut values))?;
    device.synchronize()?;
    let inputs = call.program.inputs().iter().zip(&values).enumerate();
    let assigned =
        inputs.filter(|(input, _)| call.program.graph().assigns(*input)).flat_map(|(_, (name, value))| {
            value.arrays().iter().enumerate().map(move |(number, array)| match value {
                Value::List(_) => (format!("{name}.{number}"), array),
                _ => (name.clone(), array),
            })
        });
    let Some(folder) = folder else {
        drop(progress);
        outputs.iter().try_for_each(|output| writeln!(out, "{output}"))?;
        return Ok(assigned.into_iter().try_for_each(|(name, array)| writeln!(out, "{name} = {array}"))?);
    };
    progress.set_message("saving");
    std::fs::create_dir_all(folder)
        .with_context(|| format!("cannot make the folder {}", folder.display()))?;
    let numbered = outputs.iter().enumerate().map(|(number, output)| (number.to_string(), output));
    let mut files = Replacements::default();
    for (name, array) in numbered.chain(assigned) {
        npy::save(array, &folder.join(format!("{name}.npy")), &mut files)?;
    }
    files.commit()
}
