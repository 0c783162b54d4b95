//! `--lines`: one checked payload a line.

use std::fmt::Display;

use anyhow::{Result, bail};
use fencepost::input::{Line, Lines, Source};
use fencepost_client::Payload;

use super::{Args, Checked, hints};
use crate::cli::output;

pub struct PayloadLines<'a> {
    args: &'a Args,
    pub input: Lines,
    started: bool,
    read_ahead: Option<Line>,
}

impl<'a> PayloadLines<'a> {
    pub(super) fn new(args: &'a Args, source: Source, limit_bytes: usize) -> Self {
        Self { args, input: Lines::new(source, limit_bytes), started: false, read_ahead: None }
    }

    /// The next line's number, and its payload or why it is refused. The outer error concerns the
    /// whole input.
    pub async fn next(&mut self) -> Result<Option<(u64, Result<Checked>)>> {
        let line = match self.read_ahead.take() {
            None => self.input.next().await?,
            line => line,
        };
        let Some(Line { number, text }) = line else { return Ok(None) };
        let checked = match &text {
            Ok(text) if self.args.raw => self.args.check(Payload::from_bytes(text.clone())),
            Ok(text) => self.args.parse(text),
            Err(cause) => Err(cause.clone().into()),
        };
        let is_first = !std::mem::replace(&mut self.started, true);
        if let (true, Ok(text), Err(_)) = (is_first, &text, &checked) {
            self.refuse_spread_out_value(text).await?;
        }
        Ok(Some((number, checked)))
    }

    /// Some inner lines of an indented document are valid JSON, and must not become tasks.
    async fn refuse_spread_out_value(&mut self, first: &str) -> Result<()> {
        if !hints::opens_a_value(first) {
            return Ok(());
        }
        self.read_ahead = self.input.next().await?;
        let second = self.read_ahead.as_ref().and_then(|line| line.text.as_ref().ok());
        if second.is_some_and(|second| hints::goes_on(first, second)) {
            bail!(
                "{} has a JSON value that is spread over several lines: leave out --lines for one \
                 task, or put each payload on one line, as `jq -c .` or `jq -c '.[]'` does",
                self.input.name()
            );
        }
        Ok(())
    }
}

pub fn report_line(number: u64, cause: impl Display) {
    output::note(format!("line {number}: {cause}"));
}
