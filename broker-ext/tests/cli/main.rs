//! The `fencepost` binary, run as users run it, against real brokers.

mod barrier;
mod check;
mod checkpoints;
mod children;
mod connection;
mod control;
mod demo;
mod dev;
mod doctor;
mod guard;
mod inbox;
mod lease;
mod limits;
mod lines;
mod record;
mod runs;
mod shared_log;
mod steps;
mod stopping;
mod submit;
mod support;
mod task;
mod topic;
mod trust;
mod usage;
mod work;
