//! What a simulated process runs. It uses the public API alone.

use std::time::Duration;

use futures::TryStreamExt;
use tokio::time::sleep;

use super::handler::{self, Parcel};
use super::oracle::{self, note};
use super::plan::{Errand, Order, Plan, Then, UNIT};
use super::{Millis, machine};
use crate::{Client, Error, ErrorKind, NamespaceOptions, Result, TaskHandle};

fn millis(span: Millis) -> Duration {
    Duration::from_millis(span)
}

pub async fn found(plan: Plan) {
    let options = NamespaceOptions::new().replicas(plan.replicas).partitions(plan.partitions);
    let options = plan.retention.into_iter().map(millis).fold(options, NamespaceOptions::retention);
    Client::builder().init(options).await.expect("init succeeds with no faults");
    oracle::with(|oracle| oracle.is_founded = true);
}

/// Repeats a call for as long as it meets an outage.
async fn patiently<T, F: Future<Output = Result<T>>>(call: impl Fn() -> F) -> Result<T> {
    loop {
        match call().await {
            Err(cause) if matches!(cause.kind(), ErrorKind::Unavailable | ErrorKind::Full) => {
                note(format_args!("will try again: {cause}"));
                sleep(millis(300)).await;
            }
            ended => return ended,
        }
    }
}

async fn until(time: Millis) {
    sleep(millis(oracle::with(|oracle| (oracle.began + time).saturating_sub(oracle.now)))).await;
}

fn unexpected(cause: &Error) {
    oracle::with(|oracle| oracle.require(false, || format!("an unexpected error: {cause}")));
}

pub async fn run(plan: Plan, seat: usize) {
    let agent = &plan.agents[seat];
    let name = oracle::with(|oracle| format!("p{}", oracle.running));
    let client = match patiently(|| Client::builder().group_commit(seat % 2 == 1).connect()).await {
        Ok(client) => client,
        Err(cause) => return unexpected(&cause),
    };
    let _keeper = agent.has_keeper.then(|| client.keeper());
    if seat == 0 {
        tokio::spawn(answer_questions(client.clone()));
    }
    for (place, (time, errand)) in agent.errands.iter().cloned().enumerate() {
        if oracle::with(|oracle| oracle.errands.contains(&(seat, place))) {
            let (client, name) = (client.clone(), name.clone());
            tokio::spawn(async move {
                until(time).await;
                Box::pin(attend(&client, &name, errand)).await.unwrap_or_else(|it| unexpected(&it));
                oracle::with(|oracle| oracle.errands.remove(&(seat, place)));
            });
        }
    }
    let worker = client.worker(handler::SUBJECTS).name(&name).lease(millis(agent.lease));
    let worker =
        worker.concurrency(agent.slots).drain_timeout(millis(500)).stop_grace(millis(1500));
    for end in [agent.restarts_at, None].into_iter().filter(|_| agent.slots > 0) {
        match (patiently(|| worker.clone().start(handler::handle)).await, end) {
            (Err(cause), _) => unexpected(&cause),
            (Ok(worker), Some(time)) => {
                until(time).await;
                worker.shutdown().await;
            }
            (Ok(_worker), None) => std::future::pending().await,
        }
    }
    std::future::pending().await
}

/// Gives each question its last option, which for an escalation is to let the task end.
async fn answer_questions(client: Client) {
    loop {
        sleep(millis(1000)).await;
        if !oracle::with(|oracle| oracle.has_open_question()) {
            continue;
        }
        let open: Vec<_> = client.inbox().try_collect().await.unwrap_or_default();
        for question in open {
            if let (Ok(handle), Some(last)) =
                (client.question(&question.id), question.options.last())
            {
                _ = handle.answer(last.clone(), "operator").await;
            }
        }
    }
}

async fn attend(client: &Client, name: &str, errand: Errand) -> Result<()> {
    let lapses = |cause: &Error| {
        use ErrorKind::{Full, Held, Stale, Unavailable};
        matches!(cause.kind(), Held | Stale | Unavailable | Full)
    };
    let held = match errand {
        Errand::Submit(order, afterwards) => return submit(client, &order, &afterwards).await,
        Errand::Count { lease, times, releases } => {
            count(client, name, lease, times, releases).await
        }
        Errand::HoldPermit(span) => {
            let semaphore = client.semaphore("pair", 2).ttl(millis(2000)).holder(name);
            match semaphore.acquire(millis(5000)).await {
                Ok(permit) => (sleep(millis(span)).await, permit.release().await).1,
                Err(cause) => Err(cause),
            }
        }
    };
    held.or_else(|cause| if lapses(&cause) { Ok(()) } else { Err(cause) })
}

async fn count(
    client: &Client,
    holder: &str,
    name: &str,
    times: u64,
    releases: bool,
) -> Result<()> {
    let lease = client.lease(name).ttl(millis(2000)).holder(holder).acquire(millis(8000)).await?;
    let fence = lease.fence();
    oracle::with(|oracle| oracle.acquired(name, fence));
    // A process that acts by the fence alone has no timer to tell it of a loss.
    let (by_fence, is_bare) = (client.lease(name).under(fence), machine::chance(0.3));
    for _ in 0..times {
        let asked = oracle::with(|oracle| oracle.values(name));
        let value: Option<u64> =
            if is_bare { by_fence.get("n").await } else { lease.get("n").await }?;
        oracle::with(|oracle| oracle.read_value(name, asked, value));
        sleep(millis(machine::within(0..=machine::one_of(&[5, 1500])))).await;
        let next = value.unwrap_or(0) + 1;
        if is_bare { by_fence.put("n", next).await } else { lease.put("n", next).await }?;
        oracle::with(|oracle| oracle.wrote_value(name, fence, next));
    }
    if releases { lease.release().await } else { Ok(()) }
}

async fn submit(client: &Client, order: &Order, afterwards: &[Then]) -> Result<()> {
    let submitted = patiently(|| {
        let mut submit = client.submit(handler::JOBS, Parcel::from(&order.job));
        submit = submit.attempts(order.attempts).backoff(millis(100), millis(400));
        submit = submit.delay(millis(order.delay)).priority(order.priority);
        submit = order.deadline.into_iter().fold(submit, |it, span| it.deadline(millis(span)));
        submit =
            order.attempt_timeout.iter().fold(submit, |it, span| it.attempt_timeout(millis(*span)));
        submit = order.budget.into_iter().fold(submit, |it, limit| it.budget(UNIT, limit));
        submit = if order.is_exclusive { submit.concurrency_key("one", 1) } else { submit };
        async { if order.waits { submit.wait_up_to(millis(20_000)).await } else { submit.await } }
    });
    let task = match submitted.await {
        // The task that it joined may age out during the call.
        Err(cause) if cause.kind() == ErrorKind::NotFound && oracle::with(|it| it.may_lose()) => {
            return Ok(());
        }
        submitted => submitted?,
    };
    let id = task.id().as_str();
    oracle::with(|oracle| oracle.accepted(id, order.job.tag, task.is_duplicate(), task.state()));
    for then in afterwards {
        match patiently(|| follow(&task, *then)).await {
            Err(cause) if cause.kind() == ErrorKind::WrongState => {}
            Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::Corrupt) => {
                oracle::with(|oracle| oracle.missed(id, &cause));
            }
            followed => followed?,
        }
    }
    Ok(())
}

async fn follow(task: &TaskHandle, then: Then) -> Result<()> {
    let seen = match then {
        Then::Pause(span) => {
            sleep(millis(span)).await;
            return Ok(());
        }
        Then::Read => task.status().await,
        Then::Wait => task.wait().await,
        Then::Cancel => task.cancel().await,
        Then::Retry => task.retry().await,
    }?;
    oracle::with(|oracle| oracle.saw(&seen));
    Ok(())
}
