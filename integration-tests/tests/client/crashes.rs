//! Workers and submitters that block, freeze and die.

use fencepost_client::{Cause, Client, State};
use futures::TryStreamExt;

use crate::agent::{self, Habit, Role};
use crate::support::{Site, Starts, echo, ended, ms, result};

#[tokio::test]
async fn d2_a_handler_that_blocks_its_thread_for_five_leases_starts_once() {
    let site = Site::single().await;
    let mut busy =
        agent::spawn(&site, Role::Worker { lease: ms(1000), habit: Habit::Block(ms(5000)) }).await;
    let task = site.client.submit("job", "go").await.unwrap();
    agent::started(&mut busy).await;
    let (_idle, starts) = echo(&site.client, "job").await;

    let task = ended(&task).await;
    assert_eq!((task.attempts, result(&task), starts.count()), (1, busy.pid(), 0));
}

#[tokio::test]
async fn d2_a_blocking_handler_keeps_its_lease_on_the_users_own_connection() {
    let site = Site::single().await;
    let nats = async_nats::connect(site.urls()).await.unwrap();
    let client = Client::builder().nats(nats).connect().await.unwrap();
    let task = client.submit("job", "go").await.unwrap();
    let rival = agent::spawn(&site, Role::Worker { lease: ms(1000), habit: Habit::Hang });
    let starts = Starts::default();
    let seen = starts.clone();
    let (release, released) = std::sync::mpsc::channel::<()>();
    let released = std::sync::Mutex::new(released);
    let worker = client.worker("job").lease(ms(1000)).start(move |_: String, attempt| {
        seen.note(&attempt);
        released.lock().unwrap().recv_timeout(ms(20_000)).unwrap();
        async { Ok("first") }
    });
    let _worker = worker.await.unwrap();
    starts.reach(1).await;
    let _rival = rival.await;
    let claimed = task.status().await.unwrap().updated_at;
    fencepost_testkit::eventually("five leases of renewals", || async {
        task.status().await.unwrap().updated_at > claimed + ms(5000)
    })
    .await;
    release.send(()).unwrap();

    let task = ended(&task).await;
    assert_eq!((task.attempts, result::<String>(&task).as_str()), (1, "first"));
}

#[tokio::test]
async fn d2_a_killed_workers_task_is_taken_over_when_its_lease_ends() {
    let site = Site::three().await;
    let lease = ms(3000);
    let mut doomed =
        agent::spawn(&site, Role::Worker { lease, habit: Habit::Block(ms(60_000)) }).await;
    let task = site.client.submit("job", "go").await.unwrap();
    let old_fence = agent::started(&mut doomed).await;
    let (_heir, _) = echo(&site.client, "job").await;
    doomed.kill().await;
    let lease_end = task.status().await.unwrap().lease_expires_at.unwrap();

    let task = ended(&task).await;
    assert_eq!(
        (task.state, task.attempts, task.history[0].cause),
        (State::Succeeded, 2, Cause::LeaseLost)
    );
    assert!(task.fence.unwrap() > old_fence);
    let waited = task.history[0].ended_at.duration_since(lease_end).expect("taken over too soon");
    assert!(waited < lease, "the delivery came back {waited:?} after the lease ended");
}

#[tokio::test]
async fn d4_a_frozen_worker_that_wakes_after_takeover_changes_nothing() {
    let site = Site::three().await;
    let mut a =
        agent::spawn(&site, Role::Worker { lease: ms(1500), habit: Habit::ActOnWaking }).await;
    let mut tasks = Vec::new();
    for order in ["heartbeat", "result", "failure"] {
        tasks.push(site.client.submit("job", order).await.unwrap());
        agent::started(&mut a).await;
    }
    a.freeze().await;
    let mut b = agent::spawn(&site, Role::Worker { lease: ms(3000), habit: Habit::Hang }).await;
    let mut fences = Vec::new();
    for _ in &tasks {
        fences.push(agent::started(&mut b).await);
    }

    a.thaw().await;
    let mut said = Vec::new();
    while said.len() < 4 {
        said.push(a.line().await);
    }
    said.sort();
    assert_eq!(said, ["sent failure", "sent heartbeat", "sent result", "stopped LeaseLost"]);
    for task in &tasks {
        // By B's next renewal, all that A sent has long arrived.
        let then = task.status().await.unwrap().updated_at;
        let task = fencepost_testkit::eventually("B to renew", || async {
            Some(task.status().await.unwrap())
                .filter(|task| task.state.is_final() || task.updated_at > then)
        })
        .await;
        assert_eq!((task.state, task.attempts, &task.progress), (State::Running, 2, &None));
        assert!(fences.contains(&task.fence.unwrap()));
    }

    a.kill().await;
    b.kill().await;
    let (_c, _) = echo(&site.client, "job").await;
    for task in &tasks {
        let task = ended(task).await;
        assert_eq!((task.attempts, &task.result), (3, &task.payload));
    }
}

#[tokio::test]
async fn d9_a_submitter_killed_at_any_moment_leaves_one_runnable_task() {
    const TASKS: u32 = 400;
    let site = Site::three().await;
    let mut accepted = 0;
    for last in (5..TASKS - 100).step_by(37) {
        let mut submitter = agent::spawn(&site, Role::Submitter(TASKS)).await;
        submitter.line_containing(&format!("accepted {last}")).await;
        submitter.kill().await;
        accepted = last;
    }
    for n in 0..TASKS {
        let again = site.client.submit("job", n).await.unwrap();
        assert!(again.is_duplicate() || n > accepted, "task {n} was accepted and then lost");
    }

    let (_worker, starts) = echo(&site.client, "job").await;
    site.drained().await;
    let tasks: Vec<_> =
        site.client.tasks().state(State::Succeeded).stream().try_collect().await.unwrap();
    assert_eq!((tasks.len(), starts.count()), (TASKS as usize, TASKS as usize));
}
