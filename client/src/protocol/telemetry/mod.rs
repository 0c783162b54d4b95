//! Distributed tracing: the context that a task carries, and the span of each attempt.

pub mod attempt;
pub mod context;
#[cfg(test)]
mod tests;
