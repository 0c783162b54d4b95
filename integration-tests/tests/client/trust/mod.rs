//! Signatures, policies, inputs, checks, votes and the record.

mod agents;
mod checks;
mod forger;
mod forgeries;
mod inputs;
mod runs;
mod team;
mod votes;
