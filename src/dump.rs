//! `FUSE_DUMP`: shows each kernel the first time that a process meets it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use gpu_fuse_codegen::{Arch, Compiled, Kernel};
use gpu_fuse_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;

enum Dump {
    Off,
    Stderr,
    Folder(PathBuf),
}

static DUMP: LazyLock<Dump> = LazyLock::new(|| match std::env::var_os("FUSE_DUMP") {
    None => Dump::Off,
    Some(value) if value.is_empty() || value == "0" => Dump::Off,
    Some(value) if value == "1" => Dump::Stderr,
    Some(folder) => Dump::Folder(std::path::absolute(&folder).unwrap_or(folder.into())),
});

/// The [`stem`] of each kernel that has been shown.
static SHOWN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

pub(crate) fn is_on() -> bool {
    !matches!(*DUMP, Dump::Off)
}

/// The file that holds the kernel's source, if there is a dump folder. Its cubin's line information points there.
pub(crate) fn source_path(kernel: &Kernel, arch: Arch) -> Option<PathBuf> {
    let Dump::Folder(folder) = &*DUMP else { return None };
    Some(folder.join(format!("{}.cu", stem(kernel, arch))))
}

fn stem(kernel: &Kernel, arch: Arch) -> String {
    format!("{}-{arch}-{}", kernel.name, &blake3::Hash::from(kernel.digest).to_hex()[..12])
}

pub(crate) fn kernels(compiled: &Compiled, arch: Arch) -> Result<()> {
    for kernel in compiled.kernels.iter().filter(|_| is_on()) {
        if SHOWN.lock().contains(&stem(kernel, arch)) {
            continue;
        }
        let path = source_path(kernel, arch);
        if let Some(path) = &path {
            write(path, &kernel.source)?;
            write(&path.with_extension("plan.txt"), &compiled.plan.to_string())?;
            let report = crate::cuda::register_report(kernel, arch);
            write(&path.with_extension("ptxas.txt"), &report.unwrap_or_else(|error| format!("{error}\n")))?;
        }
        if SHOWN.lock().insert(stem(kernel, arch)) && path.is_none() {
            // Unlike `eprintln!`, this does not panic where stderr is closed.
            let _ = writeln!(std::io::stderr().lock(), "{}", kernel.source);
        }
    }
    Ok(())
}

fn write(path: &Path, text: &str) -> Result<()> {
    // Another process's profiler may be reading the file, and the disk may fill, so it is replaced whole.
    let replace = |folder: &Path| {
        std::fs::create_dir_all(folder)?;
        let mut file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
        file.write_all(text.as_bytes())?;
        file.persist(path).map_err(std::io::Error::from)
    };
    replace(path.parent().unwrap_or(path)).map(drop).map_err(|error| {
        Error::new(ErrorKind::Argument, format!("cannot write {}: {error}", path.display()))
            .with_help("set FUSE_DUMP to a folder that can be written, or to 1 for stderr")
    })
}
