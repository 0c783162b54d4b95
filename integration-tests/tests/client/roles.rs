//! Each role, under the permissions that are printed for it, on brokers with TLS and accounts.

use std::path::PathBuf;
use std::time::Duration;

use fencepost::local::Options;
use fencepost_client::admin::{Needs, RestoreOptions, Role};
use fencepost_client::checkpoint::Checkpoint;
use fencepost_client::run::{Ask, Child};
use fencepost_client::trust::{Identity, Vote};
use fencepost_client::{
    Attempt, Client, ClientBuilder, Error, ErrorKind, Failure, NamespaceOptions, Payload, Priority,
    State,
};
use fencepost_testkit::{Cluster, DEADLINE, Port, eventually};
use futures::{StreamExt, TryStreamExt};
use tempfile::TempDir;

use crate::support::{HOUR, echo, ended, ms, reaches, refused, result};

/// The users of one account, and the authority that they trust.
struct Secured {
    config: String,
    ca: PathBuf,
    _folder: TempDir,
}

impl Secured {
    fn new(adjust: impl Fn(Needs) -> Needs) -> Self {
        let needs = |role| Needs::new([role]);
        let users = [
            ("operator", needs(Role::Operator)),
            ("observer", needs(Role::Observer)),
            ("keeper", needs(Role::Keeper)),
            ("planner", needs(Role::Submitter).subject("report.>").topic("news.*")),
            ("writer", needs(Role::Worker).subject("report.*").related("check.facts")),
            ("checker", needs(Role::Worker).subject("check.facts").related("report.*")),
            ("reader", needs(Role::Worker).group("digest").shared(true)),
        ];
        let users = users.map(|(name, needs)| {
            let block = adjust(needs).inbox_prefix(format!("_INBOX_{name}")).permissions().unwrap();
            format!("{{ user: {name}, password: {name}\n{block}\n}}")
        });
        let (folder, users) = (TempDir::new().unwrap(), users.join("\n"));
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let [ca, key] = ["server.pem", "server.key"].map(|name| folder.path().join(name));
        std::fs::write(&ca, made.cert.pem()).unwrap();
        std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
        // The harness itself connects in the clear, to an account of its own.
        let config = format!(
            "tls {{ cert_file: {ca:?}, key_file: {key:?} }}\nallow_non_tls: true\n\
             no_auth_user: harness\naccounts {{\n\
             HARNESS {{ jetstream: enabled, users: [{{ user: harness, password: harness }}] }}\n\
             AGENTS {{ jetstream: enabled, users: [\n{users}\n] }}\n}}"
        );
        Self { config, ca, _folder: folder }
    }

    /// Its requests would wait an hour, so an error that comes at all has come by a denial.
    fn user(&self, url: &str, name: &str) -> ClientBuilder {
        let builder = Client::builder().servers(url).tls_ca(&self.ca).request_timeout(HOUR);
        builder.user_and_password(name, name).inbox_prefix(format!("_INBOX_{name}"))
    }
}

async fn denied<T: std::fmt::Debug>(
    call: impl IntoFuture<Output = Result<T, Error>>,
    subject: &str,
) {
    let outcome = tokio::time::timeout(DEADLINE, call.into_future()).await;
    refused(
        outcome.unwrap_or_else(|_| panic!("no denial of {subject}")),
        ErrorKind::Unauthorized,
        subject,
    );
}

fn large() -> Payload {
    Payload::from_bytes(vec![7; 600_000])
}

async fn report(payload: Payload, attempt: Attempt) -> Result<Payload, Failure> {
    let draft: Payload = attempt.step("draft").run(async |_| Ok(payload)).await?;
    let checks = attempt.spawn("checks", (0..3).map(|n| Child::new("check.facts", n))).await?;
    assert_eq!(checks.all::<u8>().await?, [0, 1, 2]);
    attempt.ask("send", Ask::question("Send it?").for_person()).await?.answer::<bool>().await?;
    Ok(draft)
}

async fn each_does_its_job_and_no_other(
    user: impl Fn(&str) -> ClientBuilder,
    options: NamespaceOptions,
    signed: bool,
) {
    let names = ["operator", "observer", "keeper", "planner", "writer", "checker", "reader"];
    let keys = names.map(|_| Identity::generate());
    let user = |name: &str| match names.iter().position(|known| *known == name) {
        Some(index) if signed => user(name).identity(keys[index].clone()),
        _ => user(name),
    };
    let options = if signed { options.require_signatures() } else { options };
    let operator = user("operator").init(options.clone()).await.unwrap();
    for (name, key) in names.iter().zip(&keys).skip(1).filter(|_| signed) {
        operator.agent(*name).register(key.public_key(), None).await.unwrap();
    }
    let connect = async |name| user(name).connect().await.unwrap();
    let (observer, planner) = (connect("observer").await, connect("planner").await);
    let (writer, checker) = (connect("writer").await, connect("checker").await);
    let reader = connect("reader").await;

    // A run, with a large payload, a step, children and a question.
    let writing = writer.worker("report.*").start(report).await.unwrap();
    let (checking, _) = echo(&checker, "check.facts").await;
    let task = planner.submit("report.daily", large()).priority(Priority::High).await.unwrap();
    let question =
        eventually("the question", || async { observer.inbox().next().await }).await.unwrap();
    denied(
        planner.question(&question.id).unwrap().answer(true, "planner"),
        "run-state._run.question",
    )
    .await;
    operator.question(&question.id).unwrap().answer(true, "operator").await.unwrap();
    assert!(ended(&task).await.result == Some(large()));
    let seen = observer.task(task.id()).unwrap();
    assert!(seen.status().await.unwrap().result == Some(large()));
    let listed = async |client: &Client| {
        let tasks: Vec<_> =
            client.tasks().state(State::Succeeded).stream().try_collect().await.unwrap();
        tasks.into_iter().map(|task| task.id.to_string()).collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(listed(&observer).await.len(), 4);
    assert_eq!(listed(&observer).await, listed(&operator).await);
    let absent = observer.task(format!("report.daily.{}", "a".repeat(32))).unwrap();
    refused(absent.status().await, ErrorKind::NotFound, "not found");

    // Only the operator pauses, and a worker hears when that is over.
    if !signed {
        denied(writer.pause("check.facts", None), "lasting.paused").await;
    }
    operator.pause("check.facts", None).await.unwrap();
    assert_eq!(observer.paused().await.unwrap().len(), 1);
    let held = operator.submit("check.facts", 7).priority(Priority::Low).await.unwrap();
    operator.resume("check.facts").await.unwrap();
    assert_eq!(result::<u8>(&ended(&held).await), 7);

    // Topics, and what is shared by name.
    let digest = reader.group("news.>", "digest").subscriber();
    let _reading = digest.start(async |n: u8, _| Ok(n)).await.unwrap();
    let event = planner.publish("news.daily", 1).await.unwrap();
    assert!(event.groups(["digest"]).wait_up_to(DEADLINE).await.unwrap().acknowledged);
    let lease = reader.lease("editor").try_acquire().await.unwrap();
    lease.put("page", 1).await.unwrap();
    lease.release().await.unwrap();

    // A submitter cancels and retries its own. The children are left to one who may end them.
    checking.shutdown().await;
    let second = planner.submit("report.weekly", 2).await.unwrap();
    eventually("the children", || async {
        observer.tasks().subject("check.facts").stream().count().await == 7
    })
    .await;
    reaches(&second, State::Waiting).await;
    writing.shutdown().await;
    denied(observer.task(second.id()).unwrap().cancel(), "state.report.weekly").await;
    assert_eq!(second.cancel().await.unwrap().state, State::Cancelled);
    let late = planner.submit("report.late.one", 3).deadline(ms(100)).await.unwrap();
    let _keeper = connect("keeper").await.keeper();
    reaches(&observer.task(late.id()).unwrap(), State::Expired).await;
    for client in [&observer, &planner] {
        let status = client.status().await.unwrap();
        assert!(
            status.subjects.iter().any(|it| it.subject == "report.late.one" && it.expired == 1)
        );
        assert!(status.workers.iter().any(|worker| worker.subject.starts_with("_group.digest")));
    }
    eventually("the keeper to cancel the children", || async {
        observer.tasks().subject("check.facts").state(State::Queued).stream().count().await == 0
    })
    .await;
    let beat = |client: &Client| {
        client.schedule("beat").set("* * * * * *", client.submit("report.beat.one", 1))
    };
    denied(beat(&planner), "lasting.schedule.beat").await;
    beat(&operator).await.unwrap();
    eventually("the keeper to fire", || async {
        observer.schedules().next().await.unwrap().unwrap().last
    })
    .await;
    operator.schedule("beat").remove().await.unwrap();
    late.retry().await.unwrap();

    denied(planner.submit("check.facts", 9), "task.check.facts").await;
    denied(planner.publish("gossip", 9), "event.gossip").await;
    denied(planner.lease("editor").try_acquire(), "lease.editor").await;
    denied(observer.submit("report.daily", 9), "task.report.daily").await;
    denied(observer.submit("report.daily", Payload::from_bytes(vec![9; 600_000])), "$O.").await;
    denied(writer.submit("payroll", 9), "task.payroll").await;
    for (client, pattern) in
        [(&planner, "report.*"), (&observer, "report.*"), (&writer, "check.facts"), (&writer, ">")]
    {
        denied(client.worker(pattern).start(async |n: u8, _| Ok(n)), "CONSUMER.CREATE").await;
    }
    for name in ["observer", "keeper", "planner", "writer"] {
        let longer = options.clone().retention(Duration::from_secs(30 * 86_400));
        denied(user(name).init(longer), "permission denied").await;
    }
    if !signed {
        denied(writer.agent("extra").register(keys[0].public_key(), None), "lasting.trust").await;
    }
    denied(user("planner").inbox_prefix("_INBOX_writer").connect(), "subscribe to _INBOX_writer.")
        .await;
    denied(user("operator").namespace("other").init(NamespaceOptions::new()), "fp_other").await;

    // Only the operator manages streams and queues.
    let findings = user("operator").doctor().run().await.unwrap();
    assert!(findings.iter().all(|found| !found.message.contains("denied")), "{findings:#?}");
    let queues = observer.queues().await.unwrap();
    let queue = operator.queue(&queues[0].name).await.unwrap();
    denied(writer.remove_queue(&queue), "CONSUMER.DELETE").await;
    operator.remove_queue(&queue).await.unwrap();
    for name in ["observer", "keeper", "writer"] {
        denied(user(name).delete_namespace(), "$JS.API.STREAM.").await;
    }
    let (backup, _folder) = crate::backup::take(&operator).await;
    user("operator").delete_namespace().await.unwrap();
    let restored = user("operator").restore(&backup, RestoreOptions::new()).await.unwrap();
    assert!(restored.task(task.id()).unwrap().status().await.unwrap().result == Some(large()));
}

#[tokio::test]
async fn on_one_node() {
    let secured = Secured::new(|needs| needs);
    let cluster = Cluster::single_with(&secured.config).await;
    each_does_its_job_and_no_other(
        |name| secured.user(cluster.url(0), name),
        NamespaceOptions::new(),
        false,
    )
    .await;
}

#[tokio::test]
async fn with_replicas_partitions_and_signatures() {
    let secured = Secured::new(|needs| needs.partitions(2));
    let cluster = Cluster::three_with(&secured.config).await;
    let options = NamespaceOptions::new().replicas(3).partitions(2);
    each_does_its_job_and_no_other(|name| secured.user(cluster.url(0), name), options, true).await;
}

#[tokio::test]
async fn checks_votes_budgets_sagas_and_limits_need_no_more() {
    let secured = Secured::new(|needs| needs);
    let cluster = Cluster::single_with(&secured.config).await;
    let user = |name| secured.user(cluster.url(0), name);
    let options = NamespaceOptions::new().require_signatures();
    let operator = user("operator").identity(Identity::generate()).init(options).await.unwrap();
    let agent = async |name, agent: &str| {
        let key = Identity::generate();
        operator.agent(agent).register(key.public_key(), None).await.unwrap();
        user(name).identity(key).connect().await.unwrap()
    };
    let (planner, reader) = (agent("planner", "planner").await, agent("reader", "reader").await);
    let checker = agent("checker", "checker").await;
    let check = async |_: Payload, attempt: Attempt| {
        Ok(attempt.input("result").map_or(Ok(true), |result| result.decode())?)
    };
    let _checking = checker.worker("check.facts").start(check).await.unwrap();
    let write = async |_: u8, attempt: Attempt| match attempt.subject() {
        "report.checked" => Ok(attempt.rejection().is_some()),
        "report.charged" => {
            attempt.charge("model", "tokens", 5).await?;
            attempt.save_checkpoint(&Checkpoint::new("drafted")).await?;
            Ok(attempt.call("check", Child::new("check.facts", 0)).await?)
        }
        "report.undone" => {
            let step = attempt.step("book").undo(Child::new("check.facts", "undo"));
            step.run(async |_| Ok(1)).await?;
            Err(Failure::give_up("no room"))
        }
        "report.stray" => Ok(attempt.call("pay", Child::new("payroll", 0)).await?),
        _ => Ok(true),
    };
    let mut writers = Vec::new();
    for name in ["first", "second"] {
        writers.push(agent("writer", name).await.worker("report.*").start(write).await.unwrap());
    }

    let submit = |subject| planner.submit(subject, 0).backoff(ms(1), ms(1));
    for submit in [
        submit("report.checked").verifier("check.facts"),
        submit("report.charged").budget("tokens", 9).concurrency_key("desk", 1),
        submit("report.voted").vote(Vote::of(2)),
    ] {
        assert!(result::<bool>(&ended(&submit.await.unwrap()).await));
    }
    submit("report.undone").await.unwrap();
    eventually("two checks, a child and the compensation", || async {
        operator.tasks().subject("check.facts").state(State::Succeeded).stream().count().await == 4
    })
    .await;
    let stray = ended(&submit("report.stray").attempts(1).await.unwrap()).await;
    assert!(stray.error.as_ref().is_some_and(|why| why.contains("task.payroll")), "{stray:#?}");

    reader.semaphore("desk", 1).try_acquire().await.unwrap().release().await.unwrap();
    reader.rate_limit("api", 1, HOUR).acquire(HOUR).await.unwrap();
    reader.shared_call("prices", HOUR).run(async || Ok::<_, Error>(1)).await.unwrap();
    assert_eq!(reader.shared_log("notes").append(1).await.unwrap(), 1);
    let barrier = reader.barrier("release").parties(1).deadline(HOUR);
    assert!(barrier.arrive("reader").await.unwrap().is_complete());

    // Nobody has recorded this expiry, and the observer may not.
    let late = planner.submit("report.late.one", 0).deadline(ms(100)).await.unwrap();
    let key = Identity::generate();
    operator.agent("observer").register(key.public_key(), None).await.unwrap();
    let observer = user("observer").identity(key).request_timeout(ms(500)).connect().await.unwrap();
    let seen = observer.task(late.id()).unwrap();
    denied(seen.wait(), "state.report.late.one").await;
    assert_eq!(seen.status().await.unwrap().state, State::Queued);
    assert_eq!(late.status().await.unwrap().state, State::Expired);

    // A worker's own connection, on which a denial is only an event.
    let (tell, mut told) = tokio::sync::mpsc::unbounded_channel();
    let own = async_nats::ConnectOptions::with_user_and_password("writer".into(), "writer".into())
        .custom_inbox_prefix("_INBOX_writer")
        .event_callback(move |event| std::future::ready(_ = tell.send(event.to_string())));
    let own = own.connect(cluster.url(0)).await.unwrap();
    let borrower = Client::builder().nats(own).request_timeout(ms(500));
    let longer = NamespaceOptions::new().retention(Duration::from_secs(30 * 86_400));
    refused(borrower.init(longer).await, ErrorKind::Unavailable, "may lack permission");
    let mut events = std::iter::from_fn(|| told.try_recv().ok());
    assert!(events.any(|event| event.contains("Permissions Violation")));
}

#[tokio::test]
async fn in_a_domain_and_through_a_leaf_node() {
    let (secured, port) = (Secured::new(|needs| needs.jetstream_domain("hub")), Port::reserve());
    let (config, address) = (&secured.config, port.address());
    let hub = format!(
        "{config}\njetstream {{ domain: hub }}\nleafnodes {{ listen: \"{address}\"\n\
         authorization {{ user: leaf, password: leaf, account: AGENTS }} }}"
    );
    let hub = Cluster::single_with(&hub).await;
    let edge = format!(
        "{config}\njetstream {{ domain: edge }}\n\
         leafnodes {{ remotes: [{{ url: \"nats://leaf:leaf@{address}\", account: AGENTS }}] }}"
    );
    let leaf = Options::new().config(edge).start().await.unwrap();
    let user = |url: &str, name| secured.user(url, name).jetstream_domain("hub");
    user(hub.url(0), "operator").init(NamespaceOptions::new()).await.unwrap();
    let (_worker, _) = echo(&user(hub.url(0), "writer").connect().await.unwrap(), "report.*").await;
    for (n, url) in [hub.url(0).to_owned(), leaf.url().to_string()].iter().enumerate() {
        let planner = eventually("the leaf to link up", || async {
            user(url, "planner").connect().await.ok()
        })
        .await;
        assert_eq!(
            result::<usize>(&ended(&planner.submit("report.daily", n).await.unwrap()).await),
            n
        );
        denied(planner.submit("payroll", n), "task.payroll").await;
        denied(planner.worker("report.*").start(async |n: u8, _| Ok(n)), "CONSUMER.CREATE").await;
    }
}

#[test]
fn needs_that_make_no_sense_are_refused() {
    let worker = || Needs::new([Role::Worker]).subject("a");
    for (needs, words) in [
        (Needs::new([]), "name a role"),
        (Needs::new([Role::Worker]), "needs a subject"),
        (Needs::new([Role::Observer]).subject("a"), "cannot be limited"),
        (Needs::new([Role::Submitter]).group("g"), "only a worker"),
        (worker().related("_run.>"), "reserved"),
        (worker().topic("a b"), "not allowed"),
        (worker().partitions(0), "partitions"),
        (worker().inbox_prefix("*"), "inbox prefix"),
        (worker().jetstream_domain("*"), "domain"),
        (worker().namespace("*"), "namespace"),
    ] {
        refused(needs.permissions(), ErrorKind::InvalidInput, words);
    }
}
