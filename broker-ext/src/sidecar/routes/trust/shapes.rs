//! The schemas of signers, inputs, votes and policies as the client serializes them. Nothing
//! constructs them.
#![expect(dead_code)]

use utoipa::ToSchema;

use crate::sidecar::wire::{Raw, Time};

/// The holder of a key whose signature has been verified.
#[derive(ToSchema)]
pub struct Signer {
    /// Absent if the key is not registered, where that is allowed.
    #[schema(examples("planner"))]
    agent: Option<String>,
    /// The model family that the agent is declared to be of.
    family: Option<String>,
    key: String,
}

/// Data from a peer or a tool, with where it came from. It is never an instruction.
#[derive(ToSchema)]
pub struct Input {
    name: String,
    #[schema(required = false)]
    content: Raw,
    content_base64: Option<String>,
    /// The task whose result it is, or that a tool's output was first given to.
    source: Option<String>,
    tool: Option<String>,
    /// The name that its source's worker gave itself.
    worker: Option<String>,
    /// Only if it is `verified`.
    sender: Option<Signer>,
    /// Whether a registered agent's signature shows it to be as that agent gave it.
    verified: bool,
    /// Whether a verifier or a caller accepted it.
    checked: bool,
}

/// A result that doesn't count yet.
#[derive(ToSchema)]
pub struct Proposal {
    /// That of the attempt which gave it. It names the proposal.
    fence: u64,
    #[schema(required = false)]
    result: Raw,
    result_base64: Option<String>,
}

/// A vote at one moment.
#[derive(ToSchema)]
pub struct Votes {
    id: String,
    /// What its voters serve.
    subject: String,
    voters: u32,
    threshold: u32,
    distinct_families: bool,
    #[schema(examples("committing", "revealing", "decided", "no_quorum", "stopped"))]
    outcome: String,
    /// Those that count, the most common first. There are none until the poll is closed.
    answers: Vec<Answers>,
    ballots: Vec<Ballot>,
    /// The agents that contradicted themselves. None of their ballots counts.
    caught: Vec<Caught>,
}

/// The voters that agree on one answer.
#[derive(ToSchema)]
pub struct Answers {
    answer: Raw,
    agents: Vec<String>,
}

/// One voter's part.
#[derive(ToSchema)]
pub struct Ballot {
    task: String,
    /// Absent until one has committed.
    agent: Option<String>,
    family: Option<String>,
    /// What it revealed, if that is what it had committed to.
    #[schema(required = false)]
    answer: Raw,
    counted: bool,
}

/// An agent that signed two things which cannot both be its answer.
#[derive(ToSchema)]
pub struct Caught {
    agent: String,
    fault: String,
    /// Both statements.
    proof: Vec<Evidence>,
}

/// A signed result, with all that is needed to check it without a broker.
#[derive(ToSchema)]
pub struct Evidence {
    task: String,
    /// In hex.
    incarnation: String,
    result: Raw,
    key: String,
    /// In base64.
    signature: String,
}

/// Whom the namespace trusts.
#[derive(ToSchema)]
pub struct Trust {
    signatures_required: bool,
    /// The key that signs changes to agents and policies.
    administrator: Option<String>,
    /// Rises with each such change.
    serial: u64,
    /// The key that this sidecar signs with.
    key: Option<String>,
    /// That key's agent, if it is registered and counts.
    #[schema(examples("planner"))]
    agent: Option<String>,
}

/// A registered agent.
#[derive(ToSchema)]
pub struct Agent {
    name: String,
    family: Option<String>,
    administrator: bool,
    /// Whether it has a key that can sign now.
    active: bool,
    /// The newest is last.
    keys: Vec<AgentKey>,
}

#[derive(ToSchema)]
pub struct AgentKey {
    key: String,
    added_at: Time,
    /// From when what it signs no longer counts.
    until: Option<Time>,
    /// Whether what it signed earlier is void too.
    revoked: bool,
}

/// What holds for a pattern. For each setting, the most specific pattern that has it decides.
#[derive(ToSchema)]
pub struct Policy {
    #[schema(examples("research.>"))]
    subject: String,
    /// The only agents that may submit or publish.
    submit: Option<Vec<String>>,
    /// The only agents that may serve or subscribe.
    serve: Option<Vec<String>>,
    #[schema(required = false)]
    payload_schema: Raw,
    #[schema(required = false)]
    result_schema: Raw,
    /// The subject whose agents must accept each result.
    verifier: Option<String>,
}

/// A record that was not acted on.
#[derive(ToSchema)]
pub struct SetAside {
    /// Its key in the bucket, such as `task.<id>`.
    key: String,
    revision: u64,
    /// When it was first refused.
    at: Time,
    reason: String,
    /// In bytes.
    size: usize,
}
