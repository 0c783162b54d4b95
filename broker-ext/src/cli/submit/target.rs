//! Where submissions go: into the namespace as they are, or inside `work`, under the command's task.

use anyhow::{Result, bail};
use fencepost_client::run::{Children, OnExpiry};
use fencepost_client::{Client, Error, FencedTask, Key, State, Submit, Submitted, Task, TaskId};
use futures::{Stream, StreamExt};
use serde::{Deserialize, Serialize};

use super::Args;
use crate::cli::brief::Brief;
use crate::cli::checker::Checker;
use crate::cli::inside::{self, patiently};
use crate::cli::optional::With;
use crate::cli::parent::{block_on, block_on_standing, parking};
use crate::cli::payloads::Checked;
use crate::cli::work::line::{self, Saying};
use crate::cli::{Global, task, value};

/// Each spawn takes turns on its parent's state, so more would only contend.
const SPAWNS_IN_FLIGHT: usize = 4;

pub struct Target<'a> {
    pub client: Client,
    pub brief: Brief,
    checker: Option<Checker>,
    args: &'a Args,
    parent: Option<FencedTask>,
}

/// A task that has been submitted.
#[derive(Serialize, Deserialize)]
pub struct Placed {
    pub id: TaskId,
    pub duplicate: bool,
    pub state: State,
    /// For a child: the name that it was spawned under.
    spawn: Option<String>,
}

impl<'a> Target<'a> {
    pub async fn new(args: &'a Args, client: Client, global: &Global) -> Result<Self> {
        let parent = if args.detach { None } else { inside::owner(&client, global).await? };
        if parent.is_some() && args.terms.are_given() {
            bail!(
                "--budget, --escalate-when-spent and --flat-after are for a run's root, but inside \
                 `work` this makes a child; add --detach to start a run of its own"
            );
        }
        if parent.is_none() && args.options.on_expiry.is_some() {
            bail!("--on-expiry is for a child, which only a submit inside `work` makes");
        }
        if parent.is_some() && args.caller_checks {
            bail!("--caller-checks is not for a child; give --check COMMAND, or add --detach");
        }
        let brief = args.brief.read(&args.voting, Some(&client)).await?;
        Ok(Self { client, brief, checker: args.checker.prepare(global)?, args, parent })
    }

    pub async fn place(&self, task: Checked) -> Result<Placed> {
        match &self.parent {
            None => Ok(self.plain(task).await?.into()),
            Some(parent) => parking(parent, || self.spawn(parent, &task)).await,
        }
    }

    /// Places many, and yields the replies in order.
    pub fn place_all(
        &self,
        tasks: impl Stream<Item = Checked>,
    ) -> impl Stream<Item = Result<Placed>> {
        if self.parent.is_some() {
            return tasks.map(|task| self.place(task)).buffered(SPAWNS_IN_FLIGHT).left_stream();
        }
        let replies = self.client.submit_all(tasks.map(|task| self.plain(task)));
        replies.map(|reply| Ok(reply?.into())).right_stream()
    }

    /// Waits until the task has ended, or for a shared one, until its parent's wait for it has.
    /// With a check, a child's place is taken by the redo that passed it.
    pub async fn wait(&self, placed: &Placed) -> Result<Task> {
        let task = self.client.task(&placed.id)?;
        let Some((parent, name)) = self.parent.as_ref().zip(placed.spawn.as_ref()) else {
            if let Some(checker) = &self.checker {
                checker.review(&task).await?;
            }
            return Ok(task.wait().await?);
        };
        let children = patiently(|| parent.children(name)).await?;
        block_on(&self.client, parent, &children).await?;
        let mut last = patiently(|| task.status()).await?;
        let Some(checker) = self.checker.as_ref().filter(|_| last.state == State::Succeeded) else {
            return Ok(last);
        };
        let ends = loop {
            let ends = block_on_standing(&children).await?;
            if checker.sift(parent, &children, &ends).await? {
                break ends;
            }
        };
        let skipped =
            || inside::for_good(format!("{} was rejected, and its redo expired", last.id));
        let passed = &ends.first().ok_or_else(skipped)?.id;
        if !self.args.payloads.is_keyed() && *passed != last.id {
            let redo = self.client.task(passed)?;
            last = patiently(|| redo.status()).await?;
        }
        Ok(last)
    }

    /// Frees the command's slot while the result is kept.
    pub async fn lend_slot(&self) -> Option<impl Sized + use<>> {
        self.parent.as_ref()?;
        line::say(Saying::Blocked).await
    }

    pub fn is_child(&self) -> bool {
        self.parent.is_some()
    }

    /// Whether the command can go on: the task succeeded, or is to be skipped at its deadline.
    pub fn went_well(&self, task: &Task) -> bool {
        let late = task.state == State::Expired || !task.state.is_final();
        (task.state == State::Succeeded && !task.is_retracted())
            || (late && self.args.options.on_expiry == Some(OnExpiry::Skip))
    }

    pub fn verdict(&self, task: &Task) -> Result<std::process::ExitCode> {
        match &task.error {
            _ if !self.is_child() => task::verdict(task),
            _ if self.went_well(task) => Ok(std::process::ExitCode::SUCCESS),
            Some(error) => {
                Err(inside::for_good(format!("the child {} is {}: {error}", task.id, task.state)))
            }
            None => Err(inside::for_good(format!(
                "the wait for {} has ended, and it is still {}",
                task.id, task.state
            ))),
        }
    }

    fn plain(&self, task: Checked) -> Submit {
        let Args { payloads, options, terms, caller_checks, .. } = self.args;
        let task = self.client.submit(&payloads.subject, task.payload).keyed_by(payloads.key());
        (self.brief.plain(terms.apply(options.plain(task))))
            .when(Some(*caller_checks), Submit::caller_checks)
            .when(Some(self.checker.is_some()), Submit::to_be_checked)
    }

    async fn spawn(&self, parent: &FencedTask, task: &Checked) -> Result<Placed, Error> {
        let Args { payloads, options, .. } = self.args;
        let id_by = |key: Key| self.brief.id(&payloads.subject, &task.payload, &key);
        let plain = id_by(payloads.key())?;
        // Other content under an explicit key must reach the namespace, to be refused there.
        let named = match payloads.has_explicit_key() {
            true => id_by(Key::new().scope(task.id.as_str()))?,
            false => plain.clone(),
        };
        let name = format!("submit #{}", value::hash(&named));
        let child = self.brief.child(options.child(payloads, task.payload.clone()));
        let children: Children = parent.spawn(&name, [child]).await?;
        let own = children.ids().pop().filter(|_| !payloads.is_keyed());
        let id = own.unwrap_or(plain);
        let state = self.client.task(&id)?.status().await?.state;
        Ok(Placed { id, duplicate: children.created() == 0, state, spawn: Some(name) })
    }
}

impl From<Submitted> for Placed {
    fn from(task: Submitted) -> Self {
        let (id, duplicate, state) = (task.id().clone(), task.is_duplicate(), task.state());
        Self { id, duplicate, state, spawn: None }
    }
}
