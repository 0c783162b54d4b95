//! Named leases, their values, and elections.

use std::sync::Mutex;

use fencepost_client::lease::{Lease, LeaseBuilder, Loss};
use fencepost_client::{Client, ErrorKind, NamespaceOptions};
use fencepost_testkit::{DEADLINE, eventually};
use futures::future::{join_all, try_join_all};
use futures::{StreamExt, TryStreamExt};
use tokio::time::timeout;

use crate::agent::{self, Role};
use crate::support::{HOUR, Site, WORK, ms, refused};

const LASTING: &str = "KV_fp_default_lasting";

async fn loss(lease: &Lease) -> Loss {
    timeout(DEADLINE, lease.lost()).await.expect("the loss signal")
}

async fn queued(name: &LeaseBuilder, count: usize) {
    eventually("waiters to queue", || async { name.status().await.unwrap().waiting == count })
        .await;
}

async fn l1(site: Site) {
    let clients = try_join_all(site.cluster.urls().into_iter().map(Client::connect)).await.unwrap();
    let contenders: Vec<_> =
        clients.iter().cycle().take(50).map(|client| client.lease("prize").ttl(HOUR)).collect();
    let first = contenders[0].try_acquire().await.unwrap();
    let mut highest = first.fence();
    first.release().await.unwrap();
    for round in 0..200 {
        let tries = join_all(contenders.iter().map(LeaseBuilder::try_acquire)).await;
        let (mut won, lost): (Vec<_>, Vec<_>) = tries.into_iter().partition(Result::is_ok);
        assert_eq!(won.len(), 1, "round {round}");
        let winner = won.remove(0).unwrap();
        assert!(winner.fence() > highest);
        highest = winner.fence();
        lost.into_iter()
            .for_each(|lost| refused(lost, ErrorKind::Held, &format!("under fence {highest}")));
        winner.release().await.unwrap();
    }
}

#[tokio::test]
async fn l1_one_of_fifty_contenders_wins_each_round() {
    l1(Site::single().await).await;
}

#[tokio::test]
async fn a_detached_lease_is_resumed_and_only_its_latest_keeper_releases_by_dropping() {
    let site = Site::single().await;
    let other = site.connect().await;
    let lease = site.client.lease("row").ttl(HOUR);
    let fence = lease.try_acquire().await.unwrap().detach();
    let earlier = other.lease("row").under(fence).resume().await.unwrap();
    let latest = lease.under(fence).resume().await.unwrap();
    drop(earlier);
    other.flush().await;
    latest.put("key", 1).await.unwrap();
    assert!(latest.remaining() > HOUR / 2);
    drop(latest);
    site.client.flush().await;
    refused(lease.under(fence).resume().await, ErrorKind::Stale, "nobody");
}

#[tokio::test]
async fn l1_on_three_nodes() {
    l1(Site::three().await).await;
}

#[tokio::test]
async fn l2_a_holder_that_is_cut_off_learns_of_it_and_its_late_writes_are_refused() {
    let site = Site::three().await;
    let (client, link) = site.connect_through_proxy().await;
    let a = client.lease("row").ttl(ms(3000)).try_acquire().await.unwrap();
    a.put("owner", "a").await.unwrap();
    link.stall();
    // It leaves while A still believes in its lease, so only the broker can refuse it.
    let name = site.client.lease("row");
    let (late, told, b) = tokio::join!(a.put("owner", "a, late"), loss(&a), async {
        let b = name.acquire(DEADLINE).await.unwrap();
        assert!(a.is_lost(), "A must know before B may act");
        b
    });
    assert_eq!(told, Loss::Expired);
    refused(late, ErrorKind::Stale, "ran out");
    assert_eq!(b.get::<String>("owner").await.unwrap().unwrap(), "a");
    b.put("owner", "b").await.unwrap();
    let fence = b.fence();
    b.release().await.unwrap();

    link.heal();
    let old = client.lease("row").under(a.fence());
    refused(old.renew().await, ErrorKind::Stale, "held by nobody");
    refused(old.put("owner", "a, again").await, ErrorKind::Stale, "stale");
    refused(old.get::<String>("owner").await, ErrorKind::Stale, "stale");
    refused(a.put("owner", "a, again").await, ErrorKind::Stale, "stale");
    refused(a.release().await, ErrorKind::Stale, "ran out");
    assert_eq!(name.value::<String>("owner").await.unwrap().unwrap(), "b");
    let status = name.status().await.unwrap();
    assert_eq!((status.fence, status.holders), (fence, vec![]));
}

#[tokio::test]
async fn l3_a_killed_holders_lease_is_free_one_ttl_after_its_last_renewal() {
    let site = Site::single().await;
    let (ttl, name) = (ms(2000), site.client.lease("role"));
    let mut holder = agent::spawn(&site, Role::Holder(ttl)).await;
    let held = || async { name.status().await.unwrap().holders.pop() };
    let first = held().await.unwrap();
    eventually("a renewal", || async { held().await.unwrap().expires_at > first.expires_at }).await;
    holder.kill().await;
    let last = held().await.unwrap();

    let heir = name.acquire(DEADLINE).await.unwrap();
    let late = held().await.unwrap().since.duration_since(last.expires_at).expect("taken too soon");
    assert!(late < ttl && heir.fence() > last.fence, "{late:?}");
}

#[tokio::test]
async fn l4_fences_keep_rising_in_a_recreated_namespace() {
    let site = Site::unpartitioned().await;
    let mut old = site.client.lease("role").try_acquire().await.unwrap();
    for _ in 0..20 {
        old.release().await.unwrap();
        old = site.client.lease("role").ttl(HOUR).try_acquire().await.unwrap();
    }
    for stream in [WORK, LASTING, "OBJ_fp_default_blobs"] {
        site.jetstream().await.delete_stream(stream).await.unwrap();
    }
    let client =
        Client::builder().servers(site.urls()).init(NamespaceOptions::new()).await.unwrap();
    let new = client.lease("role").try_acquire().await.unwrap();
    assert!(new.fence() > old.fence());
    refused(old.put("key", 1).await, ErrorKind::Stale, "stale");
}

#[tokio::test]
async fn waiters_get_the_lease_in_order_past_those_that_gave_up_or_died() {
    let site = Site::three().await;
    let name = site.client.lease("row").ttl(HOUR);
    let first = name.clone().holder("first").try_acquire().await.unwrap();
    refused(name.acquire(ms(100)).await, ErrorKind::Held, "held by \"first\"");

    let (client, link) = site.connect_through_proxy().await;
    let dead = tokio::spawn(async move { client.lease("row").ttl(HOUR).acquire(HOUR).await });
    queued(&name, 1).await;
    link.cut();
    let abandoned = tokio::spawn({
        let name = name.clone();
        async move { name.acquire(HOUR).await }
    });
    queued(&name, 2).await;
    abandoned.abort();
    queued(&name, 1).await;

    let order = Mutex::new(Vec::new());
    let waiters = join_all((1..=8).map(async |place| {
        eventually("its turn to queue", || async { name.status().await.unwrap().waiting >= place })
            .await;
        let lease = name.acquire(DEADLINE).await.unwrap();
        order.lock().unwrap().push(place);
        lease.release().await.unwrap();
    }));
    tokio::join!(waiters, async {
        queued(&name, 9).await;
        first.release().await.unwrap();
    });
    assert_eq!(*order.lock().unwrap(), [1, 2, 3, 4, 5, 6, 7, 8]);
    dead.abort();
}

#[tokio::test]
async fn a_counter_under_a_contended_lease_loses_no_update_across_a_leader_change() {
    let site = Site::three().await;
    let adders = join_all((0..12).map(async |_| {
        let name = site.connect().await.lease("counter").ttl(ms(60_000));
        for _ in 0..10 {
            // A hand-over that falls into the election is not picked up in time, and is lost.
            loop {
                let lease = name.acquire(DEADLINE).await.unwrap();
                let Ok(adds) = lease.get::<Vec<u64>>("adds").await else { continue };
                let adds = [adds.unwrap_or_default(), vec![lease.fence()]].concat();
                if lease.put("adds", adds).await.is_ok() {
                    break;
                }
            }
        }
    }));
    tokio::join!(adders, site.cluster.step_down(LASTING));
    let adds: Vec<u64> = site.client.lease("counter").value("adds").await.unwrap().unwrap();
    assert!(adds.len() >= 120 && adds.is_sorted(), "{}", adds.len());
}

#[tokio::test]
async fn an_uncontended_acquire_and_release_makes_three_requests() {
    let site = Site::three().await;
    let spy = async_nats::connect(site.cluster.url(0)).await.unwrap();
    let client = Client::connect(site.cluster.url(0)).await.unwrap();
    let mut requests = spy.subscribe("*.*.>").await.unwrap();
    spy.request("$JS.API.INFO", "".into()).await.ok();
    client.lease("counted").try_acquire().await.unwrap().release().await.unwrap();
    client.lease("end").status().await.unwrap();

    let mut count = 0;
    while let Some(request) = requests.next().await {
        let text = format!("{} {}", request.subject, String::from_utf8_lossy(&request.payload));
        if text.contains("lease.end") {
            break;
        }
        count += usize::from(request.reply.is_some() && text.contains("lease.counted"));
    }
    assert_eq!(count, 3);
}

#[tokio::test]
async fn a_lease_ends_at_its_longest_hold_or_when_broken_or_dropped() {
    let site = Site::single().await;
    let name = site.client.lease("row");
    let stuck = name.clone().ttl(ms(1500)).longest_hold(ms(2500)).try_acquire().await.unwrap();
    assert_eq!(loss(&stuck).await, Loss::LongestHold);

    let name = name.ttl(HOUR).holder("b");
    let broken = name.acquire(DEADLINE).await.unwrap();
    assert_eq!(name.break_lease().await.unwrap().unwrap().fence, broken.fence());
    assert_eq!(loss(&broken).await, Loss::Broken);
    assert_eq!(name.break_lease().await.unwrap(), None);

    let dropped = name.try_acquire().await.unwrap();
    drop((stuck, broken));
    dropped.put("still", "mine").await.unwrap();
    drop(dropped);
    name.acquire(DEADLINE).await.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn a_lease_is_renewed_while_its_holders_only_thread_is_blocked() {
    let site = Site::single().await;
    let lease = site.client.lease("row").ttl(ms(1500)).try_acquire().await.unwrap();
    std::thread::sleep(ms(4500));
    lease.put("key", 1).await.unwrap();
}

#[tokio::test]
async fn any_name_works_and_collides_with_no_other() {
    let site = Site::single().await;
    let longest = "é".repeat(256);
    let mut names = ["a.b", "a b", "a/b", "a=2Eb", "A.b", "*", ">", ".", "日本\r\n\0", &longest];
    let leases = try_join_all(names.map(async |name| site.client.lease(name).try_acquire().await))
        .await
        .unwrap();
    for lease in &leases {
        lease.put(lease.name(), lease.name()).await.unwrap();
    }
    for lease in &leases {
        assert_eq!(lease.get::<String>(lease.name()).await.unwrap().unwrap(), lease.name());
        lease.delete(lease.name()).await.unwrap();
        assert_eq!(lease.get::<String>(lease.name()).await.unwrap(), None);
    }
    let mut listed: Vec<_> = site.client.leases().try_collect().await.unwrap();
    listed.sort_by(|a, b| a.name.cmp(&b.name));
    names.sort();
    assert!(listed.iter().map(|status| &status.name).eq(&names));
    assert!(listed.iter().all(|status| status.holders.len() == 1));

    refused(
        site.client.lease(longest + "x").try_acquire().await,
        ErrorKind::InvalidInput,
        "513 bytes",
    );
    refused(site.client.lease("a").ttl(ms(1)).try_acquire().await, ErrorKind::InvalidInput, "ttl");
    refused(leases[0].put("big", "x".repeat(1 << 19)).await, ErrorKind::TooLarge, "value");
}

#[tokio::test]
async fn another_process_can_act_under_the_fence() {
    let site = Site::three().await;
    let lease = site.client.lease("row").ttl(HOUR).try_acquire().await.unwrap();
    let child = site.connect().await.lease("row").under(lease.fence());
    let writes = async |n| tokio::try_join!(child.put("child", n), lease.put("parent", n)).unwrap();
    for n in 0..20 {
        writes(n).await;
    }
    assert_eq!(lease.get("child").await.unwrap(), Some(19));
    assert_eq!(child.get("parent").await.unwrap(), Some(19));
    child.release().await.unwrap();
    assert_eq!(loss(&lease).await, Loss::Broken);
}

#[tokio::test]
async fn a_damaged_lease_is_an_error_until_it_is_broken() {
    let site = Site::single().await;
    let name = site.client.lease("row").ttl(HOUR);
    let old = name.try_acquire().await.unwrap();
    let bucket = site.jetstream().await.get_key_value("fp_default_lasting").await.unwrap();
    bucket.put("lease.row", "junk".into()).await.unwrap();
    assert_eq!(loss(&old).await, Loss::Broken);
    refused(name.try_acquire().await, ErrorKind::Corrupt, "break the lease");
    name.break_lease().await.unwrap();
    assert!(name.try_acquire().await.unwrap().fence() > old.fence());
}

#[tokio::test]
async fn followers_see_each_leader_and_the_gap_when_one_dies() {
    let site = Site::three().await;
    let mut leaders = site.client.election("chief").follow();
    let mut next = async || {
        let leader = timeout(DEADLINE, leaders.try_next()).await.unwrap().unwrap().unwrap();
        leader.map(|leader| leader.holder)
    };
    assert_eq!(next().await, None);
    let first = site.client.election("chief").candidate("a").campaign(DEADLINE).await.unwrap();
    assert_eq!(next().await.unwrap(), "a");

    let (client, link) = site.connect_through_proxy().await;
    let rival = client.election("chief").candidate("b").ttl(ms(2000));
    let (second, ()) = tokio::join!(rival.campaign(DEADLINE), async {
        queued(&site.client.lease("chief"), 1).await;
        first.release().await.unwrap();
    });
    assert_eq!(next().await.unwrap(), "b");
    link.cut();
    assert_eq!((loss(&second.unwrap()).await, next().await), (Loss::Expired, None));
}
