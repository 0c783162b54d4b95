//! Distributed tracing: the context that a task carries, and the span of each attempt.

pub mod attempt;
pub mod context;
pub mod span;
#[cfg(test)]
mod tests;
