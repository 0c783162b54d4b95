//! The client crate against real brokers.

mod agent;
mod barrier;
mod checkpoint_format;
mod checkpoints;
mod cluster;
mod connect;
mod crashes;
mod dedup;
mod guards;
mod idempotency;
mod large;
mod leases;
mod lifecycle;
mod limits;
mod links;
mod listing;
mod namespace;
mod records;
mod runs;
mod shared_log;
mod steps;
mod stopping;
mod support;
mod topics;
mod trust;
mod workers;
