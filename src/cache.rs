//! The disk cache of compiled kernels.
//!
//! Each entry is one file, named by a hash of the kernel's source, its compiler options and the GPU
//! architecture. It carries a checksum and is renamed into place when complete, so processes share the
//! folder with no lock. An entry that is damaged, or that another user could have written, is not
//! used. A folder that is missing, full or read-only costs only compile time.

use std::fmt;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use gpu_fuse_core::error::counted;
use gpu_fuse_core::{Error, ErrorKind, Result};

use crate::Cubin;
use crate::explain::Bytes;

const FORMAT: &[u8] = b"gpu-fuse cubin 1";
const EXTENSION: &str = "fusebin";
const UNFINISHED: &str = ".unfinished";
const DEFAULT_LIMIT: u64 = 256 << 20;
const LARGEST_ENTRY: u64 = 256 << 20;
/// How stale an entry's time of last use may get, and how long an unfinished file may be someone's work.
const AN_HOUR: Duration = Duration::from_secs(3600);

pub(crate) type Key = blake3::Hash;

/// What the cache holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The number of kernels.
    pub entries: usize,
    /// Their total size.
    pub bytes: u64,
}

/// `3 kernels in 61.4 kB`.
impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", counted(self.entries, "kernel"), Bytes(self.bytes))
    }
}

/// The cache's folder: `FUSE_CACHE_DIR`, or `gpu-fuse` in the platform's cache folder, if it has one.
pub fn directory() -> Option<PathBuf> {
    let named = std::env::var_os("FUSE_CACHE_DIR").filter(|folder| !folder.is_empty());
    named.map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("gpu-fuse")))
}

/// The size in bytes beyond which the least recently used entries go: `FUSE_CACHE_BYTES`, or 256 MiB.
/// A value that is no number is an error here. The cache itself then goes by the default.
pub fn limit() -> Result<u64> {
    let Some(text) = std::env::var_os("FUSE_CACHE_BYTES").filter(|text| !text.is_empty()) else {
        return Ok(DEFAULT_LIMIT);
    };
    text.to_string_lossy().trim().parse().map_err(|_| {
        Error::new(ErrorKind::Argument, format!("FUSE_CACHE_BYTES is {text:?}, so it is ignored"))
            .with_help("give a number of bytes in digits alone, such as 1000000000")
    })
}

/// What the cache holds now.
pub fn usage() -> Result<Usage> {
    let entries: Vec<_> = files()?.into_iter().filter(|(path, _)| is_entry(path)).collect();
    Ok(Usage { entries: entries.len(), bytes: entries.iter().map(|(_, metadata)| metadata.len()).sum() })
}

/// Removes every entry, and nothing else in the folder. It gives what the cache held.
pub fn clear() -> Result<Usage> {
    let usage = usage()?;
    for (path, _) in files()? {
        match fs::remove_file(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(failure("remove", &path, &error));
            }
            _ => {}
        }
    }
    Ok(usage)
}

pub(crate) fn key<'a>(parts: impl IntoIterator<Item = &'a str>) -> Key {
    let mut hasher = blake3::Hasher::new();
    hasher.update(FORMAT);
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes()).update(part.as_bytes());
    }
    hasher.finalize()
}

pub(crate) fn load(key: &Key) -> Option<Cubin> {
    let path = entry_path(&directory()?, key);
    // Opening a pipe would block.
    let mut file = path.is_file().then(|| File::open(&path))?.ok()?;
    let metadata = file.metadata().ok().filter(|file| file.len() <= LARGEST_ENTRY && is_trusted(file))?;
    let mut entry = Vec::new();
    file.read_to_end(&mut entry).ok()?;
    let cubin = decode(key, &entry)?;
    if age(&metadata) > AN_HOUR {
        let _ = file.set_modified(SystemTime::now());
    }
    Some(cubin)
}

pub(crate) fn store(key: &Key, cubin: &Cubin) -> Result<()> {
    let folder = directory().ok_or_else(|| {
        Error::new(ErrorKind::Device, "this user has no cache folder").with_help("set FUSE_CACHE_DIR")
    })?;
    let entry = encode(key, cubin);
    let write = || {
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&folder)?;
        let suffix = format!(".{EXTENSION}{UNFINISHED}");
        let mut file = tempfile::Builder::new().suffix(&suffix).tempfile_in(&folder)?;
        file.write_all(&entry)?;
        file.persist(entry_path(&folder, key)).map_err(|failed| failed.error)
    };
    write().map_err(|error| failure("write to", &folder, &error))?;
    // Listing a large cache costs as much as a compile, so it is done about once for each 64th of the
    // limit that is written. The key serves as the dice, which needs no state shared between processes.
    let dice = u64::from_le_bytes(std::array::from_fn(|byte| key.as_bytes()[byte]));
    let limit = limit().unwrap_or(DEFAULT_LIMIT);
    if dice % (limit / 64).max(1) < entry.len() as u64 {
        trim(limit);
    }
    Ok(())
}

/// Removes what killed processes left behind, then old entries until an eighth of the limit is free.
fn trim(limit: u64) {
    let (mut entries, unfinished): (Vec<_>, Vec<_>) =
        files().into_iter().flatten().partition(|file| is_entry(&file.0));
    for (path, _) in unfinished.iter().filter(|(_, metadata)| age(metadata) > AN_HOUR) {
        let _ = fs::remove_file(path);
    }
    entries.sort_by_key(|(_, metadata)| std::cmp::Reverse(metadata.modified().ok()));
    let (mut kept, room) = (0, limit / 8 * 7);
    for (path, metadata) in entries {
        kept += metadata.len();
        if kept > room {
            let _ = fs::remove_file(path);
        }
    }
}

/// The checksum; NVRTC's major and minor version and the log's length, each a `u32`; the log; the cubin.
fn encode(key: &Key, cubin: &Cubin) -> Vec<u8> {
    let numbers = [cubin.nvrtc.0, cubin.nvrtc.1, cubin.log.len() as u32].map(u32::to_le_bytes);
    let body = [numbers.as_flattened(), cubin.log.as_bytes(), &cubin.bytes].concat();
    [blake3::keyed_hash(key.as_bytes(), &body).as_slice(), &body].concat()
}

fn decode(key: &Key, entry: &[u8]) -> Option<Cubin> {
    let (checksum, body) = entry.split_first_chunk()?;
    (blake3::keyed_hash(key.as_bytes(), body) == *checksum).then_some(())?;
    let (numbers, rest) = body.split_first_chunk::<12>()?;
    let [major, minor, log_len] = bytemuck::cast::<_, [u32; 3]>(*numbers).map(u32::from_le);
    let (log, bytes) = rest.split_at_checked(log_len as usize)?;
    Some(Cubin { bytes: bytes.to_vec(), log: String::from_utf8(log.to_vec()).ok()?, nvrtc: (major, minor) })
}

/// Whether only this user or the administrator can have written a file. It holds code that will be run.
#[cfg(unix)]
fn is_trusted(metadata: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    [0, rustix::process::geteuid().as_raw()].contains(&metadata.uid()) && metadata.mode() & 0o002 == 0
}

#[cfg(not(unix))]
fn is_trusted(_: &Metadata) -> bool {
    true
}

fn entry_path(folder: &Path, key: &Key) -> PathBuf {
    folder.join(format!("{key}.{EXTENSION}"))
}

fn is_entry(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == EXTENSION)
}

fn age(metadata: &Metadata) -> Duration {
    metadata.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default()
}

/// The folder's entries, finished or not.
fn files() -> Result<Vec<(PathBuf, Metadata)>> {
    let Some(folder) = directory() else { return Ok(Vec::new()) };
    let listing = match fs::read_dir(&folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        listing => listing.map_err(|error| failure("read", &folder, &error))?,
    };
    let ours = |name: &str| is_entry(Path::new(name.strip_suffix(UNFINISHED).unwrap_or(name)));
    let files = listing.flatten().filter(|file| file.file_name().to_str().is_some_and(ours));
    Ok(files
        .filter_map(|file| Some((file.path(), file.metadata().ok().filter(Metadata::is_file)?)))
        .collect())
}

fn failure(action: &str, path: &Path, error: &io::Error) -> Error {
    Error::new(ErrorKind::Device, format!("cannot {action} {}: {error}", path.display()))
        .with_help("set FUSE_CACHE_DIR to a folder of your own")
}
