//! `fencepost policy`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use fencepost::input::read_text_file;
use fencepost_client::Payload;
use fencepost_client::trust::{Policy, PolicyBuilder};
use serde_json::json;

use super::optional::With;
use super::output::{self, shorten, table};
use super::{Global, value};

const SCHEMA_CHARACTERS: usize = 100;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Change the settings given for a subject or topic; its other settings stay
    Set(Set),
    /// Print every policy
    List,
    /// Remove the policy with exactly this pattern
    Remove {
        /// The pattern, as `policy list` prints it
        subject: String,
    },
}

#[derive(clap::Args)]
pub struct Set {
    /// A subject or topic; * stands for one word and a final > for the rest
    subject: String,
    #[command(flatten)]
    settings: Settings,
}

#[derive(clap::Args)]
#[group(required = true)]
struct Settings {
    /// Only these agents may submit or publish
    #[arg(long, value_name = "AGENT[,AGENT]", value_delimiter = ',')]
    submit: Option<Vec<String>>,
    /// Only these agents may serve or subscribe
    #[arg(long, value_name = "AGENT[,AGENT]", value_delimiter = ',')]
    serve: Option<Vec<String>>,
    /// Refuse a payload that does not match this JSON Schema
    #[arg(long, value_name = "FILE")]
    payload_schema: Option<PathBuf>,
    /// Reject a result that does not match this JSON Schema
    #[arg(long, value_name = "FILE")]
    result_schema: Option<PathBuf>,
    /// Count a result only once an agent that serves this subject has accepted it
    #[arg(long, value_name = "SUBJECT")]
    verifier: Option<String>,
}

pub async fn run(command: Command, global: &Global) -> Result<ExitCode> {
    match command {
        Command::Set(args) => print(&[set(args, global).await?], global)?,
        Command::List => {
            let client = global.connection.connect().await?;
            match client.policies().await? {
                none if none.is_empty() && !global.json => {
                    output::note(format!("no policy in the namespace {}", client.namespace().name))
                }
                policies => print(&policies, global)?,
            }
        }
        Command::Remove { subject } => {
            global.connection.connect().await?.remove_policy(&subject).await?;
            match global.json {
                true => output::print_json(&json!({"subject": subject, "removed": true}))?,
                false => output::print(format!("removed the policy for {subject}"))?,
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn set(Set { subject, settings }: Set, global: &Global) -> Result<Policy> {
    let Settings { submit, serve, payload_schema, result_schema, verifier } = settings;
    let [payloads, results] =
        [&payload_schema, &result_schema].map(|file| file.as_deref().map(read_schema).transpose());
    let (payloads, results) = (payloads?, results?);
    let trimmed = |names: Vec<String>| names.into_iter().map(|name| name.trim().to_owned());
    let policy = (global.connection.connect().await?.policy(subject))
        .with(submit.map(trimmed), PolicyBuilder::submit)
        .with(serve.map(trimmed), PolicyBuilder::serve)
        .with(payloads, PolicyBuilder::payload_schema)
        .with(results, PolicyBuilder::result_schema)
        .with(verifier, PolicyBuilder::verifier);
    policy.set().await.map_err(|cause| match (cause.field(), payload_schema, result_schema) {
        (Some("payload_schema"), Some(file), _) | (Some("result_schema"), _, Some(file)) => {
            anyhow::Error::from(cause).context(format!("cannot use {}", file.display()))
        }
        _ => cause.into(),
    })
}

fn read_schema(file: &Path) -> Result<Payload> {
    let text = read_text_file("schema", file)?;
    ensure!(!text.trim().is_empty(), "the schema {} is empty", file.display());
    Payload::from_json(&text).with_context(|| format!("cannot use {}", file.display()))
}

fn print(policies: &[Policy], global: &Global) -> Result<()> {
    if global.json {
        return policies.iter().try_for_each(output::print_json);
    }
    output::print(policies.iter().map(describe).collect::<Vec<_>>().join("\n\n"))
}

fn describe(policy: &Policy) -> String {
    let agents = |names: &Vec<String>| {
        if names.is_empty() { "(nobody)".to_owned() } else { names.join(", ") }
    };
    let schema = |schema| shorten(&value::show(schema), SCHEMA_CHARACTERS);
    let fields = [
        ("subject", Some(policy.subject.clone())),
        ("submit", policy.submit.as_ref().map(agents)),
        ("serve", policy.serve.as_ref().map(agents)),
        ("payload schema", policy.payload_schema.as_ref().map(schema)),
        ("result schema", policy.result_schema.as_ref().map(schema)),
        ("verifier", policy.verifier.clone()),
    ];
    let row =
        |(name, text): (&str, Option<String>)| Some([name.to_owned(), value::one_line(&text?)]);
    table::render(fields.into_iter().filter_map(row))
}
