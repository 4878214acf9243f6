//! The parent link of each state, in about two bytes per state.
//!
//! States are indexed in discovery order and are not stored. A trace is rebuilt by generating the same successors
//! again from an initial state.

use crate::CheckpointError;
use crate::checkpoint::{Log, LogReader};
use std::ops::Range;

/// The number of parents that are expanded as one unit of work.
pub(super) const CHUNK_SIZE: usize = 1 << 9;

const ORDINAL_BITS: u32 = u32::BITS - CHUNK_SIZE.ilog2();

/// A parent's offset in its chunk and the index of one of its successors. Links sort in search order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ParentLink(u32);

impl ParentLink {
    pub const MAX_SUCCESSORS: u32 = (1 << ORDINAL_BITS) - 1;

    pub fn from_parent_offset(parent_offset: usize) -> Self {
        ParentLink((parent_offset as u32) << ORDINAL_BITS)
    }

    #[inline]
    pub fn next(self) -> Self {
        ParentLink(self.0.wrapping_add(1))
    }

    fn parent_offset(self) -> u32 {
        self.0 >> ORDINAL_BITS
    }

    fn ordinal(self) -> u32 {
        self.0 & Self::MAX_SUCCESSORS
    }

    pub fn count_successors_since(self, first: ParentLink) -> u32 {
        self.0.wrapping_sub(first.0)
    }
}

/// The bytes before a chunk's links in a checkpoint: its first parent plus one, then the length of its links.
const HEADER_BYTES: u64 = 16;

/// The new states generated from one chunk of parents.
struct ChunkSuccessors {
    first_child: u64,
    /// The index of the chunk's first parent, or `None` for the initial states.
    first_parent: Option<u64>,
    links: EncodedLinks,
}

/// The link of each child, as two LEB128 integers: the difference between its parent's offset and the previous child's
/// parent offset, then its successor ordinal.
enum EncodedLinks {
    InMemory(Box<[u8]>),
    /// The range of the bytes in the checkpoint's log.
    InLog(Range<u64>),
}

/// `(state, parent, successor ordinal)` for one state. An initial state has no parent.
pub(super) type DecodedLink = (u64, Option<u64>, u32);

/// Removes the first LEB128 integer from `bytes`. Nearly all have one byte.
#[inline]
fn read_number(bytes: &mut &[u8]) -> Option<u64> {
    if *bytes.first()? < 0x80 {
        bytes.split_off_first().copied().map(u64::from)
    } else {
        leb128::read::unsigned(bytes).ok()
    }
}

#[derive(Default)]
pub(super) struct ParentLinks {
    chunks: Vec<ChunkSuccessors>,
    /// The index of the first state at each depth, from depth 1.
    level_starts: Vec<u64>,
    len: u64,
}

impl ParentLinks {
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Returns the index of the chunk that has the link of `state`.
    pub fn find_chunk(&self, state: u64) -> usize {
        self.chunks.partition_point(|chunk| chunk.first_child <= state) - 1
    }

    /// Adds a state for each of `links`. The links are stored in `log` if there is one, and otherwise in memory.
    pub fn extend(
        &mut self,
        first_parent: Option<u64>,
        links: &[ParentLink],
        log: Option<&mut Log>,
    ) -> Result<(), CheckpointError> {
        if links.is_empty() {
            return Ok(());
        }
        let (mut bytes, mut previous, first_child) = (Vec::with_capacity(2 * links.len()), 0, self.len);
        for link in links {
            for number in [link.parent_offset() - previous, link.ordinal()] {
                leb128::write::unsigned(&mut bytes, number.into()).expect("writing to a Vec cannot fail");
            }
            previous = link.parent_offset();
            self.count_state(first_parent.map(|first| first + u64::from(previous)));
        }
        let links = match log {
            None => EncodedLinks::InMemory(bytes.into()),
            Some(log) => {
                let header = [first_parent.map_or(0, |first| first + 1), bytes.len() as u64].map(u64::to_le_bytes);
                log.append_bytes(&[header.as_flattened(), &bytes].concat())?;
                EncodedLinks::InLog(log.get_length() - bytes.len() as u64..log.get_length())
            }
        };
        self.chunks.push(ChunkSuccessors { first_child, first_parent, links });
        Ok(())
    }

    #[inline]
    fn count_state(&mut self, parent: Option<u64>) {
        if parent >= Some(self.level_starts.last().copied().unwrap_or(0)) {
            self.level_starts.push(self.len);
        }
        self.len += 1;
    }

    /// Adds the states whose links are in `log`.
    pub fn load_index(&mut self, log: &mut Log) -> Result<(), CheckpointError> {
        let (mut offset, mut reader) = (0, log.open_reader()?);
        while offset < log.get_length() {
            let header = reader.read_range(offset..offset + HEADER_BYTES)?;
            let [first_parent, length] = [0, 1].map(|index| u64::from_le_bytes(header.as_chunks().0[index]));
            offset += HEADER_BYTES + length;
            let links = EncodedLinks::InLog(offset - length..offset);
            self.chunks.push(ChunkSuccessors {
                first_child: self.len,
                first_parent: first_parent.checked_sub(1),
                links,
            });
            let links = self.read_chunk(self.chunks.len() - 1, Some(&mut reader))?;
            links.into_iter().for_each(|(_, parent, _)| self.count_state(parent));
        }
        Ok(())
    }

    /// Decodes the links of the chunk with `index`. `log` reads the log that was passed to [`extend`](Self::extend).
    pub fn read_chunk(&self, index: usize, log: Option<&mut LogReader>) -> Result<Vec<DecodedLink>, CheckpointError> {
        let chunk = &self.chunks[index];
        let bytes = match &chunk.links {
            EncodedLinks::InMemory(bytes) => bytes,
            EncodedLinks::InLog(range) => log.expect("the links were stored in a log").read_range(range.clone())?,
        };
        let (mut remaining, mut parent) = (bytes, chunk.first_parent);
        let mut links = Vec::with_capacity(bytes.len() / 2);
        while let (Some(difference), Some(ordinal)) = (read_number(&mut remaining), read_number(&mut remaining)) {
            parent = parent.map(|parent| parent + difference);
            links.push((chunk.first_child + links.len() as u64, parent, ordinal as u32));
        }
        Ok(links)
    }

    /// Returns the index of the initial state, then the successor ordinal of each step, on the path to `link` in the
    /// chunk that starts at `first_parent`.
    pub fn get_path(
        &self,
        first_parent: Option<u64>,
        link: ParentLink,
        mut log: Option<&mut LogReader>,
    ) -> Result<Vec<u32>, CheckpointError> {
        let (mut ordinals, mut parent) =
            (vec![link.ordinal()], first_parent.map(|first| first + u64::from(link.parent_offset())));
        while let Some(state) = parent {
            let index = self.find_chunk(state);
            let link = self.read_chunk(index, log.as_deref_mut())?[(state - self.chunks[index].first_child) as usize];
            parent = link.1;
            ordinals.push(link.2);
        }
        ordinals.reverse();
        Ok(ordinals)
    }

    /// Returns the number of steps from an initial state to the state with index `state`.
    pub fn get_depth(&self, state: u64) -> usize {
        self.level_starts.partition_point(|&start| start <= state)
    }

    /// Returns the index of the first state at `depth`, if one has been found.
    pub fn get_level_start(&self, depth: usize) -> Option<u64> {
        depth.checked_sub(1).map_or(Some(0), |index| self.level_starts.get(index).copied())
    }
}
