//! `fencepost task votes`

use std::process::ExitCode;

use anyhow::{Result, bail};
use fencepost_client::TaskHandle;
use fencepost_client::trust::{Answers, Ballot, Caught, Fault, VoteOutcome, Votes};

use crate::cli::output::{self, shorten, table};
use crate::cli::{Global, value};

const ANSWER_CHARACTERS: usize = 72;

pub async fn print(task: &TaskHandle, global: &Global) -> Result<ExitCode> {
    let votes = task.votes().await?;
    match global.json {
        true => output::print_json(&votes)?,
        false => output::print(render(&votes))?,
    }
    if votes.outcome == VoteOutcome::NoQuorum {
        bail!("no quorum; to ask again: fencepost task retry {}", votes.id);
    }
    Ok(ExitCode::SUCCESS)
}

fn render(votes: &Votes) -> String {
    let outcome = match votes.outcome {
        VoteOutcome::Committing => "voters are committing; no answer is shown until that ends",
        VoteOutcome::Revealing => "voters are revealing their answers",
        VoteOutcome::Decided => "decided",
        VoteOutcome::NoQuorum => "no quorum",
        _ => "stopped",
    };
    let voters = if votes.distinct_families { "model families" } else { "agents" };
    let fields = [
        ("vote", votes.id.to_string()),
        ("subject", value::one_line(&votes.subject)),
        ("needs", format!("{} of {} {voters}", votes.threshold, votes.voters)),
        ("outcome", outcome.to_owned()),
    ];
    let sections = [
        Some(table::render(fields.map(|(name, value)| [name.to_owned(), value]))),
        section(["VOTES", "ANSWER", "AGENTS"], &votes.answers, answer),
        section(["BALLOT", "AGENT", "FAMILY", "COUNTED", "ANSWER"], &votes.ballots, ballot),
        section(["CAUGHT", "FAULT", "PROOF (--json has the signatures)"], &votes.caught, caught),
    ];
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

fn section<T, const N: usize>(
    header: [&str; N],
    items: &[T],
    row: fn(&T) -> [String; N],
) -> Option<String> {
    let rows = [header.map(String::from)].into_iter().chain(items.iter().map(row));
    (!items.is_empty()).then(|| table::render(rows))
}

fn answer(Answers { answer, agents, .. }: &Answers) -> [String; 3] {
    let answer = shorten(&value::show(answer), ANSWER_CHARACTERS);
    [agents.len().to_string(), answer, value::one_line(&agents.join(", "))]
}

fn ballot(ballot: &Ballot) -> [String; 5] {
    let answer = match (&ballot.answer, &ballot.agent) {
        (Some(answer), _) => shorten(&value::show(answer), ANSWER_CHARACTERS),
        (None, Some(_)) => "(not revealed)".to_owned(),
        (None, None) => "(not cast)".to_owned(),
    };
    let [agent, family] =
        [&ballot.agent, &ballot.family].map(|name| value::one_line(name.as_deref().unwrap_or("-")));
    let counted = if ballot.counted { "yes" } else { "no" };
    [ballot.task.to_string(), agent, family, counted.to_owned(), answer]
}

fn caught(caught: &Caught) -> [String; 3] {
    let fault = match caught.fault {
        Fault::Equivocated => "signed two different answers",
        Fault::BrokeCommitment => "revealed what it had not committed to",
        _ => "contradicted itself",
    };
    let proof: Vec<_> = caught.proof.iter().map(|evidence| evidence.task.to_string()).collect();
    [value::one_line(&caught.agent), fault.to_owned(), proof.join("\n")]
}
