//! What the store holds at the end.

use std::collections::HashMap;
use std::path::Path;

use fencepost_client::{Cause, Client, Task};
use futures::StreamExt;
use tokio::time::timeout;

use crate::agent::{Job, KEY, LEASES};
use crate::history::{Call, Reply, View, Writer};
use crate::wait::{PATIENCE, patiently, until};

/// The tasks, by their ids.
pub type Store = HashMap<String, Stored>;

#[derive(Clone, Debug)]
pub struct Stored {
    pub job: Job,
    pub view: View,
    /// The fence and the cause of each failed attempt, oldest first.
    pub failures: Vec<(u64, Cause)>,
}

impl From<Task> for Stored {
    fn from(task: Task) -> Self {
        Self {
            job: task.payload.as_ref().expect("its payload is whole").decode().unwrap(),
            view: View::from(&task),
            failures: task.history.iter().map(|failed| (failed.fence, failed.cause)).collect(),
        }
    }
}

/// Lists every task, and gives those that have not ended some time to. The checkers find any left.
pub async fn read_tasks(client: &Client) -> Store {
    let (mut store, mut listing) = (Store::new(), client.tasks().stream());
    while let Some(task) = timeout(PATIENCE, listing.next()).await.expect("the listing goes on") {
        let task = task.expect("each task can be read");
        store.insert(task.id.to_string(), task.into());
    }
    let have_ended = async || {
        for (id, stored) in store.iter_mut().filter(|(_, stored)| !stored.view.state.is_final()) {
            if let Ok(task) = client.task(id).unwrap().status().await {
                *stored = task.into();
            }
        }
        store.values().all(|stored| stored.view.state.is_final())
    };
    patiently(have_ended).await;
    store
}

/// Takes each lease a last time and reads its value, as one more client with a history.
pub async fn read_leases(client: &Client, histories: &Path) {
    let history = Writer::create(histories, "last-reader");
    for name in LEASES {
        let read = async || {
            let (lease, call) = (client.lease(name), Call::Acquire { lease: name.to_owned() });
            let acquire = lease.acquire(PATIENCE);
            let held = history.call(call, acquire, |held| Reply::Fence(held.fence())).await?;
            let call = Call::Get { lease: name.to_owned(), fence: held.fence() };
            let get = held.get::<String>(KEY);
            let value = history.call(call, get, |it| Reply::Value(it.clone())).await;
            let call = Call::Release { lease: name.to_owned(), fence: held.fence() };
            history.call(call, held.release(), |()| Reply::Done).await;
            value
        };
        until(&format!("the last value of the lease {name}"), read).await;
    }
}
