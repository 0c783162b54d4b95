//! One line on stdout for each task.

use anyhow::Result;
use fencepost_client::{State, Task, TaskId};
use serde::Serialize;

use super::target::Placed;
use crate::cli::{output, task};

#[derive(Serialize)]
struct Reply<'a> {
    id: &'a TaskId,
    duplicate: bool,
    state: State,
}

#[derive(Serialize)]
struct Finished<'a> {
    #[serde(flatten)]
    task: &'a Task,
    duplicate: bool,
}

pub fn print_submitted(placed: &Placed, json: bool) -> Result<()> {
    if !json {
        return output::print(describe(placed));
    }
    output::print_json(&Reply { id: &placed.id, duplicate: placed.duplicate, state: placed.state })
}

pub fn print_finished(task: &Task, duplicate: bool, json: bool) -> Result<()> {
    if json {
        return output::print_json(&Finished { task, duplicate });
    }
    output::print(format!("{}  {}", columns(&task.id, duplicate, task.state), task::gist(task)))
}

pub fn describe(placed: &Placed) -> String {
    columns(&placed.id, placed.duplicate, placed.state).trim_end().to_owned()
}

fn columns(id: &TaskId, duplicate: bool, state: State) -> String {
    format!("{id}  {:9}  {state:9}", if duplicate { "duplicate" } else { "new" })
}
