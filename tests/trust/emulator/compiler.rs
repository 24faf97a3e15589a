//! Compiles the runner and the kernels with the host's C++ compiler, and keeps them by the hash of their text.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use gpu_fuse_codegen::Arch;

use crate::case::hash;

const SOURCES: &[(&str, &str)] = &[
    ("machine.h", include_str!("machine.h")),
    ("shim.h", include_str!("shim.h")),
    ("runner.h", include_str!("runner.h")),
    ("runner.cpp", include_str!("runner.cpp")),
    ("scheduler.cpp", include_str!("scheduler.cpp")),
    ("races.cpp", include_str!("races.cpp")),
    ("instructions.cpp", include_str!("instructions.cpp")),
];

const COMMON_FLAGS: &str = "-std=c++17 -pipe -ffp-contract=off -fno-exceptions -fno-strict-aliasing";
const RUNNER_FLAGS: &str = "-O2 -flto -rdynamic runner.cpp scheduler.cpp races.cpp instructions.cpp -ldl";
/// The runner has the sanitizers' hooks.
const KERNEL_FLAGS: &str = "-w -shared -fPIC -nostdlib -fvisibility=hidden -fno-asynchronous-unwind-tables \
    -fno-stack-protector -ftrivial-auto-var-init=pattern -include shim.h -fno-sanitize-recover=all \
    -fsanitize=thread --param=tsan-instrument-func-entry-exit=0 \
    -fsanitize=alignment,bounds-strict,shift-exponent,signed-integer-overflow,integer-divide-by-zero,float-cast-overflow";

fn compiler() -> Command {
    Command::new(std::env::var_os("CXX").unwrap_or("g++".into()))
}

pub fn compiler_is_present() -> bool {
    static PRESENT: LazyLock<bool> =
        LazyLock::new(|| cfg!(target_os = "linux") && compiler().arg("--version").output().is_ok());
    *PRESENT
}

/// Makes `path` unless it is there. Other threads and processes see all of it or nothing.
fn create(path: &Path, write: impl FnOnce(&Path) -> Result<(), String>) -> Result<(), String> {
    if !path.exists() {
        let draft = tempfile::NamedTempFile::new_in(path.parent().unwrap()).unwrap().into_temp_path();
        write(&draft)?;
        fs::rename(&draft, path).unwrap();
    }
    Ok(())
}

fn save(path: &Path, text: &str) {
    create(path, |draft| fs::write(draft, text).map_err(|error| error.to_string())).unwrap();
}

fn folder() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let version = hash((SOURCES, COMMON_FLAGS, RUNNER_FLAGS, KERNEL_FLAGS, compiler().get_program()));
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("emulator-{version:016x}"));
        fs::create_dir_all(&folder).unwrap();
        SOURCES.iter().for_each(|(name, text)| save(&folder.join(name), text));
        folder
    });
    &FOLDER
}

fn compile(name: &str, flags: &str) -> Result<PathBuf, String> {
    let path = folder().join(name);
    create(&path, |draft| {
        let flags = COMMON_FLAGS.split_whitespace().chain(flags.split_whitespace());
        let output = compiler().current_dir(folder()).args(flags).arg("-o").arg(draft).output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        let log = log.lines().take(12).collect::<Vec<_>>().join("\n");
        if output.status.success() { Ok(()) } else { Err(format!("in {}:\n{log}", folder().display())) }
    })?;
    Ok(path)
}

pub fn runner() -> &'static Path {
    static RUNNER: LazyLock<PathBuf> =
        LazyLock::new(|| compile("runner", RUNNER_FLAGS).unwrap_or_else(|log| panic!("{log}")));
    &RUNNER
}

/// A shared library whose `entry` runs one thread of the kernel `name`. Its source lies beside it, as `.cu`.
/// Only one that `runs_long` is optimised, because most kernels take longer to compile than to run.
pub fn kernel_library(name: &str, source: &str, arch: Arch, runs_long: bool) -> Result<PathBuf, String> {
    let stem = format!("{:016x}", hash((source, arch)));
    save(&folder().join(format!("{stem}.cu")), &format!("{source}\nENTRY({name})\n"));
    let level = u8::from(runs_long);
    compile(
        &format!("{stem}-{level}.so"),
        &format!("{KERNEL_FLAGS} -O{level} -D__CUDA_ARCH__={}0 -x c++ {stem}.cu", arch.0),
    )
}
