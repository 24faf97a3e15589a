//! Finding NVIDIA's libraries other than the driver, and calling the very file that was found.
//!
//! cudarc's bindings would search again by names of their own, take another file or none, and then panic.

use std::env;
use std::path::{Path, PathBuf};

/// Declares a struct of a C library's functions, and `open`, which gives `None` if the file or a function is missing.
macro_rules! bindings {
    ($name:ident { $(fn $function:ident($($argument:ty),*) -> $result:ty;)* }) => {
        #[allow(non_snake_case)]
        pub(crate) struct $name {
            $(pub $function: unsafe extern "C" fn($($argument),*) -> $result,)*
            _library: libloading::Library,
        }

        impl $name {
            fn open(path: &std::path::Path) -> Option<$name> {
                // SAFETY: NVIDIA's libraries are safe to load, the types are those of their headers, and the
                // struct keeps the library loaded.
                unsafe {
                    let library = libloading::Library::new(path).ok()?;
                    Some($name { $($function: *library.get(stringify!($function)).ok()?,)* _library: library })
                }
            }
        }
    };
}
pub(crate) use bindings;

/// The places to try for the library file `name`: the system's library path, then toolkits, conda and pip.
pub(crate) fn candidates(name: String) -> impl Iterator<Item = PathBuf> {
    let bare = PathBuf::from(&name);
    let installed = std::iter::once_with(folders).flatten().map(move |folder| folder.join(&name));
    std::iter::once(bare).chain(installed)
}

pub(super) fn matches(folder: &Path, pattern: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let pattern = format!("{}/{pattern}", glob::Pattern::escape(&folder.to_string_lossy()));
    glob::glob(&pattern).into_iter().flatten().flatten()
}

/// The folders where toolkits, conda and pip put libraries. Relative ones are left out, so that the
/// working directory cannot supply a library.
fn folders() -> Vec<PathBuf> {
    let listed = |name| env::var_os(name).map_or(Vec::new(), |paths| env::split_paths(&paths).collect());
    let mut prefixes: Vec<_> = ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "VIRTUAL_ENV", "CONDA_PREFIX"]
        .into_iter()
        .flat_map(listed)
        .collect();
    prefixes.extend(listed("PATH").iter().filter_map(|bin| bin.parent()).map(Path::to_owned));
    prefixes.extend(dirs::home_dir().map(|home| home.join(".local")));
    prefixes.extend(matches(Path::new("/usr/local"), "cuda*").chain(["/opt/cuda".into()]));
    let mut packages = listed("PYTHONPATH");
    let mut folders = Vec::new();
    for prefix in prefixes {
        folders.extend(["lib64", "lib", "bin/x64", "bin", "Library/bin"].map(|folder| prefix.join(folder)));
        packages
            .extend(matches(&prefix, "lib/python3*/*-packages").chain([prefix.join("Lib/site-packages")]));
    }
    for packages in packages {
        folders.extend(
            ["lib", "bin", "bin/x86_64"]
                .iter()
                .flat_map(|end| matches(&packages, &format!("nvidia/*/{end}"))),
        );
    }
    folders.retain(|folder| folder.is_absolute() && folder.is_dir());
    folders
}
