//! What a backup holds, where it is cut, and what a restore changes.

pub mod cut;
pub mod format;
pub mod plan;
