//! Lets the program take over what this library would write to stderr.

use std::sync::OnceLock;

/// Is given where a line comes from, and the line.
pub type Sink = fn(&str, &str);

static SINK: OnceLock<Sink> = OnceLock::new();

/// From now on, notices and the stderr of captured commands go to `sink`, a line at a time.
pub fn divert(sink: Sink) {
    _ = SINK.set(sink);
}

pub(crate) fn sink() -> Option<Sink> {
    SINK.get().copied()
}
