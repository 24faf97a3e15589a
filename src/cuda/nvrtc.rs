//! Finding and loading NVRTC.

use std::env;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use gpu_fuse_codegen::Arch;
use gpu_fuse_core::{Error, ErrorKind, Result};
use libloading::Library;

use super::driver::{self, OLDEST_CUDA};
use super::libraries::{bindings, candidates, matches};

/// The newest major version to look for, unless the driver's is newer.
const NEWEST_MAJOR: u32 = 13;

pub(super) const HOW_TO_GET: &str = "install it with `pip install nvidia-cuda-nvrtc` (`nvidia-cuda-nvrtc-cu12` for a CUDA 12 \
    driver), `conda install -c conda-forge cuda-nvrtc` or the CUDA toolkit, or name its folder in FUSE_NVRTC_DIR";

/// The NVRTC that this process uses.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NvrtcInfo {
    /// Its major and minor version.
    pub version: (u32, u32),
    /// Its file; only the name, if the system's loader found it.
    pub path: PathBuf,
    /// The architectures that it compiles for.
    pub archs: Vec<Arch>,
}

pub(super) type Program = *mut c_void;

bindings! {
    Api {
        fn nvrtcVersion(*mut c_int, *mut c_int) -> c_int;
        fn nvrtcGetErrorString(c_int) -> *const c_char;
        fn nvrtcGetNumSupportedArchs(*mut c_int) -> c_int;
        fn nvrtcGetSupportedArchs(*mut c_int) -> c_int;
        fn nvrtcCreateProgram(*mut Program, *const c_char, *const c_char, c_int, *const c_void, *const c_void) -> c_int;
        fn nvrtcCompileProgram(Program, c_int, *const *const c_char) -> c_int;
        fn nvrtcGetProgramLogSize(Program, *mut usize) -> c_int;
        fn nvrtcGetProgramLog(Program, *mut c_char) -> c_int;
        fn nvrtcGetCUBINSize(Program, *mut usize) -> c_int;
        fn nvrtcGetCUBIN(Program, *mut c_char) -> c_int;
        fn nvrtcGetPTXSize(Program, *mut usize) -> c_int;
        fn nvrtcGetPTX(Program, *mut c_char) -> c_int;
        fn nvrtcDestroyProgram(*mut Program) -> c_int;
    }
}

impl Api {
    /// NVRTC's name for `status`.
    pub(super) fn describe(&self, status: c_int) -> String {
        // SAFETY: it gives static text for any number.
        unsafe { CStr::from_ptr((self.nvrtcGetErrorString)(status)) }.to_string_lossy().into_owned()
    }

    pub(super) fn check(&self, status: c_int) -> Result<()> {
        let failure = || Error::new(ErrorKind::Device, format!("NVRTC failed: {}", self.describe(status)));
        if status == 0 { Ok(()) } else { Err(failure().with_help(HOW_TO_GET)) }
    }

    fn info(&self, path: PathBuf) -> Result<NvrtcInfo> {
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: each writes whole `int`s, and the list has room for the count that NVRTC gives.
        let archs = unsafe {
            self.check((self.nvrtcVersion)(&mut major, &mut minor))?;
            self.check((self.nvrtcGetNumSupportedArchs)(&mut count))?;
            let mut archs = vec![0; count as usize];
            self.check((self.nvrtcGetSupportedArchs)(archs.as_mut_ptr()))?;
            archs
        };
        let archs = archs.into_iter().map(|arch| Arch(arch as u32)).collect();
        Ok(NvrtcInfo { version: (major as u32, minor as u32), path, archs })
    }
}

static NVRTC: OnceLock<Result<(Api, NvrtcInfo)>> = OnceLock::new();

pub(super) fn load() -> Result<&'static (Api, NvrtcInfo)> {
    NVRTC.get_or_init(find).as_ref().map_err(Error::clone)
}

/// Finds and loads NVRTC 12.1 or later: in `FUSE_NVRTC_DIR` if that is set; otherwise on the library
/// path, in a CUDA toolkit, in a conda prefix or in NVIDIA's pip package.
pub fn nvrtc_info() -> Result<&'static NvrtcInfo> {
    Ok(&load()?.1)
}

pub(super) fn loaded_version() -> Option<(u32, u32)> {
    Some(NVRTC.get()?.as_ref().ok()?.1.version)
}

fn find() -> Result<(Api, NvrtcInfo)> {
    let named = env::var_os("FUSE_NVRTC_DIR").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    // A driver runs no kernel from a newer major version than its own, so those come last.
    let driver = driver::loaded_version().map_or(NEWEST_MAJOR, |version| version.0);
    let majors = (OLDEST_CUDA.0..=driver).rev().chain(driver + 1..=NEWEST_MAJOR);
    let names = majors.map(file_name);
    let paths: Box<dyn Iterator<Item = PathBuf>> = match &named {
        Some(folder) => Box::new(names.map(|name| folder.join(name))),
        None => Box::new(names.flat_map(candidates)),
    };
    let mut too_old = None;
    for (api, path) in paths.filter_map(|path| Some((Api::open(&path)?, path))) {
        let info = api.info(path)?;
        if info.version >= OLDEST_CUDA {
            load_builtins(&info.path);
            return Ok((api, info));
        }
        too_old.get_or_insert(info);
    }
    let message = match (too_old, &named) {
        (Some(NvrtcInfo { version: (major, minor), path, .. }), _) => {
            let (oldest_major, oldest_minor) = OLDEST_CUDA;
            let path = path.display();
            format!(
                "NVRTC {major}.{minor} ({path}) is too old: kernels need {oldest_major}.{oldest_minor} or later"
            )
        }
        (None, Some(folder)) => {
            format!(
                "NVRTC, which compiles GPU kernels, was not found in FUSE_NVRTC_DIR ({})",
                folder.display()
            )
        }
        (None, None) => "NVRTC, which compiles GPU kernels, was not found".into(),
    };
    Err(Error::new(ErrorKind::Device, message).with_help(HOW_TO_GET))
}

/// All the minor versions of one major version share a name.
fn file_name(major: u32) -> String {
    if cfg!(windows) { format!("nvrtc64_{major}0_0.dll") } else { format!("libnvrtc.so.{major}") }
}

/// NVRTC opens its other half by its bare name, and pip's copy does not look beside itself. So that is loaded for good.
fn load_builtins(nvrtc: &Path) {
    let folder = nvrtc.parent().filter(|folder| folder.is_dir());
    let builtins = folder.into_iter().flat_map(|folder| matches(folder, "*nvrtc-builtins[.6]*"));
    for path in builtins.filter(|path| !path.to_string_lossy().contains(".alt.")) {
        // SAFETY: NVIDIA's libraries are safe to load.
        std::mem::forget(unsafe { Library::new(&path) });
    }
}
