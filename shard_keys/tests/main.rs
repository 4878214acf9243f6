//! The integration tests of shard keys. They form one program, so that generic code is compiled and linked once.

mod bson_generators;
mod documents;
mod recorded_sharding;
mod shard_keys;
