//! A live status line on stderr, drawn only when that is a terminal.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::escape;

/// The line on show, which all other output must get around.
static SHOWN: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Cleared when dropped.
pub struct Progress(ProgressBar);

impl Progress {
    /// A bar towards `total`, or a spinner without one.
    pub fn start(total: Option<u64>) -> Self {
        let (bar, template) = match total {
            Some(total) => (ProgressBar::new(total), "{bar:20} {percent:>3}% {wide_msg}"),
            None => (ProgressBar::no_length(), "{spinner} {elapsed} {wide_msg}"),
        };
        if super::json_log::is_on() {
            bar.set_draw_target(indicatif::ProgressDrawTarget::hidden());
        }
        if let Ok(style) = ProgressStyle::with_template(template) {
            bar.set_style(style);
        }
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(100));
            *shown() = Some(bar.clone());
        }
        Self(bar)
    }

    pub fn is_visible(&self) -> bool {
        !self.0.is_hidden()
    }

    pub fn set_position(&self, position: u64) {
        self.0.set_position(position);
    }

    pub fn set_message(&self, message: impl ToString) {
        if self.is_visible() {
            self.0.set_message(escape::line(&message.to_string()));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        *shown() = None;
        self.0.finish_and_clear();
    }
}

/// Takes the line away while `write` runs.
pub fn suspend<T>(write: impl FnOnce() -> T) -> T {
    let bar = shown().clone();
    match bar {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

fn shown() -> MutexGuard<'static, Option<ProgressBar>> {
    SHOWN.lock().unwrap_or_else(PoisonError::into_inner)
}
