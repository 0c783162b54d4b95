//! A task, for people.

use std::time::SystemTime;

use anyhow::Result;
use fencepost_client::trust::Input;
use fencepost_client::{FailedAttempt, Payload, Priority, State, Task};

use crate::cli::agent;
use crate::cli::output::{self, shorten, table};

const CONTENT_CHARACTERS: usize = 4000;
const GIST_CHARACTERS: usize = 72;

pub fn print(task: &Task, json: bool) -> Result<()> {
    if json {
        return output::print_json(task);
    }
    let fields = [
        ("id", Some(task.id.to_string())),
        ("event", task.event.as_ref().map(|event| event.id.to_string())),
        ("group", task.event.as_ref().map(|event| one_line(&event.group))),
        ("schedule", task.tick.as_ref().map(|tick| one_line(&tick.schedule))),
        ("scheduled for", task.tick.as_ref().map(|tick| time(tick.at))),
        ("parent", task.parent.as_ref().map(ToString::to_string)),
        ("run", task.run.as_ref().map(ToString::to_string)),
        ("handed to", task.handed_to.as_ref().map(ToString::to_string)),
        ("trace id", task.trace_context.as_ref().map(|it| format!("{:032x}", it.trace_id()))),
        ("sender", task.sender.as_ref().map(agent::signer)),
        ("state", Some(state(task))),
        ("priority", (task.priority != Priority::Normal).then(|| task.priority.to_string())),
        ("checked by", checker(task).map(one_line)),
        ("attempts", Some(format!("{} of {}", task.attempts, task.max_attempts))),
        ("generation", (task.generation > 1).then(|| task.generation.to_string())),
        ("submitted", Some(time(task.submitted_at))),
        ("not before", task.not_before.map(time)),
        ("deadline", (!task.state.is_final()).then(|| time(task.deadline))),
        ("ended", task.state.is_final().then(|| time(task.updated_at))),
        ("holder", task.holder.as_deref().map(one_line)),
        ("lease until", task.lease_expires_at.map(time)),
        ("fence", task.fence.map(|fence| fence.to_string())),
        ("progress", task.progress.as_ref().map(content)),
        ("payload", task.payload.as_ref().map(content)),
        ("instructions", task.instructions.as_ref().map(|text| shorten(text, CONTENT_CHARACTERS))),
        ("proposal", task.proposal.as_ref().map(|proposal| content(&proposal.result))),
        ("result", task.result.as_ref().map(content)),
        ("signer", task.signer.as_ref().map(agent::signer)),
        ("flags", crate::cli::record::flags(&task.flags)),
        ("error", task.error.as_ref().map(|error| error.trim_end().to_owned())),
    ];
    let rows = fields.into_iter().filter_map(|(name, value)| Some([name.to_owned(), value?]));
    output::print(table::render(rows))?;
    if !task.inputs.is_empty() {
        let header = ["INPUT", "SENDER", "STATUS", "SOURCE", "CONTENT"].map(String::from);
        let rows = [header].into_iter().chain(task.inputs.iter().map(input_row));
        output::print(format!("\n{}", table::render(rows)))?;
    }
    if task.history.is_empty() {
        return Ok(());
    }
    let header = ["ATTEMPT", "HOLDER", "CAUSE", "REASON"].map(String::from);
    let rows = task.history.iter().map(|failed| history_row(failed, task.generation));
    output::print(format!("\n{}", table::render([header].into_iter().chain(rows))))
}

fn state(task: &Task) -> String {
    format!("{}{}", task.state, if task.no_quorum { " (no quorum)" } else { "" })
}

/// Who must accept its result.
fn checker(task: &Task) -> Option<&str> {
    task.verifier.as_deref().or(task.caller_checks.then_some("its caller"))
}

fn input_row(input: &Input) -> [String; 5] {
    let status = match (input.verified, input.checked) {
        (true, true) => "verified, checked",
        (true, false) => "verified",
        (false, _) => "unverified",
    };
    let tool = input.tool.as_deref().map(|tool| format!("the tool {tool:?}"));
    [
        one_line(&input.name),
        input.sender.as_ref().map_or("-".to_owned(), agent::signer),
        status.to_owned(),
        tool.or(input.source.as_ref().map(ToString::to_string)).unwrap_or_default(),
        shorten(&content(&input.content), GIST_CHARACTERS),
    ]
}

/// Its result or error in one short line. Empty if it has neither.
pub fn gist(task: &Task) -> String {
    match (&task.result, &task.error) {
        (Some(result), _) => shorten(&content(result), GIST_CHARACTERS),
        (None, Some(error)) => brief(error),
        (None, None) => String::new(),
    }
}

/// What an unfinished task is doing.
pub fn activity(task: &Task) -> String {
    let (attempt, most) = (task.attempts, task.max_attempts);
    let mut text = task.state.to_string();
    if let Some(holder) = &task.holder {
        text += &format!(" attempt {attempt} of {most} on {holder}");
        if let Some(progress) = &task.progress {
            text += &format!(": {}", shorten(&content(progress), GIST_CHARACTERS));
        }
    } else if let Some(checker) = checker(task).filter(|_| task.proposal.is_some()) {
        text += &format!(" for {checker} to check the result of attempt {attempt} of {most}");
    } else if let Some(failed) = task.history.last().filter(|_| attempt > 0) {
        text += &format!(" after attempt {attempt} of {most}: {}", brief(&failed.reason));
    } else if let Some(start) = task.not_before {
        text += &format!(" until {}", time(start));
    } else if task.subject() == "_run.vote" {
        text += " for its voters";
    } else if task.state == State::Queued {
        text += &format!(" for a worker on {}", task.subject());
    }
    text
}

fn history_row(failed: &FailedAttempt, generation: u32) -> [String; 4] {
    let attempt = match generation {
        1 => failed.attempt.to_string(),
        _ => format!("{} (gen. {})", failed.attempt, failed.generation),
    };
    [attempt, one_line(&failed.holder), failed.cause.to_string(), brief(&failed.reason)]
}

fn content(payload: &Payload) -> String {
    let bytes = payload.as_bytes().len();
    match payload.as_json().map(|text| (text, shorten(text, CONTENT_CHARACTERS))) {
        Some((text, shown)) if shown == text => shown,
        Some((_, shown)) => format!("{shown} ({bytes} bytes; --json prints all)"),
        None => format!("({bytes} raw bytes; --json prints them in base64)"),
    }
}

/// An error's start and its last line, which is where a traceback has its point.
pub fn brief(error: &str) -> String {
    let mut lines = error.lines().map(str::trim).filter(|line| !line.is_empty());
    let first = lines.next().unwrap_or_default();
    match lines.next_back() {
        None => shorten(first, GIST_CHARACTERS),
        Some(last) => {
            let start = shorten(first.split(": ").next().unwrap_or(first), GIST_CHARACTERS / 2);
            shorten(&format!("{start}: … {last}"), GIST_CHARACTERS)
        }
    }
}

fn one_line(text: &str) -> String {
    text.replace('\n', "\\n")
}

fn time(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}
