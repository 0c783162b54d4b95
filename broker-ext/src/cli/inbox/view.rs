//! A question, for people.

use std::time::SystemTime;

use fencepost_client::run::{Answerer, Question};
use fencepost_client::{Payload, State};

use crate::cli::output::shorten;
use crate::cli::{agent, duration, value};

pub const HEADER: [&str; 5] = ["ID", "KIND", "STATUS", "OPTIONS", "PROMPT"];
const CELL_CHARACTERS: usize = 40;
const PROMPT_CHARACTERS: usize = 120;

pub fn row(question: &Question) -> [String; 5] {
    [
        question.id.to_string(),
        kind(question),
        shorten(&status(question), CELL_CHARACTERS),
        shorten(&options(question).join(", "), CELL_CHARACTERS),
        shorten(&value::one_line(&question.prompt), PROMPT_CHARACTERS),
    ]
}

/// Nothing is shortened: an answer covers all that was asked.
pub fn full(question: &Question) -> String {
    let details = if question.trouble.is_some() { "evidence" } else { "details" };
    let fields = [
        ("id", Some(question.id.to_string())),
        ("kind", Some(kind(question))),
        ("status", Some(status(question))),
        ("signer", question.signer.as_ref().map(agent::signer)),
        ("task", Some(question.task.to_string())),
        ("run", Some(question.run.to_string())),
        ("asked", Some(value::time(question.asked_at))),
        ("deadline", Some(value::time(question.deadline))),
        ("closed", question.closed_at.map(value::time)),
        ("prompt", Some(question.prompt.clone())),
        (details, question.details.as_ref().map(value::show)),
        ("options", Some(options(question).join("\n"))),
        ("default", question.default.as_ref().map(value::show)),
    ];
    // A table would wrap or cut a long value.
    let line = |(name, value): (&str, Option<String>)| {
        Some(format!("{name:10}{}", value?.trim_end().replace('\n', &format!("\n{:10}", ""))))
    };
    fields.into_iter().filter_map(line).collect::<Vec<_>>().join("\n")
}

fn kind(question: &Question) -> String {
    let kind = value::one_line(&question.kind);
    question.trouble.map_or(kind.clone(), |trouble| format!("{kind} ({trouble})"))
}

fn status(question: &Question) -> String {
    let left = question.deadline.duration_since(SystemTime::now()).unwrap_or_default();
    let by = value::one_line(question.answered_by.as_deref().unwrap_or_default());
    // The name is only the signer's word, so it must not push the signer out of a short cell.
    let by = match question.signer.as_ref().filter(|signer| signer.agent.as_ref() != Some(&by)) {
        Some(signer) => format!("{} as {by}", agent::signer(signer)),
        None => by,
    };
    match (question.answer.as_ref().map(value::show), &question.with) {
        (Some(answer), _) if question.answerer == Some(Answerer::Default) => {
            format!("took the default {answer}")
        }
        (Some(answer), _) => format!("answered {answer} by {by}"),
        _ if question.state == State::Cancelled => "withdrawn".to_owned(),
        _ if question.state.is_final() => "got no answer".to_owned(),
        (_, Some(task)) => format!("with {task}"),
        (_, None) => format!("open for {}", duration::rough(left)),
    }
}

/// Each as one could type it.
fn options(question: &Question) -> Vec<String> {
    let is_word = |text: &String| text.chars().all(|c| c.is_alphabetic() || c == '_');
    let typed = |option: &Payload| match option.decode::<bool>() {
        Ok(truth) if question.kind == "approval" => if truth { "yes" } else { "no" }.to_owned(),
        _ => option.decode().ok().filter(is_word).unwrap_or_else(|| value::show(option)),
    };
    match &question.options[..] {
        [] => vec!["(any)".to_owned()],
        options => options.iter().map(typed).collect(),
    }
}
