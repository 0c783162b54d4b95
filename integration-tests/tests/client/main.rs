//! The client crate against real brokers.

mod agent;
mod cluster;
mod connect;
mod crashes;
mod dedup;
mod guards;
mod large;
mod leases;
mod lifecycle;
mod limits;
mod links;
mod listing;
mod namespace;
mod records;
mod stopping;
mod support;
mod workers;
