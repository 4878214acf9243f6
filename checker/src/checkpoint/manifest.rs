//! The manifest of a checkpoint: a text file that says which prefixes of the logs are complete.

use super::CheckpointError;
use super::log::LogPosition;
use itertools::Itertools;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

const HEADER: &str = concat!("splitvote checkpoint of release ", env!("CARGO_PKG_VERSION"));

/// The progress of a search that its logs do not show.
#[derive(Clone, Copy, Default)]
pub(crate) struct SearchProgress {
    /// The number of states whose successors are all in the logs.
    pub expanded_count: u64,
    /// The mask of the witnesses that have been reached.
    pub discovered: u64,
}

#[derive(Default)]
pub(super) struct Manifest {
    pub progress: SearchProgress,
    /// The ends of the log of links, and of the log of fingerprints.
    pub ends: [LogPosition; 2],
}

impl Manifest {
    /// Reads the manifest at `path`, which this release must have written for the search `identity`.
    pub fn read_file(path: &Path, identity: &str) -> Result<Manifest, CheckpointError> {
        let bytes = fs::read(path).map_err(|error| CheckpointError::from_io(path, &error))?;
        let (text, damaged) = (String::from_utf8_lossy(&bytes), || CheckpointError::Damaged(path.into()));
        let (checksum, body) = text.split_once('\n').ok_or_else(damaged)?;
        if checksum.parse() != Ok(crc32fast::hash(body.as_bytes())) {
            return Err(damaged());
        }
        let [header, numbers, saved_identity] = body.splitn(3, '\n').collect_array().ok_or_else(damaged)?;
        if header != HEADER {
            return Err(CheckpointError::OtherRelease(path.into(), header.into()));
        }
        if saved_identity != identity {
            return Err(CheckpointError::OtherSearch(path.into()));
        }
        let numbers = numbers.split(' ').map_while(|number| number.parse::<u64>().ok());
        let [expanded_count, discovered, ends @ ..] = numbers.collect_array::<6>().ok_or_else(damaged)?;
        let ends = [0, 2].map(|index| LogPosition { length: ends[index], checksum: ends[index + 1] as u32 });
        Ok(Manifest { progress: SearchProgress { expanded_count, discovered }, ends })
    }

    /// Replaces the manifest at `path` atomically.
    pub fn write_file(&self, path: &Path, identity: &str) -> Result<(), CheckpointError> {
        let SearchProgress { expanded_count, discovered } = self.progress;
        let ends = self.ends.iter().map(|end| format!("{} {}", end.length, end.checksum)).join(" ");
        let body = format!("{HEADER}\n{expanded_count} {discovered} {ends}\n{identity}");
        let write = || -> io::Result<()> {
            let draft_path = path.with_extension("draft");
            let mut draft = File::create(&draft_path)?;
            draft.write_all(format!("{}\n{body}", crc32fast::hash(body.as_bytes())).as_bytes())?;
            draft.sync_data()?;
            fs::rename(draft_path, path)
        };
        write().map_err(|error| CheckpointError::from_io(path, &error))
    }
}
