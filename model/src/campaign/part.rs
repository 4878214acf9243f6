//! The serialized result of one part of a campaign. Later releases must still parse every format.

use super::{CampaignSetup, RunSummary};
use crate::config::SettingError;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::Range;
use std::str::FromStr;

/// The version of the format of a part.
pub(super) const PART_FORMAT: u32 = 1;

/// Identifies one of several equal ranges of a campaign's runs. It is written `K/N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartId {
    /// The 1-based number of the part.
    pub(super) number: u64,
    #[serde(rename = "of")]
    pub(super) part_count: u64,
}

/// The setup and the summary of one part. `S` and `R` are owned values, or references for serialization.
#[derive(Debug, Serialize, Deserialize)]
pub struct Part<S = CampaignSetup, R = RunSummary> {
    pub(super) format: u32,
    #[serde(rename = "share")]
    pub(super) id: PartId,
    pub(super) setup: S,
    #[serde(rename = "findings")]
    pub(super) summary: R,
}

/// The reason why a text does not contain parts.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ParsePartError {
    /// The text is not a sequence of JSON objects with a valid `part` field.
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    /// The text has no JSON value.
    #[error("the file is empty; the job that wrote it may not have finished")]
    Empty,
    /// A part has this unsupported format version.
    #[error("format must be {PART_FORMAT}, got {0}; a later release wrote this part")]
    UnsupportedFormat(u32),
}

impl FromStr for PartId {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<PartId, SettingError> {
        let parse_id = |(number, count): (&str, &str)| {
            Some(PartId { number: number.parse().ok()?, part_count: count.parse().ok()? })
        };
        let id = text.split_once('/').and_then(parse_id).filter(|id| id.is_valid());
        id.ok_or_else(|| {
            SettingError::new("part", format!("must be K/N with K between 1 and N, such as 3/10, got {text:?}"))
        })
    }
}

impl fmt::Display for PartId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.part_count)
    }
}

impl PartId {
    pub(super) fn is_valid(self) -> bool {
        (1..=self.part_count).contains(&self.number)
    }

    /// Returns the indices of this part's runs, in a campaign of `run_count` runs. They are consecutive, so the totals
    /// up to any failure are the sum of whole parts and of the part that failed.
    pub(super) fn get_run_range(self, run_count: u64) -> Range<u64> {
        let get_end = |number: u64| (u128::from(run_count) * u128::from(number) / u128::from(self.part_count)) as u64;
        get_end(self.number - 1)..get_end(self.number)
    }
}

impl Part {
    /// Parses the `part` field of each JSON object in `text`.
    pub fn parse_all(text: &str) -> Result<Vec<Part>, ParsePartError> {
        // The version is checked first, since the other fields of a later format may not parse.
        let headers: Vec<Part<IgnoredAny, IgnoredAny>> = parse_part_fields(text)?;
        match headers.iter().find(|header| header.format != PART_FORMAT) {
            Some(header) => Err(ParsePartError::UnsupportedFormat(header.format)),
            None if headers.is_empty() => Err(ParsePartError::Empty),
            None => Ok(parse_part_fields(text)?),
        }
    }
}

fn parse_part_fields<T: DeserializeOwned>(text: &str) -> serde_json::Result<Vec<T>> {
    #[derive(Deserialize)]
    #[serde(expecting = "a result")]
    struct PrintedResult<T> {
        part: T,
    }
    let results = serde_json::Deserializer::from_str(text).into_iter();
    results.map(|result| result.map(|PrintedResult { part }| part)).collect()
}
