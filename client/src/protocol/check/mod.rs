//! Exhaustive checks of the task and lease state machines, at small sizes.
//!
//! The models decide nothing. Each record that they write comes from the functions that the client
//! calls, and passes through its stored form. They add the surroundings: agents, clocks and a
//! [key](key::Key) behind a faulty network.
//!
//! `FENCEPOST_TEST_LARGE_MODELS=1` adds larger sizes, and `--nocapture` shows the counts of states.

mod key;
mod lease;
mod memo;
mod search;
mod task;
