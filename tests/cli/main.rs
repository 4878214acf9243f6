//! End-to-end tests of the built program. They are in one binary, so that they link once and share the cores.

mod analyze;
mod analyze_ci;
#[cfg(unix)]
mod analyze_limits;
mod audit;
mod audit_change;
mod check;
#[cfg(target_os = "linux")]
mod checkpoint;
mod docs;
mod fuzz;
mod layers;
mod liveness;
#[cfg(target_os = "linux")]
mod memory;
mod model_file;
#[cfg(unix)]
mod outputs;
mod parts;
#[cfg(feature = "record")]
mod record;
mod shard;
mod sharding;
mod snapshots;
mod support;
mod terminal;
