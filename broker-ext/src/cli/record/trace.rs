//! A trace, for people.

use fencepost_client::trust::{How, Reliance, Trace};

use super::who;
use crate::cli::output::table;

pub fn render(trace: &Trace) -> String {
    let sources =
        section("SOURCE", "USED BY", &trace.sources, "It relied on no other task or tool.");
    let dependents =
        section("DEPENDENT", "RELIED ON", &trace.dependents, "Nothing has relied on it.");
    let more = if trace.truncated { "\n\nThere are more than can be listed." } else { "" };
    format!("{sources}\n\n{dependents}{more}")
}

fn section(title: &str, via: &str, entries: &[Reliance], none: &str) -> String {
    if entries.is_empty() {
        return none.to_owned();
    }
    let header = [title, "WHO", "STATE", "HOW", via].map(String::from);
    table::render([header].into_iter().chain(entries.iter().map(row)))
}

fn row(entry: &Reliance) -> [String; 5] {
    let state = match entry.state {
        Some(_) if entry.retracted => "retracted".to_owned(),
        Some(state) if entry.flagged => format!("{state}, flagged"),
        Some(state) => state.to_string(),
        None if entry.how == How::Tool => "-".to_owned(),
        None => "not retained".to_owned(),
    };
    let how = match (&entry.input, &entry.tool) {
        (Some(input), Some(tool)) => format!("input {input:?}, from the tool {tool:?}"),
        (Some(input), None) => format!("input {input:?}"),
        (None, _) => entry.how.to_string().replace('_', " "),
    };
    let who = who(entry.agent.as_deref(), entry.worker.as_deref());
    [entry.task.to_string(), who, state, how, entry.via.to_string()]
}
