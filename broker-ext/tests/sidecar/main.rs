//! The sidecar, as agents reach it: the real binary, over HTTP, on a real broker.

mod claims;
#[expect(dead_code, reason = "shared with the command line's tests")]
#[path = "../cli/support.rs"]
mod cli;
mod control;
mod deployment;
mod holds;
mod logs;
mod permissions;
mod priorities;
mod push;
mod push_agent;
mod resources;
mod runs;
mod schedules;
mod serving;
mod sharing;
mod status;
mod steps;
mod support;
mod tasks;
mod topics;
mod trust;
mod workers;
