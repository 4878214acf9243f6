//! Writes output files atomically, and never over an input.

use anyhow::{Context, Result, bail};
use same_file::Handle;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

/// Returns why no output may be written to `path`, or `None` if one may.
fn find_path_conflict(path: &Path, inputs: &[impl AsRef<Path>]) -> Option<&'static str> {
    if path == "-" {
        return Some("give a file; standard output is for the verdict");
    }
    if path.extension().is_some_and(|extension| extension == "gz" || extension == "zst") {
        return Some("files are written uncompressed; remove that extension");
    }
    path.symlink_metadata().ok()?;
    // A symbolic link to a pipe, or a dangling one, has no canonical path.
    if !fs::canonicalize(path).is_ok_and(|target| target.is_file()) {
        return Some("not a regular file, nor a link to one");
    }
    let existing = Handle::from_path(path).ok()?;
    let is_same_file = |other: io::Result<Handle>| other.is_ok_and(|other| other == existing);
    // Opening an input that is a named pipe would affect the process that writes to it.
    let is_input = |input: &Path| {
        if input == "-" {
            is_same_file(Handle::stdin())
        } else {
            input.is_file() && is_same_file(Handle::from_path(input))
        }
    };
    if inputs.iter().map(AsRef::as_ref).any(is_input) {
        return Some("that would overwrite an input");
    }
    (is_same_file(Handle::stdout()) || is_same_file(Handle::stderr())).then_some("this command's own output goes there")
}

/// The validated path of an output, which is written when its content is ready.
pub struct OutputFile {
    option: &'static str,
    path: PathBuf,
}

impl OutputFile {
    /// Validates the `path` that `option` names, if it is given. It fails before the command's work starts if the path
    /// is not writable, is one of `inputs`, or is one of `others`, the command's other outputs.
    pub fn from_option(
        option: &'static str,
        path: Option<impl AsRef<Path>>,
        inputs: &[impl AsRef<Path>],
        others: &[&Option<OutputFile>],
    ) -> Result<Option<Self>> {
        let Some(path) = path.as_ref().map(AsRef::as_ref) else { return Ok(None) };
        let output_file = OutputFile { option, path: path.to_owned() };
        if let Some(conflict) = find_path_conflict(path, inputs) {
            bail!("{option} {}: {conflict}", path.display());
        }
        output_file.create_temporary_file().with_context(|| output_file.format_write_error())?;
        if let Some(other) = others.iter().copied().flatten().find(|other| other.is_same_file(&output_file)) {
            bail!("{} and {option} name one file", other.option);
        }
        Ok(Some(output_file))
    }

    /// Returns the path as it was given.
    pub fn path(&self) -> &Path {
        &self.path
    }

    fn is_same_file(&self, other: &OutputFile) -> bool {
        let canonicalize = |path: PathBuf| {
            Some(fs::canonicalize(std::path::absolute(&path).ok()?.parent()?).ok()?.join(path.file_name()?))
        };
        canonicalize(self.resolve_path()) == canonicalize(other.resolve_path())
    }

    /// Replaces the file atomically with `text`.
    pub fn write(&self, text: &str) -> Result<()> {
        let write = || {
            let mut temporary_file = self.create_temporary_file()?;
            if let Ok(replaced) = fs::metadata(&self.path) {
                temporary_file.as_file().set_permissions(replaced.permissions())?;
            }
            temporary_file.write_all(text.as_bytes())?;
            temporary_file.persist(self.resolve_path()).map(drop).map_err(|failure| failure.error)
        };
        write().with_context(|| self.format_write_error())
    }

    /// Returns the path with symbolic links resolved, so that replacing the file keeps a link to it.
    fn resolve_path(&self) -> PathBuf {
        fs::canonicalize(&self.path).unwrap_or_else(|_| self.path.clone())
    }

    fn create_temporary_file(&self) -> io::Result<NamedTempFile> {
        // The file is created like any other, so that its permissions follow the umask.
        tempfile::Builder::new()
            .make_in(self.resolve_path().parent().unwrap_or(Path::new(".")), |path| File::create_new(path))
    }

    fn format_write_error(&self) -> String {
        format!("{} {}: cannot be written", self.option, self.path.display())
    }
}
