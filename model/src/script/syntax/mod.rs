//! The syntax that timed and untimed scripts share.

pub(super) mod error;
pub(super) mod header;
pub(super) mod reconfig;
mod tag_mode;
pub(super) mod values;
