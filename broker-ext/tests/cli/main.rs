//! The `fencepost` binary, run as users run it, against real brokers.

mod barrier;
mod checkpoints;
mod connection;
mod demo;
mod dev;
mod guard;
mod lease;
mod limits;
mod lines;
mod shared_log;
mod steps;
mod stopping;
mod submit;
mod support;
mod task;
mod topic;
mod usage;
mod work;
