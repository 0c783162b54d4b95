//! Schedules: their policies, their crashes, and who can make a keeper submit.

use std::time::{Duration, Instant, SystemTime};

use async_nats::jetstream::kv;
use fencepost_client::admin::{BackupFile, BackupOptions, RestoreOptions};
use fencepost_client::schedule::{Missed, Schedule, ScheduleStatus};
use fencepost_client::{Client, ErrorKind, NamespaceOptions, Payload, Task};
use fencepost_testkit::{Cluster, eventually, eventually_within};
use futures::{StreamExt, TryStreamExt};
use rmpv::Value;

use crate::support::{HOUR, Site, echo, ended, refused};
use crate::trust::forger::{decode, encode, json, with};
use crate::trust::team::Team;

const SECOND: Duration = Duration::from_secs(1);
const EVERY_SECOND: &str = "* * * * * *";

async fn lasting(site: &Site) -> kv::Store {
    site.jetstream().await.get_key_value("fp_default_lasting").await.unwrap()
}

async fn record(site: &Site, name: &str) -> Value {
    decode(&lasting(site).await.get(format!("schedule.{name}")).await.unwrap().unwrap())
}

async fn put(site: &Site, name: &str, record: &Value) {
    lasting(site).await.put(format!("schedule.{name}"), encode(record).into()).await.unwrap();
}

/// The ticks of the tasks on a subject, in order.
async fn ticks(client: &Client, subject: &str) -> Vec<SystemTime> {
    let tasks: Vec<Task> = client.tasks().subject(subject).stream().try_collect().await.unwrap();
    let mut ticks: Vec<_> = tasks.into_iter().map(|task| task.tick.unwrap().at).collect();
    ticks.sort();
    ticks
}

async fn until(schedule: &Schedule, holds: impl Fn(&ScheduleStatus) -> bool) -> ScheduleStatus {
    eventually("the schedule", || async { Some(schedule.status().await.unwrap()).filter(&holds) })
        .await
}

fn has_fired(tick: SystemTime) -> impl Fn(&ScheduleStatus) -> bool {
    move |status| status.last.as_ref().is_some_and(|last| last.at >= tick)
}

#[track_caller]
fn assert_unbroken(ticks: &[SystemTime], first: SystemTime) {
    assert_eq!(ticks, (0..ticks.len() as u32).map(|n| first + SECOND * n).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_schedule_is_set_fired_paused_and_removed() {
    let site = Site::on(Cluster::single().await, NamespaceOptions::new().partitions(3)).await;
    let (client, _keeper) = (&site.client, site.client.keeper());
    let (_worker, starts) = echo(client, "job").await;
    let schedule = client.schedule("a/b é");
    let set = |cron| schedule.set(cron, client.submit("job", 7).attempts(2));
    let first = set(EVERY_SECOND).time_zone("asia/tokyo").await.unwrap();
    assert_eq!(first.time_zone, "Asia/Tokyo");
    starts.reach(1).await;
    let tick = starts.all()[0].tick().unwrap();
    assert_eq!((tick.schedule.as_str(), Some(tick.at)), ("a/b é", first.next_at));
    let last = until(&schedule, has_fired(tick.at)).await.last.unwrap();
    let task = ended(&client.task(&last.task).unwrap()).await;
    assert_eq!((task.max_attempts, task.result), (2, Payload::from_json("7").ok()));

    assert_eq!(schedule.pause().await.unwrap().next_at, None);
    assert!(set("@yearly").await.unwrap().paused);
    let name = "a=2Fb=20=C3=A9";
    eventually("the firing to end", || async { record(&site, name).await["firing"].is_nil() })
        .await;
    let before = record(&site, name).await;
    set(" @yearly ").time_zone("utc").await.unwrap();
    assert_eq!(record(&site, name).await, before);
    assert!(schedule.resume().await.unwrap().next_at.is_some());

    lasting(&site).await.put("schedule.torn", "x".into()).await.unwrap();
    let listed: Vec<_> = client.schedules().collect().await;
    assert_eq!(listed[0].as_ref().unwrap().cron, "@yearly");
    refused(listed[1].clone(), ErrorKind::Corrupt, "schedule.torn");
    assert!(client.schedule("torn").remove().await.unwrap());
    assert_eq!([schedule.remove().await.unwrap(), schedule.remove().await.unwrap()], [true, false]);
    refused(schedule.resume().await, ErrorKind::NotFound, "no schedule");
    assert_eq!(client.schedules().count().await, 0);
}

#[tokio::test]
async fn bad_terms_are_refused_by_cause() {
    let Site { client, cluster: _cluster } = Site::single().await;
    let (schedule, task) = (client.schedule("a"), || client.submit("job", 1));
    let daily = |task| schedule.set("@daily", task);
    for (set, words) in [
        (schedule.set("", task()), "0 fields"),
        (schedule.set("0 0 0 * * * 2040", task()), "7 fields"),
        (schedule.set("0 24 * * *", task()), "the hour field \"24\""),
        (schedule.set("*/0 * * * * *", task()), "the second field"),
        (schedule.set("0 0 * * MOO", task()), "the weekday field"),
        (schedule.set("0 0 * * ＊", task()), "the character '＊'"),
        (schedule.set("@reboot", task()), "@daily"),
        (schedule.set("0 0 30 2 *", task()), "never fires"),
        (daily(task()).time_zone("Europe/Berlim"), "unknown time zone"),
        (daily(task()).time_zone("Etc/Unknown"), "unknown time zone"),
        (daily(task()).missed(Missed::All(1001)), "1 to 1000"),
        (daily(task()).missed(Missed::All(2)).skip_overlap(), "concurrency key"),
        (daily(task()).grace(HOUR), "1s to 10m"),
        (daily(task().key("k")), "no key"),
        (daily(task().delay(SECOND)), "no delay"),
        (daily(task().attempts(0)), "attempts"),
        (daily(client.submit("job.*", 1)), "subject"),
        (client.schedule("").set("@daily", task()), "schedule name"),
    ] {
        refused(set.await, ErrorKind::InvalidInput, words);
    }
    let large = client.submit("job", Payload::from_bytes(vec![0; 16 * 1024 + 1]));
    refused(daily(large).await, ErrorKind::TooLarge, "16384");
    assert_eq!(client.schedules().count().await, 0);
}

#[tokio::test]
async fn missed_and_overlapping_ticks_follow_their_policies() {
    let Site { client, cluster: _cluster } = Site::single().await;
    let set =
        |name: &str| client.schedule(name).set(EVERY_SECOND, client.submit(name, 1)).grace(SECOND);
    let all = set("all").missed(Missed::All(1000)).await.unwrap().next_at.unwrap();
    let some = set("some").missed(Missed::All(1)).await.unwrap().next_at.unwrap();
    let latest = set("latest").await.unwrap().next_at.unwrap();
    set("alone").skip_overlap().await.unwrap();
    // Its one tick of the day passes while no keeper runs.
    let soon = (latest + SECOND * 2).duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs();
    let once = format!("{} {} {} * * *", soon % 60, soon / 60 % 60, soon / 3600 % 24);
    for (name, missed) in [("skip", Missed::Skip), ("once", Missed::Latest)] {
        let set = client.schedule(name).set(&once, client.submit(name, 1));
        set.grace(SECOND).missed(missed).await.unwrap();
    }
    let due = until(&client.schedule("skip"), |status| status.overdue).await.next_at.unwrap();

    let _keeper = client.keeper();
    for name in ["all", "some", "latest", "once"] {
        until(&client.schedule(name), has_fired(due)).await;
    }
    assert_unbroken(&ticks(&client, "all").await, all);
    assert_eq!(ticks(&client, "once").await, [due]);
    for (name, first) in [("some", some), ("latest", latest)] {
        let skipped = client.schedule(name).status().await.unwrap().skipped_at.unwrap();
        assert!(ticks(&client, name).await[0] > first + SECOND && skipped > first, "{name}");
    }
    until(&client.schedule("skip"), |status| status.skipped_at == Some(due)).await;
    assert!(ticks(&client, "skip").await.is_empty());

    let alone = client.schedule("alone");
    let is_held = |status: &ScheduleStatus| {
        status.last.as_ref().is_some_and(|last| status.skipped_at > Some(last.at))
    };
    let held = until(&alone, is_held).await.last.unwrap();
    assert_eq!(ticks(&client, "alone").await, [held.at]);
    client.task(&held.task).unwrap().cancel().await.unwrap();
    until(&alone, has_fired(held.at + SECOND)).await;
}

#[tokio::test]
async fn a_crash_between_the_task_and_the_cursor_doubles_nothing_even_across_an_edit() {
    let site = Site::single().await;
    let (client, schedule) = (&site.client, site.client.schedule("a"));
    let set = |subject| schedule.set(EVERY_SECOND, client.submit(subject, 1));
    let first = set("job.old").await.unwrap().next_at.unwrap();

    // This keeper hears each answer late, so it dies before it knows that the task is stored.
    let (doomed, proxy) = site.connect_through_proxy().await;
    let keeper = doomed.keeper();
    until(&schedule, has_fired(first)).await;
    proxy.delay(SECOND / 2);
    eventually("a keeper to be caught between its writes", || async {
        let noted = record(&site, "a").await["firing"]["ticks"][0].as_u64();
        let noted = noted.map(|micros| SystemTime::UNIX_EPOCH + Duration::from_micros(micros));
        let Some(noted) = noted else { return false };
        if !ticks(client, "job.old").await.contains(&noted) {
            return false;
        }
        proxy.stall();
        let is_caught = !record(&site, "a").await["firing"].is_nil();
        if !is_caught {
            proxy.heal();
            proxy.delay(SECOND / 2);
        }
        is_caught
    })
    .await;
    drop(keeper);
    proxy.cut();
    let orphan = *ticks(client, "job.old").await.last().unwrap();
    assert!(set("job.new").await.unwrap().last.unwrap().at < orphan);

    lasting(&site).await.delete("keeper").await.unwrap();
    let _keeper = client.keeper();
    until(&schedule, |status| status.last.as_ref().unwrap().task.subject() == "job.new").await;
    assert_unbroken(&ticks(client, "job.*").await, first);
}

#[tokio::test]
async fn a_keeper_with_no_rights_fires_only_what_one_with_the_right_has_signed() {
    let team = Team::new().await;
    let (planner, keeper) = (team.agent("planner").await, team.agent("keeper").await);
    let (site, admin) = (&team.site, team.admin());
    admin.policy("job").submit(["planner"]).set().await.unwrap();
    team.caught_up(&keeper).await;
    let set = |client: &Client, name: &str| {
        client.schedule(name).set(EVERY_SECOND, client.submit("job", 1))
    };
    refused(set(&keeper, "own").await, ErrorKind::Forbidden, "may not submit to job");
    let first = set(&planner, "good").await.unwrap().next_at.unwrap();
    refused(keeper.schedule("good").remove().await, ErrorKind::Forbidden, "may not submit");
    let elsewhere = keeper.schedule("good").set("@daily", keeper.submit("other", 1));
    refused(elsewhere.await, ErrorKind::Forbidden, "may not submit");

    set(&planner, "altered").await.unwrap();
    let (good, altered) = (record(site, "good").await, record(site, "altered").await);
    let unsigned = with(&good["template"]["mandate"], "proof", Value::Nil);
    let change = |record: &Value, part, value: Value| {
        with(record, "template", with(&record["template"], part, value))
    };
    let forgeries = [
        ("copied", good.clone(), "another record"),
        ("unsigned", change(&good, "mandate", unsigned), "unsigned"),
        ("altered", change(&altered, "payload", json("2")), "payload"),
    ];
    for (name, record, _) in &forgeries {
        put(site, name, record).await;
    }
    let (_keeping, (_worker, starts)) = (keeper.keeper(), echo(admin, "job").await);
    for (name, _, words) in forgeries {
        eventually("a refusal", || async { !record(site, name).await["error"].is_nil() }).await;
        let status = admin.schedule(name).status().await.unwrap();
        assert!(status.last.is_none() && status.error.unwrap().message.contains(words), "{name}");
    }
    let last = until(&admin.schedule("good"), has_fired(first)).await.last.unwrap();
    let task = ended(&admin.task(&last.task).unwrap()).await;
    assert_eq!(task.sender.unwrap().agent.as_deref(), Some("planner"));
    assert!(starts.all().iter().all(|attempt| attempt.tick().unwrap().schedule == "good"));
    let retraction = keeper.task(&last.task).unwrap();
    refused(retraction.retract("no").await, ErrorKind::Forbidden, "may not retract");

    admin.policy("job").submit(admin.trust().agent).set().await.unwrap();
    eventually("a refusal", || async { !record(site, "good").await["error"].is_nil() }).await;
    let stopped = admin.schedule("good").status().await.unwrap();
    assert!(stopped.error.unwrap().message.contains("planner may not submit"));
}

#[tokio::test]
async fn a_restored_schedule_goes_on() {
    let (old, new) = (Site::single().await, Cluster::single().await);
    let set = old.client.schedule("a").set(EVERY_SECOND, old.client.submit("job", 1));
    let (first, _keeper) = (set.await.unwrap().next_at.unwrap(), old.client.keeper());
    until(&old.client.schedule("a"), has_fired(first)).await;
    let folder = tempfile::TempDir::new().unwrap();
    let file = folder.path().join("backup");
    old.client.backup(&file, BackupOptions::new()).await.unwrap();
    let (file, builder) = (BackupFile::open(&file).await.unwrap(), Client::builder());
    let client = builder.servers(new.url(0)).restore(&file, RestoreOptions::new()).await.unwrap();
    let (schedule, _keeper) = (client.schedule("a"), client.keeper());
    let next = schedule.status().await.unwrap().next_at.unwrap();
    until(&schedule, has_fired(next + SECOND)).await;
    assert_unbroken(&ticks(&client, "job").await, first);
}

#[tokio::test]
#[ignore = "a measurement"]
async fn ten_thousand_schedules_fire_together() {
    const COUNT: usize = 10_000;
    let Site { client, cluster: _cluster } = Site::single().await;
    let set = |n| client.schedule(format!("s{n}")).set("* * * * *", client.submit("job", n));
    let (_keeper, began) = (client.keeper(), Instant::now());
    let all = futures::stream::iter(0..COUNT).map(|n| set(n).into_future()).buffered(64);
    let all: Vec<_> = all.try_collect().await.unwrap();
    let tick = all.iter().filter_map(|status| status.next_at).max().unwrap();
    println!("set in {:?}", began.elapsed());
    eventually_within(HOUR / 20, "the last", || async {
        has_fired(tick)(&client.schedule("s9999").status().await.unwrap())
    })
    .await;
    println!("fired in {:?}", tick.elapsed().unwrap());
    let began = Instant::now();
    let all: Vec<_> = client.schedules().try_collect().await.unwrap();
    println!("listed in {:?}", began.elapsed());
    assert_eq!(all.into_iter().filter(has_fired(tick)).count(), COUNT);
    assert_eq!(ticks(&client, "job").await.iter().filter(|at| **at == tick).count(), COUNT);
}
