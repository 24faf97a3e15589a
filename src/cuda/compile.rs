//! Compiling a kernel with NVRTC, which needs no GPU.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::{null, null_mut};

use gpu_fuse_codegen::{Arch, Kernel};
use gpu_fuse_core::{Error, ErrorKind, Result};

use super::negation;
use super::nvrtc::{self, Api, HOW_TO_GET, Program};
use crate::cache;

/// Opens the log of a kernel that the assembler was not trusted to optimise.
pub(crate) const UNOPTIMISED: &str =
    "not optimised, lest the assembler lose a negation in an integer minimum or maximum";

/// A compiled kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cubin {
    /// The machine code, as an ELF image.
    pub bytes: Vec<u8>,
    /// The compiler's warnings, and the assembler's report of registers and spills.
    pub log: String,
    /// The major and minor version of the NVRTC that made it.
    pub nvrtc: (u32, u32),
}

/// Compiles `kernel` for `arch`, with no cache and no GPU.
pub fn compile_cubin(kernel: &Kernel, arch: Arch) -> Result<Cubin> {
    Job::new(kernel, arch).compile()
}

/// All that is given to NVRTC for one kernel.
pub(super) struct Job<'a> {
    source: &'a str,
    digest: blake3::Hash,
    file_name: String,
    options: Vec<String>,
    arch: Arch,
    /// The newer GPU for which the driver will assemble the PTX. Without one, NVRTC assembles it for `arch`.
    newer_gpu: Option<Arch>,
}

impl Job<'_> {
    pub fn new(kernel: &Kernel, arch: Arch) -> Job<'_> {
        Job::for_gpu(kernel, arch, arch)
    }

    /// Compiles `kernel` as for `arch`, to run on a GPU that is `actual`.
    pub fn for_gpu(kernel: &Kernel, arch: Arch, actual: Arch) -> Job<'_> {
        let newer_gpu = (actual != arch).then_some(actual);
        let mut options = match newer_gpu {
            None => vec![
                format!("--gpu-architecture={arch}{}", if kernel.has_warpgroups { "a" } else { "" }),
                "--ptxas-options=-v".into(),
            ],
            Some(_) => vec![format!("--gpu-architecture=compute_{}", arch.0)],
        };
        options.extend(kernel.options.iter().map(|option| option.to_string()));
        let dumped = crate::dump::source_path(kernel, arch);
        options.extend(dumped.is_some().then(|| "--generate-line-info".into()));
        let file_name = dumped.map_or(format!("{}.cu", kernel.name), |path| path.display().to_string());
        Job { source: &kernel.source, digest: kernel.digest.into(), file_name, options, arch, newer_gpu }
    }

    pub fn key(&self) -> cache::Key {
        let newer_gpu = self.newer_gpu.map(|arch| arch.to_string());
        let options = self.options.iter().chain(&newer_gpu).map(String::as_str);
        cache::key([self.digest.to_hex().as_str(), &self.file_name].into_iter().chain(options))
    }

    pub fn compile(&self) -> Result<Cubin> {
        let (api, nvrtc) = nvrtc::load()?;
        if !nvrtc.archs.contains(&self.arch) {
            let (major, minor) = nvrtc.version;
            let known: Vec<_> = nvrtc.archs.iter().map(Arch::to_string).collect();
            let message = format!(
                "NVRTC {major}.{minor} cannot compile for {}, only for {}",
                self.arch,
                known.join(", ")
            );
            return Err(Error::new(ErrorKind::Device, message)
                .with_help(format!("a newer GPU needs a newer NVRTC: {HOW_TO_GET}")));
        }
        // Neither changes the cubin. NVRTC's own cache would only double ours, and it starts the driver.
        let extras = [("--minimal", (12, 4)), ("--no-cache", (12, 9))];
        let extras =
            extras.into_iter().filter(|(_, since)| nvrtc.version >= *since).map(|(option, _)| option);
        let mut options: Vec<_> = self.options.iter().map(String::as_str).chain(extras).collect();
        let mut output = self.run(api, &options)?;
        if negation::could_be_lost(&until_nul(&output.ptx), self.newer_gpu.unwrap_or(self.arch)) {
            // Every higher level has the fault. The driver is told so when it loads the PTX.
            if self.newer_gpu.is_none() {
                options.push("--ptxas-options=-O0");
                output = self.run(api, &options)?;
            }
            output.log = format!("{UNOPTIMISED}\n{}", output.log);
        }
        let bytes = if self.newer_gpu.is_some() { output.ptx } else { output.cubin };
        Ok(Cubin { bytes, log: output.log, nvrtc: nvrtc.version })
    }

    fn run(&self, api: &'static Api, options: &[&str]) -> Result<Output> {
        let text = |text: &str| {
            CString::new(text).map_err(|_| Error::new(ErrorKind::Argument, "a kernel's text has a NUL in it"))
        };
        let (source, file_name) = (text(self.source)?, text(&self.file_name)?);
        let options = options.iter().map(|option| text(option)).collect::<Result<Vec<_>>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let mut raw = null_mut();
        // SAFETY: the text outlives the program, which includes no headers.
        api.check(unsafe {
            (api.nvrtcCreateProgram)(&mut raw, source.as_ptr(), file_name.as_ptr(), 0, null(), null())
        })?;
        let program = Compilation { api, raw };
        // SAFETY: the program is live, and so are the options.
        let status = unsafe { (api.nvrtcCompileProgram)(raw, options.len() as c_int, options.as_ptr()) };
        let log = until_nul(&program.read(api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog)?);
        if status != 0 {
            let (file_name, cause, log) = (&self.file_name, api.describe(status), log.trim_end());
            let message = format!("NVRTC could not compile {file_name} ({cause}):\n{log}");
            return Err(Error::new(ErrorKind::Device, message).with_help("FUSE_DUMP=1 prints the source"));
        }
        let cubin = program.read(api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN)?;
        Ok(Output { cubin, ptx: program.read(api.nvrtcGetPTXSize, api.nvrtcGetPTX)?, log })
    }
}

struct Output {
    /// Empty for a virtual architecture.
    cubin: Vec<u8>,
    /// Text that ends with a NUL.
    ptx: Vec<u8>,
    log: String,
}

fn until_nul(text: &[u8]) -> String {
    CStr::from_bytes_until_nul(text).unwrap_or_default().to_string_lossy().into_owned()
}

struct Compilation {
    api: &'static Api,
    raw: Program,
}

impl Compilation {
    /// One of the program's results, given NVRTC's pair of functions for it.
    fn read(
        &self,
        get_size: unsafe extern "C" fn(Program, *mut usize) -> c_int,
        get: unsafe extern "C" fn(Program, *mut c_char) -> c_int,
    ) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the program is live.
        self.api.check(unsafe { get_size(self.raw, &mut size) })?;
        let mut bytes = vec![0u8; size];
        if size > 0 {
            // SAFETY: the buffer has the size that NVRTC asks for.
            self.api.check(unsafe { get(self.raw, bytes.as_mut_ptr().cast()) })?;
        }
        Ok(bytes)
    }
}

impl Drop for Compilation {
    fn drop(&mut self) {
        // SAFETY: it is live, and is destroyed once.
        unsafe { (self.api.nvrtcDestroyProgram)(&mut self.raw) };
    }
}
