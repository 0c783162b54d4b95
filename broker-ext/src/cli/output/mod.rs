//! All that the command line prints: results to stdout, the rest to stderr.
//!
//! Everything is escaped on its way out, so that no user's text can steer a terminal. The one
//! exception is a command's output that is replayed to a pipe or a file.

pub mod escape;
mod json_log;
mod log;
mod progress;
pub mod table;

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use serde::Serialize;

pub use self::escape::shorten;
pub use self::json_log::{LOG_FORMAT, LogFormat, set_log_format};
pub use self::log::install_log;
pub use self::progress::Progress;

static STDOUT_CLOSED: AtomicBool = AtomicBool::new(false);
static STDOUT_IS_TERMINAL: LazyLock<bool> = LazyLock::new(|| io::stdout().is_terminal());

/// Prints a result for people. It may have several lines.
pub fn print(text: impl Display) -> Result<()> {
    write_stdout(escape::lines(&text.to_string()))
}

/// Prints a result as one line of JSON.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    write_stdout(escape::json(serde_json::to_string(value)?))
}

/// Prints a listing as JSON lines or as a table. An empty table is the note `none`.
pub fn print_all<T: Serialize, const N: usize>(
    all: &[T],
    json: bool,
    header: [&str; N],
    row: impl Fn(&T) -> [String; N],
    none: &str,
) -> Result<()> {
    if json {
        all.iter().try_for_each(print_json)
    } else if all.is_empty() {
        note(none);
        Ok(())
    } else {
        print(table::render([header.map(String::from)].into_iter().chain(all.iter().map(row))))
    }
}

/// Prints what a command printed: byte for byte, unless stdout is a terminal.
pub fn replay(bytes: &[u8]) -> Result<()> {
    if *STDOUT_IS_TERMINAL {
        return write_bytes(escape::lines(&String::from_utf8_lossy(bytes)).as_bytes());
    }
    write_bytes(bytes)
}

/// For a terminal only.
pub fn clear_screen() -> Result<()> {
    write_bytes(b"\x1b[H\x1b[2J")
}

/// Whether the reader has gone, as `head` does. Printing then does nothing.
pub fn stdout_is_closed() -> bool {
    STDOUT_CLOSED.load(Ordering::Relaxed)
}

/// Writes exactly one line to stderr.
pub fn note(text: impl Display) {
    write_stderr(&text.to_string(), escape::line);
}

/// Writes text to stderr, keeping its line ends.
pub fn note_lines(text: &str) {
    write_stderr(text, escape::lines);
}

fn write_stdout(text: String) -> Result<()> {
    write_bytes((text + "\n").as_bytes())
}

fn write_bytes(bytes: &[u8]) -> Result<()> {
    let write = || io::stdout().write_all(bytes).and_then(|()| io::stdout().flush());
    match if *STDOUT_IS_TERMINAL { progress::suspend(write) } else { write() } {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            STDOUT_CLOSED.store(true, Ordering::Relaxed);
            Ok(())
        }
        written => written.context("cannot write to standard output"),
    }
}

fn write_stderr(text: &str, escape: fn(&str) -> String) {
    if json_log::is_on() {
        return json_log::note(text);
    }
    let text = escape(text);
    // There is nowhere left to report a failure.
    _ = progress::suspend(|| io::stderr().write_all((text + "\n").as_bytes()));
}
