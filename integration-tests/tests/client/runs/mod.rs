//! Delegation, budgets, handoffs, sagas and people.

mod bad_input;
mod budgets;
pub mod crew;
mod escalations;
mod expiry;
mod field;
mod handoffs;
mod joins;
mod kills;
mod pathologies;
mod questions;
mod replays;
mod sagas;
pub mod team;
mod tree;
mod whole;
