//! The options that limit any search.

use crate::Options;
use anyhow::{Context, Result};
use bytesize::ByteSize;
use signal_hook::consts::{SIGINT, SIGTERM};
use std::num::NonZeroUsize;
use std::time::Duration;

/// The options `--threads`, `--time-limit` and `--memory-limit`.
#[derive(clap::Args)]
#[command(next_help_heading = "Limits", about = None, long_about = None)]
pub struct LimitOptions {
    /// Worker threads [default: all cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    threads: Option<u16>,
    /// Answer unknown after this long, such as 60s or 5m
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    time_limit: Option<Duration>,
    /// Answer unknown at this much memory, such as 8G, or spill to a checkpoint [default: 80% of what is free]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory_limit: Option<u64>,
}

fn parse_size(text: &str) -> Result<u64> {
    let size = text.parse::<ByteSize>().ok().filter(|size| size.as_u64() >= 1_000_000);
    size.map(|size| size.as_u64()).context("expected a size of at least 1M with its unit, such as 500M or 8G")
}

impl LimitOptions {
    /// Returns the limits of a search. After this call, Ctrl-C or SIGTERM interrupts the search, and a Ctrl-C after
    /// that ends the process. A second SIGTERM does not, because `timeout` sends two.
    pub fn start_monitoring(&self) -> Result<Options> {
        let options = Options {
            threads: self.threads.and_then(|threads| NonZeroUsize::new(threads.into())),
            time_limit: self.time_limit,
            memory_limit: self.memory_limit,
            ..Options::default()
        };
        signal_hook::flag::register_conditional_shutdown(SIGINT, 128 + SIGINT, options.interrupt.clone())?;
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, options.interrupt.clone())?;
        }
        Ok(options)
    }
}
