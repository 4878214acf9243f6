//! An append-only file, with the length and the checksum of its contents.

use super::CheckpointError;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::PathBuf;

/// The number of bytes that are read or written at once. It is a multiple of the size of a fingerprint.
const BLOCK_BYTES: u64 = 1 << 18;

/// The length and the CRC-32 of a prefix of a log.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct LogPosition {
    pub length: u64,
    pub checksum: u32,
}

impl LogPosition {
    fn advance(&mut self, bytes: &[u8]) {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.checksum);
        hasher.update(bytes);
        *self = LogPosition { length: self.length + bytes.len() as u64, checksum: hasher.finalize() };
    }
}

pub(crate) struct Log {
    path: PathBuf,
    writer: BufWriter<File>,
    end: LogPosition,
}

impl Log {
    /// Opens or creates the file at `path`, and verifies that its contents up to `end` have the expected checksum.
    pub(super) fn open(path: PathBuf, end: LogPosition) -> Result<Log, CheckpointError> {
        let file = File::options().append(true).create(end.length == 0).open(&path);
        let file = file.map_err(|error| CheckpointError::from_io(&path, &error))?;
        let mut log = Log { path, writer: BufWriter::with_capacity(BLOCK_BYTES as usize, file), end };
        let (length, mut actual) =
            (log.access_file(|writer| writer.get_ref().metadata())?.len(), LogPosition::default());
        if length >= end.length {
            let mut reader = log.open_reader()?;
            for range in log.iter_block_ranges() {
                actual.advance(reader.read_range(range)?);
            }
        }
        if actual == end { Ok(log) } else { Err(CheckpointError::Damaged(log.path)) }
    }

    fn access_file<T>(
        &mut self,
        access: impl FnOnce(&mut BufWriter<File>) -> io::Result<T>,
    ) -> Result<T, CheckpointError> {
        access(&mut self.writer).map_err(|error| CheckpointError::from_io(&self.path, &error))
    }

    /// Removes the bytes that were appended after the last complete checkpoint.
    pub(super) fn discard_tail(&mut self) -> Result<(), CheckpointError> {
        let length = self.end.length;
        self.access_file(|writer| writer.get_ref().set_len(length))
    }

    /// Writes all contents to the disk, and returns their end.
    pub(super) fn sync_contents(&mut self) -> Result<LogPosition, CheckpointError> {
        self.access_file(|writer| writer.flush().and_then(|()| writer.get_ref().sync_data())).map(|()| self.end)
    }

    pub fn get_length(&self) -> u64 {
        self.end.length
    }

    pub fn append_bytes(&mut self, bytes: &[u8]) -> Result<(), CheckpointError> {
        self.end.advance(bytes);
        self.access_file(|writer| writer.write_all(bytes))
    }

    /// Returns a reader of the present contents. Each thread needs its own.
    pub fn open_reader(&mut self) -> Result<LogReader, CheckpointError> {
        let path = self.path.clone();
        let file = self.access_file(|writer| writer.flush().and_then(|()| File::open(&path)))?;
        Ok(LogReader { path, file, buffer: Vec::new() })
    }

    /// Returns consecutive ranges that cover the contents.
    pub fn iter_block_ranges(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let length = self.end.length;
        (0..length).step_by(BLOCK_BYTES as usize).map(move |start| start..length.min(start + BLOCK_BYTES))
    }
}

pub(crate) struct LogReader {
    path: PathBuf,
    file: File,
    buffer: Vec<u8>,
}

impl LogReader {
    pub fn read_range(&mut self, range: Range<u64>) -> Result<&[u8], CheckpointError> {
        self.buffer.resize((range.end - range.start) as usize, 0);
        let result = self.file.seek(SeekFrom::Start(range.start)).and_then(|_| self.file.read_exact(&mut self.buffer));
        result.map(|()| &self.buffer[..]).map_err(|error| CheckpointError::from_io(&self.path, &error))
    }
}
