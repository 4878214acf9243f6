//! Options that the commands of every model share.

mod campaign;
mod check;
mod limits;
mod report;

pub use campaign::CampaignOptions;
pub use check::CheckOptions;
pub use limits::LimitOptions;
pub use report::ReportOption;

use std::time::SystemTime;

/// Returns `seed`, or a short seed derived from the current time.
pub fn resolve_seed(seed: Option<u64>) -> u64 {
    seed.unwrap_or_else(|| SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64 % 1_000_000))
}
