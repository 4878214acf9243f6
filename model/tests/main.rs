//! The integration tests of the models. They form one program, so that generic code is compiled and linked once.

mod change;
mod config;
mod connection;
mod raft_mongo;
mod raft_reconfig;
mod replica_set;
mod script;
mod sharded;
mod timed;
mod transactions;
