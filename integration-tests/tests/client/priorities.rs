//! Which task starts next.

use std::time::SystemTime;

use fencepost_client::Priority::{High, Low, Normal};
use fencepost_client::run::Child;
use fencepost_client::{Attempt, Client, Failure, NamespaceOptions, Priority, State, Worker};
use fencepost_testkit::{Cluster, DEADLINE, eventually};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use crate::runs::team::{hold, serve};
use crate::support::{HOUR, Site, echo, ended, ms, reaches, work};
use crate::trust::team::Team;

type Ending = Result<(), Failure>;

async fn submit(client: &Client, name: &str, count: usize, priority: Priority) {
    let task = |n| client.submit("job", format!("{name} {n}")).priority(priority);
    let submitted = client.submit_all(stream::iter(0..count).map(task));
    submitted.try_for_each(async |_| Ok(())).await.unwrap();
}

fn first_word(payload: &str) -> String {
    payload.split(' ').next().unwrap().to_owned()
}

/// A worker with one slot, whose tasks end when the test says so.
struct Stepper {
    started: mpsc::UnboundedReceiver<(String, oneshot::Sender<Ending>)>,
    running: Option<oneshot::Sender<Ending>>,
    _worker: Worker,
}

impl Stepper {
    async fn start(client: &Client) -> Self {
        let (report, started) = mpsc::unbounded_channel();
        let worker = client.worker("job").start(move |name: String, attempt: Attempt| {
            let report = report.clone();
            async move {
                if name == "parent" {
                    attempt.spawn("it", [Child::new("other", 0)]).await?.all::<u8>().await?;
                }
                let (end, ended) = oneshot::channel();
                _ = report.send((first_word(&name), end));
                ended.await.unwrap_or(Ok(()))
            }
        });
        Self { started, running: None, _worker: worker.await.unwrap() }
    }

    /// Ends the running task, and names the one that starts next.
    async fn next(&mut self, ending: Ending) -> String {
        self.running.take().map(|running| running.send(ending));
        let next = tokio::time::timeout(DEADLINE, self.started.recv()).await;
        let (name, end) = next.expect("a task to start").unwrap();
        self.running = Some(end);
        name
    }

    async fn expect(&mut self, name: &str, count: usize) {
        for n in 0..count {
            assert_eq!(self.next(Ok(())).await, name, "after {n} of them");
        }
    }
}

async fn partitioned() -> Site {
    Site::on(Cluster::single().await, NamespaceOptions::new().partitions(4)).await
}

async fn all_acked(site: &Site) {
    eventually("every delivery and ticket to be acked", || async {
        site.consumers().await.iter().all(|it| it.num_pending == 0 && it.num_ack_pending == 0)
    })
    .await;
}

async fn ticket_queues(site: &Site) {
    eventually("the queues of tickets", || async {
        let consumers = site.consumers().await;
        consumers.len() == 3 * site.client.namespace().partitions as usize
    })
    .await;
}

#[tokio::test]
async fn a_high_task_is_next_behind_thousands_also_after_a_delay_a_failure_a_retry_or_a_wait() {
    let site = partitioned().await;
    let client = &site.client;
    submit(client, "normal", 2000, Normal).await;
    let mut worker = Stepper::start(&site.connect().await).await;
    worker.expect("normal", 2).await;
    assert_eq!(site.consumers().await.len(), 4, "no priority, so no further consumer");

    submit(client, "high", 9, High).await;
    ticket_queues(&site).await;
    worker.expect("high", 9).await;
    worker.expect("normal", 2).await;

    // The broker's timers can't be watched, so each gets a moment to fire.
    let comes_next = async |worker: &mut Stepper, name: &str, due: SystemTime| {
        eventually("its time", || async { SystemTime::now() > due + ms(250) }).await;
        assert_eq!(worker.next(Ok(())).await, name);
    };
    let late = client.submit("job", "late").priority(High).delay(ms(1000));
    let late = late.backoff(ms(1000), ms(1000)).await.unwrap();
    let due = async || late.status().await.unwrap().not_before.unwrap();
    worker.expect("normal", 1).await;
    comes_next(&mut worker, "late", due().await).await;
    assert_eq!(worker.next(Err(Failure::retry("not yet"))).await, "normal");
    comes_next(&mut worker, "late", due().await).await;
    assert_eq!(worker.next(Err(Failure::give_up("no"))).await, "normal");
    late.retry().await.unwrap();
    worker.expect("late", 1).await;

    let parent = client.submit("job", "parent").priority(High).await.unwrap();
    worker.expect("normal", 1).await;
    assert_eq!(parent.status().await.unwrap().state, State::Waiting);
    let (child, owner) = hold(client, "other").await;
    assert_eq!(child.status().await.unwrap().priority, High);
    owner.complete(0).await.unwrap();
    worker.expect("parent", 1).await;
}

#[tokio::test]
async fn low_tasks_wait_for_all_others_on_a_cluster_and_nothing_is_left_parked() {
    let options = NamespaceOptions::new().replicas(3).partitions(2);
    let site = Site::on(Cluster::three().await, options).await;
    for (name, count, priority) in [("low", 60, Low), ("normal", 20, Normal), ("high", 5, High)] {
        submit(&site.client, name, count, priority).await;
    }
    let mut worker = Stepper::start(&site.client).await;
    for (name, count) in [("high", 5), ("normal", 20), ("low", 3)] {
        worker.expect(name, count).await;
    }
    submit(&site.client, "later", 4, Normal).await;
    eventually("the queues to have them", || async {
        let waiting = site.queues().await.into_iter();
        waiting.map(|it| it.num_pending + it.num_ack_pending as u64).sum::<u64>() == 58 + 4
    })
    .await;
    worker.expect("later", 4).await;
    worker.expect("low", 57).await;
    drop(worker.running.take());
    all_acked(&site).await;
}

#[tokio::test]
async fn claims_go_by_priority_and_end_their_tasks_by_fence() {
    let site = partitioned().await;
    let levels = [("high", 10, High), ("normal", 30, Normal), ("low", 10, Low)];
    for (name, count, priority) in levels.into_iter().rev() {
        submit(&site.client, name, count, priority).await;
    }
    for (name, count, _) in levels {
        for _ in 0..count {
            let claim =
                site.client.worker("job").lease(HOUR).claim(DEADLINE).await.unwrap().unwrap();
            assert_eq!(first_word(&claim.payload.decode::<String>().unwrap()), name);
            site.client.task(&claim.id).unwrap().under(claim.fence).complete(()).await.unwrap();
        }
    }
    assert_eq!(site.client.worker("job").claim(ms(0)).await.unwrap(), None);
    let _worker = echo(&site.client, "job").await;
    all_acked(&site).await;
}

#[tokio::test]
async fn a_lost_ticket_loses_no_task_and_a_starved_task_expires_on_time() {
    let site = Site::unpartitioned().await;
    submit(&site.client, "normal", 3, Normal).await;
    submit(&site.client, "high", 1, High).await;
    // As if its submitter had died between the two writes.
    let tickets = "$KV.fp_default_work0.priority.>";
    assert_eq!(site.stream(&work(0)).await.purge().filter(tickets).await.unwrap().purged, 1);
    site.bucket().await.put("priority.high.job.junk", "junk".into()).await.unwrap();
    let mut worker = Stepper::start(&site.client).await;
    worker.expect("normal", 3).await;
    worker.expect("high", 1).await;

    let starved = site.client.submit("job", "low").priority(Low).deadline(ms(1000)).await.unwrap();
    // Reading the task would end it, so this looks at the bucket.
    let (bucket, key) = (site.bucket().await, format!("state.{}", starved.id()));
    submit(&site.client, "busy", 2, Normal).await;
    for n in 0.. {
        if bucket.get(&key).await.unwrap().is_some() {
            break;
        }
        submit(&site.client, &format!("busy {n}"), 1, Normal).await;
        worker.expect("busy", 1).await;
    }
    assert_eq!(ended(&starved).await.state, State::Expired);
}

#[tokio::test]
async fn priorities_hold_through_a_pause_a_removed_queue_and_a_restore_with_signatures() {
    let team = Team::new().await;
    let client = team.admin();
    client.pause("job", None).await.unwrap();
    for (name, priority) in [("low", Low), ("normal", Normal), ("high", High)] {
        submit(client, name, 3, priority).await;
    }
    let in_order = async |mut worker: Stepper| {
        for name in ["high", "normal", "low"] {
            worker.expect(name, 3).await;
        }
    };
    let (file, _folder) = crate::backup::take(client).await;

    assert_eq!(client.worker("job").claim(ms(50)).await.unwrap(), None);
    ticket_queues(&team.site).await;
    let [queue] = &client.queues().await.unwrap()[..] else { panic!("one queue") };
    assert_eq!(queue.usage.undelivered, 9);
    client.remove_queue(queue).await.unwrap();
    assert!(team.site.consumers().await.is_empty());
    let worker = Stepper::start(&team.agent("worker").await.client).await;
    client.resume("job").await.unwrap();
    in_order(worker).await;

    let cluster = Cluster::single().await;
    let builder = Client::builder().servers(cluster.url(0)).identity(team.administrator.clone());
    let restored = builder.restore(&file, Default::default()).await.unwrap();
    restored.resume("job").await.unwrap();
    in_order(Stepper::start(&restored).await).await;
}

#[tokio::test]
async fn what_a_task_makes_inherits_its_priority_which_is_no_part_of_its_id() {
    let site = Site::single().await;
    let _worker = serve(&site.client, async |_, attempt, _| {
        if attempt.subject() == "parent" {
            let own = Child::new("child", 1).priority(Normal);
            attempt.spawn("two", [Child::new("child", 0), own]).await?.all::<u8>().await?;
            attempt.sleep("nap", ms(50)).await?;
        }
        Ok(json!(0))
    })
    .await;
    let task = site.client.submit("parent", 0).priority(Low).await.unwrap();
    assert!(site.client.submit("parent", 0).priority(High).await.unwrap().is_duplicate());
    assert_eq!(json!(reaches(&task, State::Succeeded).await)["priority"], "low");
    let children = site.client.tasks().subject("child").stream();
    let mut levels: Vec<_> = children.map_ok(|child| child.priority).try_collect().await.unwrap();
    levels.sort();
    assert_eq!(levels, [Low, Normal]);
    all_acked(&site).await;
}

#[tokio::test]
async fn a_bucket_with_no_room_for_more_consumers_runs_its_tasks_as_they_come() {
    let cluster = Cluster::single_with("jetstream { limits { default_max_consumers: 1 } }").await;
    let site = Site::on(cluster, NamespaceOptions::new()).await;
    submit(&site.client, "low", 1, Low).await;
    submit(&site.client, "high", 1, High).await;
    let mut worker = Stepper::start(&site.client).await;
    worker.expect("low", 1).await;
    worker.expect("high", 1).await;
}
