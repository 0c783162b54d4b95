//! A trace context on its way from a submitter to all that its task leads to.

mod opentelemetry;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use fencepost_client::run::Child;
use fencepost_client::telemetry::{Recorder, Span, SpanKind, TraceContext, Value};
use fencepost_client::trust::Vote;
use fencepost_client::{Attempt, Client, Failure, Key, Payload, State, Worker};
use fencepost_testkit::{DEADLINE, eventually};

use crate::support::{Site, Starts, echo, ended, ms, stop_reason};
use crate::trust::team::Team;

const PARENT: &str = "00-5e1f0c3a9b7d42e68a10c4f7d2b39e05-00a1b2c3d4e5f607-01";
const OTHER: &str = "00-77770c3a9b7d42e68a10c4f7d2b37777-00a1b2c3d4e57777-01";
/// What a task on `lead.start` leads to.
const BELOW: [&str; 9] = [
    "below.ballot",
    "below.check",
    "below.child",
    "below.event",
    "below.plain",
    "below.shared",
    "below.successor",
    "below.undo",
    "lead.checked",
];

fn context() -> TraceContext {
    TraceContext::from_headers(PARENT, Some("vendor=1")).unwrap()
}

#[derive(Debug, Default)]
struct Spans(Mutex<Vec<Span>>);

impl Recorder for Spans {
    fn record(&self, span: Span) {
        self.0.lock().unwrap().push(span);
    }
}

impl Spans {
    async fn client(site: &Site) -> (Client, Arc<Self>) {
        let spans = Arc::new(Self::default());
        let builder = Client::builder().servers(site.urls()).recorder(spans.clone());
        (builder.connect().await.unwrap(), spans)
    }

    fn all(&self, name: &str) -> Vec<Span> {
        self.0.lock().unwrap().iter().filter(|span| span.name == name).cloned().collect()
    }

    async fn reach(&self, name: &str, count: usize) -> Vec<Span> {
        eventually(name, || async { Some(self.all(name)).filter(|all| all.len() >= count) }).await
    }

    async fn first(&self, name: &str) -> Span {
        self.reach(name, 1).await.remove(0)
    }
}

fn attribute<'a>(span: &'a Span, name: &str) -> Option<&'a Value> {
    span.attributes.iter().find(|(key, _)| *key == name).map(|(_, value)| value)
}

fn ending(span: &Span) -> (&str, Option<&str>) {
    let Some(Value::Text(outcome)) = attribute(span, "fencepost.outcome") else {
        panic!("{span:?}")
    };
    (outcome, span.error.as_deref())
}

/// Workers by which `lead.start` makes a task in every way that there is.
struct Family {
    starts: Starts,
    _workers: [Worker; 3],
}

impl Family {
    async fn start(leader: &Client, others: &Client) -> Self {
        let (starts, client) = (Starts::default(), leader.clone());
        let seen = starts.clone();
        let lead =
            leader.worker("lead.*").name("lead").start(move |_: Payload, attempt: Attempt| {
                seen.note(&attempt);
                let client = client.clone();
                async move {
                    if attempt.subject() == "lead.checked" {
                        return Ok(true);
                    }
                    attempt.step("book").undo(Child::new("below.undo", 0)).begin().await?;
                    client.submit("below.plain", 0).await?;
                    client.publish("below.event", 0).await?;
                    let children = [
                        Child::new("below.child", 0),
                        Child::shared("below.shared", 0, Key::new()),
                        Child::new("lead.checked", 0).verifier("below.check"),
                        Child::new("below.ballot", 0).vote(Vote::of(1)),
                    ];
                    attempt.spawn("all", children).await?.all::<bool>().await?;
                    attempt.hand_off(Child::new("below.successor", 0), "to fail", None).await
                }
            });
        let seen = starts.clone();
        let below = move |_: Payload, attempt: Attempt| {
            seen.note(&attempt);
            let fails = attempt.subject() == "below.successor";
            std::future::ready(if fails {
                Err(Failure::give_up("private words"))
            } else {
                Ok(true)
            })
        };
        let _workers = [
            lead.await.unwrap(),
            others.worker("below.*").start(below.clone()).await.unwrap(),
            others.group("below.event", "group").subscriber().start(below).await.unwrap(),
        ];
        Self { starts, _workers }
    }

    /// The context of each subject's latest attempt, once every subject has had one.
    async fn contexts(&self) -> BTreeMap<String, Option<TraceContext>> {
        eventually("every subject's attempt", || async {
            let seen = |it: Attempt| (it.subject().to_owned(), it.trace_context().cloned());
            let all: BTreeMap<_, _> = self.starts.all().into_iter().map(seen).collect();
            BELOW.iter().all(|subject| all.contains_key(*subject)).then_some(all)
        })
        .await
    }
}

#[tokio::test]
async fn with_no_recorder_the_context_passes_unchanged_to_all_that_the_task_leads_to() {
    let team = Team::new().await;
    let (leader, others) = (team.agent("leader").await, team.agent("others").await);
    team.caught_up(&leader).await;
    let family = Family::start(&leader, &others).await;
    let task = team.admin().submit("lead.start", 0).trace_context(context()).await.unwrap();
    for (subject, seen) in family.contexts().await {
        assert_eq!(seen, Some(context()), "{subject}");
    }
    let json = serde_json::to_value(ended(&task).await).unwrap();
    assert_eq!([&json["trace_id"], &json["traceparent"]], [&PARENT[3..35], PARENT]);
}

#[tokio::test]
async fn with_a_recorder_each_attempt_is_the_parent_of_what_it_makes() {
    let (team, spans) = (Team::new().await, Arc::new(Spans::default()));
    let mut clients = Vec::new();
    for name in ["leader", "others"] {
        let builder = Client::builder().identity(team.agent(name).await.identity);
        clients.push(
            builder.servers(team.site.urls()).recorder(spans.clone()).connect().await.unwrap(),
        );
    }
    team.caught_up(&clients[0]).await;
    let family = Family::start(&clients[0], &clients[1]).await;
    clients[0].submit("lead.start", "private payload").trace_context(context()).await.unwrap();
    let contexts = family.contexts().await;

    let submit = spans.first("submit lead.start").await;
    assert_eq!((submit.kind, submit.parent), (SpanKind::Producer, Some(context().span_id())));
    let leads = spans.all("process lead.start");
    assert!(leads.iter().all(|lead| lead.parent == Some(submit.context.span_id())));
    let (first, last) = (&leads[0], leads.last().unwrap());
    assert_eq!((last.kind, ending(last)), (SpanKind::Consumer, ("handed_off", None)));
    assert_eq!(contexts["lead.start"].as_ref(), Some(&last.context));
    let checked = spans.first("process lead.checked").await;
    assert_eq!(ending(&checked), ("proposed", None));
    for (name, parent) in [
        ("process below.child", first),
        ("process below.ballot", first),
        ("process lead.checked", first),
        ("process below.check", &checked),
        ("submit below.plain", first),
        ("process below.plain", &spans.first("submit below.plain").await),
        ("submit below.shared", first),
        ("process below.shared", &spans.first("submit below.shared").await),
        ("publish below.event", first),
        ("process below.event", &spans.first("publish below.event").await),
        ("process below.successor", last),
        ("process below.undo", last),
    ] {
        assert_eq!(spans.first(name).await.parent, Some(parent.context.span_id()), "{name}");
    }
    assert_eq!(ending(&spans.first("process below.successor").await), ("failed", Some("gave_up")));
    for span in spans.0.lock().unwrap().iter() {
        let trace = (span.context.trace_id(), span.context.tracestate());
        assert_eq!(trace, (context().trace_id(), Some("vendor=1")));
        assert!(span.start <= span.end && !format!("{span:?}").contains("private"), "{span:?}");
    }
}

#[tokio::test]
async fn a_duplicate_joins_the_first_task_and_one_with_no_context_stores_none() {
    let site = Site::unpartitioned().await;
    let first = site.client.submit("echo", 1).trace_context(context()).await.unwrap();
    let again = site.client.submit("echo", 1).trace_context(OTHER.parse().unwrap()).await.unwrap();
    assert!(again.is_duplicate() && again.id() == first.id());
    let (_worker, _) = echo(&site.client, "echo").await;
    assert_eq!(ended(&again).await.trace_context, Some(context()));

    let bare = site.client.submit("echo", 2).wait().await.unwrap();
    assert_eq!(bare.trace_context, None);
    for kind in ["task", "state"] {
        let record = site.bucket().await.get(format!("{kind}.{}", bare.id)).await.unwrap().unwrap();
        let record = String::from_utf8_lossy(&record);
        assert!(!record.contains("trace") && !record.contains("span"), "{record}");
    }
}

#[tokio::test]
async fn a_recorder_begins_a_trace_for_a_task_with_none_and_leaves_an_unsampled_one_alone() {
    let site = Site::single().await;
    let (client, spans) = Spans::client(&site).await;
    let (_worker, starts) = echo(&client, "echo").await;
    let unsampled: TraceContext = format!("{}0", &PARENT[..54]).parse().unwrap();
    client.submit("echo", 1).trace_context(unsampled.clone()).wait().await.unwrap();
    assert_eq!(starts.all()[0].trace_context(), Some(&unsampled));

    let task = site.client.submit("echo", 2).wait().await.unwrap();
    let root = spans.first("process echo").await;
    assert_eq!((root.parent, task.trace_context), (None, Some(root.context)));
    assert_eq!(spans.0.lock().unwrap().len(), 1);
}

#[tokio::test]
async fn a_span_is_recorded_once_by_whoever_ends_its_attempt() {
    let site = Site::single().await;
    let ((here, here_spans), (there, there_spans)) =
        (Spans::client(&site).await, Spans::client(&site).await);
    let task = site.client.submit("job", 0).trace_context(context()).await.unwrap();
    let silent = here.worker("job").lease(ms(100)).claim(DEADLINE).await.unwrap().unwrap();
    let next = there.worker("job").claim(DEADLINE).await.unwrap().unwrap();
    let lost = there_spans.first("process job").await;
    assert_eq!(ending(&lost), ("failed", Some("lease_lost")));
    assert_eq!(Some(lost.context), silent.trace_context);

    // A process that records nothing still finds the span to put a child under.
    let children = task.under(next.fence).spawn("one", [Child::new("child", 0)]).await.unwrap();
    let child = site.client.task(&children.ids()[0]).unwrap().status().await.unwrap();
    assert_eq!(child.trace_context, next.trace_context);
    for _ in 0..2 {
        here.task(task.id()).unwrap().under(next.fence).complete(()).await.unwrap();
    }
    let [done] = &here_spans.all("process job")[..] else { panic!("{here_spans:?}") };
    assert_eq!(
        (ending(done), Some(&done.context)),
        (("succeeded", None), next.trace_context.as_ref())
    );
    assert_eq!(attribute(done, "fencepost.attempt"), Some(&Value::Integer(2)));
}

#[tokio::test]
async fn a_worker_records_a_cancelled_attempt_unless_the_canceller_has() {
    let site = Site::single().await;
    let ((client, spans), starts) = (Spans::client(&site).await, Starts::default());
    let seen = starts.clone();
    let worker = client.worker("job").start(move |_: u32, attempt: Attempt| {
        seen.note(&attempt);
        async move { Ok(attempt.cancelled().await) }
    });
    let _worker = worker.await.unwrap();
    for (n, canceller) in [&site.client, &client].into_iter().enumerate() {
        let task = canceller.submit("job", n).trace_context(context()).await.unwrap();
        starts.reach(n + 1).await;
        task.cancel().await.unwrap();
        stop_reason(&starts.all()[n]).await;
        assert_eq!(ended(&task).await.state, State::Cancelled);
        let all = spans.all("process job");
        assert_eq!(all.iter().map(ending).collect::<Vec<_>>(), vec![("cancelled", None); n + 1]);
    }
}
