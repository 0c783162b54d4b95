//! `fencepost checkpoint`

mod files;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use fencepost_client::checkpoint::{Checkpoint, Output};
use fencepost_client::{Payload, TaskHandle, TaskId};

use super::optional::With;
use super::output::{self, shorten, table};
use super::{Global, inside};

const VALUE_CHARACTERS: usize = 200;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Inside `work`: replace the task's checkpoint
    Save(Save),
    /// Print a task's checkpoint; with --json, null if it has none
    Show {
        /// The task's id [default: inside `work`, the command's own task]
        id: Option<String>,
    },
    /// Write a task's checkpoint to a file, atomically
    Export {
        /// The task's id, as submit prints it
        id: String,
        /// The file to create or replace
        file: PathBuf,
    },
    /// Check a checkpoint file and the files that it lists, and make it the task's checkpoint
    Import {
        /// The task's id, as submit prints it
        id: String,
        /// The checkpoint file; the paths in it are relative to its folder
        file: PathBuf,
        /// The holder's fence, needed while a worker holds the task
        #[arg(long)]
        fence: Option<u64>,
    },
}

#[derive(clap::Args)]
pub struct Save {
    /// The phase that the work has reached
    phase: String,
    /// What the next owner should do first
    #[arg(long, value_name = "TEXT")]
    next_action: Option<String>,
    /// An output that is a value; may be repeated
    #[arg(long, value_name = "NAME=JSON", value_parser = pair)]
    output: Vec<(String, String)>,
    /// An output that is a file under this directory, listed with its digest; may be repeated
    #[arg(long, value_name = "NAME=PATH", value_parser = pair)]
    file: Vec<(String, String)>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("put a name and = in front")?;
    Ok((name.to_owned(), value.to_owned()))
}

pub async fn run(command: Command, global: &Global) -> Result<ExitCode> {
    match command {
        Command::Save(args) => {
            let (id, fence, checkpoint) = (inside::task_id()?, inside::fence()?, args.build()?);
            // Nothing is printed, since the caller's stdout is its task's result.
            let owner = open(id, global).await?.under(fence);
            inside::patiently(|| owner.save_checkpoint(&checkpoint)).await?;
        }
        Command::Show { id } => {
            let id = id.map_or_else(inside::task_id, |id| Ok(id.trim().parse()?))?;
            match open(id.clone(), global).await?.checkpoint().await? {
                saved if global.json => output::print_json(&saved)?,
                Some(saved) => print(&saved)?,
                None => output::note(format!("{id} has no checkpoint")),
            }
        }
        Command::Export { id, file } => {
            let task = open(id.trim().parse()?, global).await?;
            let saved = task.checkpoint().await?;
            let saved = saved.with_context(|| format!("{} has no checkpoint", task.id()))?;
            files::write(&file, &saved)?;
            if let Err(cause) = files::verify(&file, &saved) {
                output::note(format!("warning: it cannot be imported from there yet: {cause:#}"));
            }
            report(&saved, &format!("wrote {}", file.display()), global)?;
        }
        Command::Import { id, file, fence } => {
            let (id, checkpoint) = (id.trim().parse()?, files::read(&file).await?);
            files::verify(&file, &checkpoint)?;
            let task = open(id, global).await?;
            match fence {
                Some(fence) => task.under(fence).save_checkpoint(&checkpoint).await?,
                None => task.save_checkpoint(&checkpoint).await?,
            }
            report(&checkpoint, &format!("imported {}", file.display()), global)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn open(id: TaskId, global: &Global) -> Result<TaskHandle> {
    Ok(global.connection.connect().await?.task(id)?)
}

impl Save {
    fn build(self) -> Result<Checkpoint> {
        let mut names = std::collections::BTreeSet::new();
        for (name, _) in self.output.iter().chain(&self.file) {
            anyhow::ensure!(names.insert(name), "two outputs are named {name:?}");
        }
        let mut checkpoint =
            Checkpoint::new(self.phase).with(self.next_action, Checkpoint::next_action);
        for (name, json) in self.output {
            let value =
                Payload::from_json(&json).with_context(|| format!("bad --output {name}"))?;
            checkpoint = checkpoint.output(name, value)?;
        }
        for (name, path) in self.file {
            let digest = files::digest(Path::new("."), &path);
            let digest = digest.with_context(|| format!("bad --file {name}"))?;
            checkpoint = checkpoint.file(name, path, digest);
        }
        Ok(checkpoint)
    }
}

fn report(checkpoint: &Checkpoint, done: &str, global: &Global) -> Result<()> {
    if global.json {
        return output::print_json(checkpoint);
    }
    output::note(done);
    Ok(())
}

fn print(checkpoint: &Checkpoint) -> Result<()> {
    let mut rows = vec![["phase".to_owned(), checkpoint.phase.clone()]];
    rows.extend(checkpoint.next_action.clone().map(|action| ["next action".to_owned(), action]));
    for (name, output) in &checkpoint.outputs {
        let shown = match output {
            Output::Value(value) => shorten(value.as_json().unwrap_or_default(), VALUE_CHARACTERS),
            Output::File { path, sha256, .. } => format!("the file {path}, SHA-256 {sha256}"),
            other => serde_json::to_string(other)?,
        };
        rows.push([format!("output {name:?}"), shown]);
    }
    output::print(table::render(rows))
}
