//! The files from which a search resumes, and to which it spills.
//!
//! A checkpoint is two append-only logs, with each state's parent link and fingerprint, and a manifest with the length
//! and checksum of each. Saving syncs the logs and then replaces the manifest, so a crash at any moment leaves the last
//! complete checkpoint. States are not stored: the links regenerate those that have yet to be expanded.

mod log;
mod manifest;

pub(crate) use log::{Log, LogReader};
use manifest::Manifest;
pub(crate) use manifest::SearchProgress;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Where and how often a search saves its progress.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Checkpoint {
    /// The directory, which is created if necessary. It holds one search.
    pub directory: PathBuf,
    /// A description of the model, its bounds and its properties. A checkpoint with another identity is refused.
    pub identity: String,
    /// The time between two saves. A search also saves when it passes, and when a limit stops it.
    pub interval: Duration,
}

impl Checkpoint {
    /// Creates the settings of a checkpoint that is saved every ten seconds.
    pub fn new(directory: impl Into<PathBuf>, identity: impl Into<String>) -> Self {
        Checkpoint { directory: directory.into(), identity: identity.into(), interval: Duration::from_secs(10) }
    }

    /// Returns the settings for one search of several, which has the subdirectory `name` and adds `identity`.
    pub fn with_subdirectory(&self, name: &str, identity: &str) -> Self {
        Checkpoint { directory: self.directory.join(name), identity: format!("{}{identity}", self.identity), ..*self }
    }
}

/// The reason why a checkpoint could not be resumed or saved. Its last complete state is unchanged.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CheckpointError {
    /// An operation on the file failed, with the given message.
    #[error("{path}: {1}", path = .0.display())]
    Io(PathBuf, String),
    /// The file is truncated, or has a wrong checksum.
    #[error("{} is damaged; restore it, or start again in another directory", .0.display())]
    Damaged(PathBuf),
    /// The checkpoint has another identity, or its states are not those of this model.
    #[error("{} belongs to a search with another model, bound or setting; repeat its command, or use another directory", .0.display())]
    OtherSearch(PathBuf),
    /// The manifest has the given header, which is that of another release.
    #[error("{path} is a {1}; resume it with that release, or use another directory", path = .0.display())]
    OtherRelease(PathBuf, String),
    /// Another process has locked the directory.
    #[error("{} is in use by another search", .0.display())]
    InUse(PathBuf),
}

impl CheckpointError {
    fn from_io(path: &Path, error: &io::Error) -> Self {
        CheckpointError::Io(path.into(), error.to_string())
    }
}

/// The open, locked files of a checkpoint.
pub(crate) struct CheckpointFiles {
    pub settings: Checkpoint,
    pub links: Log,
    pub fingerprints: Log,
    saved_at: Instant,
    _lock: File,
}

impl CheckpointFiles {
    /// Opens and verifies the checkpoint, or creates an empty one. Returns it with its saved progress.
    pub fn open(settings: &Checkpoint) -> Result<(Self, SearchProgress), CheckpointError> {
        let directory = &settings.directory;
        let to_error = |error| CheckpointError::from_io(directory, &error);
        let lock =
            fs::create_dir_all(directory).and_then(|()| File::create(directory.join("lock"))).map_err(to_error)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => CheckpointError::InUse(directory.clone()),
            TryLockError::Error(error) => to_error(error),
        })?;
        let paths = ["manifest", "links", "fingerprints"].map(|name| directory.join(name));
        // The manifest is created first, so logs without one are never taken for an empty checkpoint.
        if !paths.iter().any(|path| path.exists()) {
            Manifest::default().write_file(&paths[0], &settings.identity)?;
        }
        let [manifest_path, links_path, fingerprints_path] = paths;
        let Manifest { progress, ends } = Manifest::read_file(&manifest_path, &settings.identity)?;
        let (mut links, mut fingerprints) = (Log::open(links_path, ends[0])?, Log::open(fingerprints_path, ends[1])?);
        links.discard_tail()?;
        fingerprints.discard_tail()?;
        let files =
            CheckpointFiles { settings: settings.clone(), links, fingerprints, saved_at: Instant::now(), _lock: lock };
        Ok((files, progress))
    }

    pub fn is_save_due(&self) -> bool {
        self.saved_at.elapsed() >= self.settings.interval
    }

    /// Makes the logs' present contents, with `progress`, the last complete checkpoint.
    pub fn save_progress(&mut self, progress: SearchProgress) -> Result<(), CheckpointError> {
        let ends = [self.links.sync_contents()?, self.fingerprints.sync_contents()?];
        Manifest { progress, ends }.write_file(&self.settings.directory.join("manifest"), &self.settings.identity)?;
        self.saved_at = Instant::now();
        Ok(())
    }
}
