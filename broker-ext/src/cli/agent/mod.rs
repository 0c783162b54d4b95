//! `fencepost agent`

mod key_file;
mod view;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use fencepost_client::Client;
use fencepost_client::trust::Agent;

pub use self::view::{signer, table};
use super::{Global, duration, output};

// Keys are parsed out of clap's sight, since its errors would show a seed that was given by mistake.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a key file, and register it as an agent
    New {
        #[command(flatten)]
        who: Who,
        /// The key file to write; it must not exist
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Register an agent by its public key, so that its secret stays where it is
    Register {
        #[command(flatten)]
        who: Who,
        /// 56 characters that begin with U
        key: String,
    },
    /// List the agents and their public keys
    List,
    /// Give an agent a new key file; what its old keys have signed stays good
    Rotate {
        /// The agent's name
        name: String,
        /// The key file to write; it must not exist
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        /// How long its old keys can still sign
        #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "1h")]
        overlap: Duration,
    },
    /// Stop an agent from signing, and keep what it has signed; a thief can still backdate
    Retire {
        /// The agent's name
        name: String,
    },
    /// Void an agent's keys, and all that they have signed
    Revoke {
        /// The agent's name
        name: String,
        /// Only this one of its public keys
        #[arg(long)]
        key: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct Who {
    /// Up to 64 ASCII letters, digits, - and _
    name: String,
    /// Its model family; a vote with --distinct-families counts each family once
    #[arg(long)]
    family: Option<String>,
}

pub async fn run(command: Command, global: &Global) -> Result<ExitCode> {
    let client = &global.connection.connect().await?;
    let (agent, remark) = match command {
        Command::List => return list(client, global).await,
        Command::New { who: Who { name, family }, out } => {
            let agent = key_file::enrol(client, &out, async |new| {
                client.agent(&name).register(new.public_key(), family.as_deref()).await
            });
            let file = out.display();
            (agent.await?, Some(format!("Its secret is in {file}; give that as --identity.")))
        }
        Command::Register { who: Who { name, family }, key } => {
            (client.agent(name).register(key.trim().parse()?, family.as_deref()).await?, None)
        }
        Command::Rotate { name, out, overlap } => {
            let rotate = async |new: &_| client.agent(&name).rotate(new, overlap).await;
            let agent = key_file::enrol(client, &out, rotate).await?;
            let remark = format!(
                "Its new secret is in {}. Its old keys can sign for {} more, and what they signed \
                 stays good; if one was stolen: fencepost agent revoke {name} --key KEY{}",
                out.display(),
                duration::exact(overlap),
                if agent.administrator { HANDED_OVER } else { "" },
            );
            (agent, Some(remark))
        }
        Command::Retire { name } => {
            (client.agent(name).retire().await?, Some(with_caveat(client, RETIRED)))
        }
        Command::Revoke { name, key } => {
            let agent = match key {
                Some(key) => client.agent(name).revoke_key(key.trim().parse()?).await?,
                None => client.agent(name).revoke().await?,
            };
            (agent, Some(with_caveat(client, REVOKED)))
        }
    };
    print(&[agent], global)?;
    remark.inspect(|remark| output::note_lines(remark));
    Ok(ExitCode::SUCCESS)
}

const HANDED_OVER: &str = "\nFrom now on only the new key can change agents and policies. A pin of the old key still holds.";
const REVOKED: &str = "Nothing that a revoked key has signed counts. The queued tasks that it \
    submitted are set aside, and can be submitted again. A task whose result it gave fails when it \
    is next read, until `fencepost task retry`.";
const RETIRED: &str = "It can sign nothing new. Its queued tasks still run, and its results stand. \
    If its key was stolen, use `fencepost agent revoke`.";
const NOT_REQUIRED: &str = "\nwarning: this namespace does not require signatures, so the agent can \
    go on unsigned; see `fencepost init --require-signatures`";

fn with_caveat(client: &Client, remark: &str) -> String {
    let caveat = if client.trust().signatures_required { "" } else { NOT_REQUIRED };
    format!("{remark}{caveat}")
}

async fn list(client: &Client, global: &Global) -> Result<ExitCode> {
    match client.agents().await? {
        none if none.is_empty() && !global.json => output::note(format!(
            "no agent in the namespace {}; `fencepost agent new NAME --out FILE` makes one",
            client.namespace().name
        )),
        agents => print(&agents, global)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn print(agents: &[Agent], global: &Global) -> Result<()> {
    match global.json {
        true => agents.iter().try_for_each(output::print_json),
        false => output::print(table(agents)),
    }
}

/// Why nothing that this client writes would count, if that is so.
pub fn cannot_sign(client: &Client) -> Option<String> {
    let (trust, namespace) = (client.trust(), client.namespace().name);
    (trust.signatures_required && trust.agent.is_none()).then(|| {
        let lack = match trust.key {
            Some(key) => {
                format!("the key {key} is not an active agent's; see `fencepost agent list`")
            }
            None => "there is no identity; give --identity FILE".to_owned(),
        };
        format!("the namespace {namespace} requires signatures, and {lack}")
    })
}
