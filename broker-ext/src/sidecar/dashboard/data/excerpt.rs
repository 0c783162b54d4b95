//! Content, cut to what a page can show. It travels as text, so that no browser rounds its numbers.

use data_encoding::HEXLOWER;
use fencepost_client::run::{self, Answerer, Trouble};
use fencepost_client::{Payload, State, TaskId};
use serde::Serialize;

use crate::sidecar::wire::Time;

/// Of a payload, a result or a question that stands among others.
pub const LONG_BYTES: usize = 32 << 10;
/// Of a step's result, an answer or an error.
pub const SHORT_BYTES: usize = 2 << 10;

#[derive(Serialize)]
pub struct Excerpt {
    /// JSON, or for raw bytes, hex.
    text: String,
    bytes: usize,
    binary: bool,
    clipped: bool,
}

impl Excerpt {
    pub fn of(content: &Payload, most: usize) -> Self {
        if let Some(json) = content.as_json() {
            return Self::of_json(json, most);
        }
        let bytes = content.as_bytes();
        let shown = &bytes[..bytes.len().min(most / 2)];
        let (text, clipped) = (HEXLOWER.encode(shown), shown.len() < bytes.len());
        Self { text, bytes: bytes.len(), binary: true, clipped }
    }

    pub fn of_json(json: &str, most: usize) -> Self {
        let text = json[..json.floor_char_boundary(most)].to_owned();
        Self { clipped: text.len() < json.len(), text, bytes: json.len(), binary: false }
    }
}

/// Says whether there was anything to cut.
pub fn clip(text: &mut String, most: usize) -> bool {
    let is_long = text.len() > most;
    if is_long {
        text.truncate(text.floor_char_boundary(most));
        text.push('…');
    }
    is_long
}

#[derive(Serialize)]
pub struct Question {
    id: TaskId,
    kind: String,
    trouble: Option<Trouble>,
    task: TaskId,
    prompt: String,
    details: Option<Excerpt>,
    options: Vec<String>,
    default: Option<Excerpt>,
    answer: Option<Excerpt>,
    /// The page then offers no answer, since that would cover what the person has not seen.
    abridged: bool,
    asked_at: Time,
    deadline: Time,
    state: State,
    with: Option<TaskId>,
    answerer: Option<Answerer>,
    answered_by: Option<String>,
    closed_at: Option<Time>,
}

impl Question {
    /// Its prompt, its details and its options may each take `most` bytes.
    pub fn of(mut question: run::Question, most: usize) -> Self {
        let details = question.details.map(|details| Excerpt::of(&details, most));
        let options = question.options.iter().filter_map(Payload::as_json);
        let options_fit = options.clone().map(str::len).sum::<usize>() <= most;
        let abridged = clip(&mut question.prompt, most)
            || details.as_ref().is_some_and(|details| details.clipped)
            || !options_fit;
        Self {
            options: options.filter(|_| options_fit).map(str::to_owned).collect(),
            id: question.id,
            kind: question.kind,
            trouble: question.trouble,
            task: question.task,
            prompt: question.prompt,
            details,
            default: question.default.map(|default| Excerpt::of(&default, SHORT_BYTES)),
            answer: question.answer.map(|answer| Excerpt::of(&answer, SHORT_BYTES)),
            abridged,
            asked_at: Time(question.asked_at),
            deadline: Time(question.deadline),
            state: question.state,
            with: question.with,
            answerer: question.answerer,
            answered_by: question.answered_by,
            closed_at: question.closed_at.map(Time),
        }
    }
}
