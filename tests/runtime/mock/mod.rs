//! Tests that run in a process of their own, on the mock driver of `libcuda.rs`.

mod cache;
mod calls;
mod cudarc;
mod failures;
mod machines;
mod memory;
mod ordering;

use std::ffi::{CString, c_char};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use gpu_fuse::Result;
use libloading::Library;
use tempfile::TempDir;

const SOURCE: &str = include_str!("libcuda.rs");

/// The built library, beside the test binary. `None` where there is no `rustc`.
static LIBRARY: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let folder = std::env::current_exe().unwrap().parent().unwrap().to_owned();
    let library = folder.join(format!("mock-cuda-{}.so", &blake3::hash(SOURCE.as_bytes()).to_hex()[..16]));
    if !library.exists() {
        let build = tempfile::tempdir_in(folder).ok()?;
        std::fs::write(build.path().join("mock.rs"), SOURCE).unwrap();
        let arguments = [
            "--edition=2024",
            "--crate-type=cdylib",
            "-Cpanic=abort",
            "-Clink-arg=-Wl,-soname,libnvrtc.so.13",
            "mock.rs",
        ];
        let status = Command::new("rustc").args(arguments).current_dir(&build).status().ok()?;
        assert!(status.success(), "the mock driver does not compile");
        std::fs::rename(build.path().join("libmock.so"), &library).unwrap();
    }
    Some(library)
});

/// A machine with the mock driver, the mock NVRTC and an empty cache.
pub struct Machine {
    home: TempDir,
    test: String,
}

impl Machine {
    /// In the test's own process, a new machine. In a process that the machine starts, runs `child` and gives `None`.
    pub fn new<F: FnOnce(&str) -> Result<()>>(child: F) -> Option<Machine> {
        if let Ok(role) = std::env::var("MOCK_ROLE") {
            child(&role).unwrap();
            return None;
        }
        // The closure's type is named `runtime::mock::MODULE::TEST::{{closure}}`.
        Machine::for_test(std::any::type_name::<F>())
    }

    fn for_test(closure: &str) -> Option<Machine> {
        let test = closure.split("::").skip(1).take(3).collect::<Vec<_>>().join("::");
        let Some(library) = &*LIBRARY else {
            assert!(std::env::var("CI").as_deref() != Ok("true"), "CI must have rustc for the mock driver");
            crate::skip(&test, "rustc, to build the mock driver");
            return None;
        };
        let machine = Machine { home: tempfile::tempdir().unwrap(), test };
        for name in ["driver/libcuda.so", "nvrtc/libnvrtc.so", "nvrtc/libnvrtc.so.13"] {
            std::fs::create_dir_all(machine.path(name).parent().unwrap()).unwrap();
            std::os::unix::fs::symlink(library, machine.path(name)).unwrap();
        }
        Some(machine)
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.home.path().join(name)
    }

    /// A process that runs this test's `child` with `role`.
    pub fn process(&self, role: &str) -> Command {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", &self.test, "--nocapture"]).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.env_clear().env("MOCK_ROLE", role).env("HOME", self.home.path());
        let libraries = std::env::join_paths([self.path("driver"), self.path("nvrtc")]).unwrap();
        command.env("LD_LIBRARY_PATH", libraries).env("FUSE_CACHE_DIR", self.path("cache"));
        command
    }
}

/// Runs `process`, which must pass, and gives its stderr.
pub fn pass(process: &mut Command) -> String {
    passed(process.output().unwrap())
}

pub fn passed(output: std::process::Output) -> String {
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && stdout.contains("1 passed"), "{}\n{stdout}\n{stderr}", output.status);
    stderr.into_owned()
}

/// Runs `test` in a process whose GPU is the mock, with these environment variables.
pub fn on_mock_with<F: FnOnce() -> Result<()>>(variables: &[(&str, &str)], test: F) {
    if std::env::var_os("MOCK_ROLE").is_some() {
        test().unwrap();
    } else if let Some(machine) = Machine::for_test(std::any::type_name::<F>()) {
        pass(machine.process("only").envs(variables.iter().copied()));
    }
}

pub fn on_mock(test: impl FnOnce() -> Result<()>) {
    on_mock_with(&[], test);
}

fn control<F: Copy>(name: &str) -> F {
    // SAFETY: it is the mock, and callers give the types that it defines.
    static MOCK: LazyLock<Library> = LazyLock::new(|| unsafe { Library::new("libcuda.so") }.unwrap());
    // SAFETY: as above.
    *unsafe { MOCK.get::<F>(name) }.unwrap()
}

/// How often the mock's `name` has been called; for the empty name, anything but the context's functions.
pub fn count(name: &str) -> u64 {
    control::<extern "C" fn(*const c_char) -> u64>("mock_count")(CString::new(name).unwrap().as_ptr())
}

/// Makes the next call of `name` return `status`.
pub fn fail(name: &str, status: u32) {
    control::<extern "C" fn(*const c_char, u32)>("mock_fail")(CString::new(name).unwrap().as_ptr(), status);
}

/// Makes the next kernel that can fault do so.
pub fn raise() {
    control::<extern "C" fn()>("mock_raise")();
}

/// Queues work of the user's own on `stream`.
pub fn foreign_work(stream: usize) {
    control::<extern "C" fn(usize)>("mock_foreign_work")(stream);
}
