//! Agents and signers, for people.

use std::time::SystemTime;

use fencepost_client::trust::{Agent, AgentKey, Signer};

use crate::cli::{output, value};

const HEADER: [&str; 5] = ["AGENT", "FAMILY", "KEY", "ADDED", "STATUS"];

/// One row for each key.
pub fn table(agents: &[Agent]) -> String {
    let rows = agents.iter().flat_map(|agent| agent.keys.iter().map(move |key| row(agent, key)));
    output::table::render([HEADER.map(String::from)].into_iter().chain(rows))
}

fn row(agent: &Agent, key: &AgentKey) -> [String; 5] {
    let status = match key.until {
        _ if key.revoked => "revoked".to_owned(),
        Some(until) if until > SystemTime::now() => format!("signs until {}", value::time(until)),
        Some(until) => format!("retired {}", value::time(until)),
        None if agent.administrator => "active, administrator".to_owned(),
        None => "active".to_owned(),
    };
    let family = value::one_line(agent.family.as_deref().unwrap_or("-"));
    [value::one_line(&agent.name), family, key.key.to_string(), value::time(key.added_at), status]
}

/// The agent with its family, or the key if it is no agent's.
pub fn signer(signer: &Signer) -> String {
    value::one_line(&match (&signer.agent, &signer.family) {
        (Some(agent), Some(family)) => format!("{agent} ({family})"),
        (Some(agent), None) => agent.clone(),
        (None, _) => format!("{} (not registered)", signer.key),
    })
}
