//! Standard output, output files, progress and the exit status.

pub mod output_file;
pub mod printer;
pub mod progress;
pub mod status;
