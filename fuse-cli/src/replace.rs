//! Writes files so that a failure, such as a full disk, leaves the old ones whole.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempPath;

/// New files that wait beside those that they replace. Dropping them removes them.
#[derive(Default)]
pub struct Replacements(Vec<(TempPath, PathBuf)>);

impl Replacements {
    /// Writes the file that is to become `path`.
    pub fn write(&mut self, path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        self.try_write(path, fill).with_context(|| format!("cannot write {}", path.display()))
    }

    fn try_write(
        &mut self,
        path: &Path,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let fill = |file: &File| {
            let mut writer = BufWriter::new(file);
            fill(&mut writer)?;
            writer.flush()
        };
        // Opening the old file refuses one that is read-only, which a rename would not.
        let (path, permissions) = match File::options().write(true).open(path) {
            // A pipe or a device has no contents to lose.
            Ok(old) if !old.metadata()?.is_file() => return fill(&old),
            // A link stays a link, and the file that it names is replaced.
            Ok(old) => (fs::canonicalize(path)?, Some(old.metadata()?.permissions())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => (std::path::absolute(path)?, None),
            Err(error) => return Err(error),
        };
        let folder = path.parent().unwrap_or(&path);
        let new = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
        permissions.map_or(Ok(()), |permissions| new.as_file().set_permissions(permissions))?;
        fill(new.as_file())?;
        // Some file systems report a full disk only now.
        new.as_file().sync_all()?;
        self.0.push((new.into_temp_path(), path));
        Ok(())
    }

    /// Puts every file in its place. That takes no more room, so a full disk replaces all or none.
    pub fn commit(self) -> Result<()> {
        self.0.into_iter().try_for_each(|(new, path)| {
            new.persist(&path)
                .map_err(io::Error::from)
                .with_context(|| format!("cannot write {}", path.display()))
        })
    }
}
