//! Signatures, policies, inputs, checks, votes and the record.

mod agents;
mod checks;
mod exports;
pub mod forger;
mod forgeries;
mod inputs;
mod insiders;
mod record;
mod runs;
pub mod team;
mod votes;
