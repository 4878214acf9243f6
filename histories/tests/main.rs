//! The integration tests of history checking. They form one program, so that generic code is compiled and linked once.

mod ambiguous_files;
mod causal;
mod contended_store;
mod explanations;
mod formats;
mod hard_histories;
mod isolation;
mod isolation_oracle;
mod large_files;
mod linearizability;
mod models;
mod objects;
mod reading;
mod simulated_database;
mod support;
mod values;
mod workloads;
