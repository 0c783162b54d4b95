//! Restoring over a namespace that is there, and one that requires signatures.

use std::sync::Arc;

use fencepost_client::admin::RestoreOptions;
use fencepost_client::trust::Identity;
use fencepost_client::{Client, ErrorKind, NamespaceOptions, State};
use fencepost_testkit::{Cluster, DEADLINE};
use tokio::sync::Notify;

use super::take;
use crate::support::{HOUR, Site, WORK, echo, ended, ms, refused, result};

#[tokio::test]
async fn after_a_restore_over_live_holders_every_revision_and_fence_is_above_theirs() {
    let site = Site::unpartitioned().await;
    let (client, builder) = (&site.client, Client::builder().servers(site.urls()));
    let lease = client.lease("report").ttl(HOUR);
    let first = lease.try_acquire().await.unwrap();
    let task = client.submit("job", 0).await.unwrap();
    let (file, _folder) = take(client).await;
    lease.break_lease().await.unwrap();
    let second = lease.try_acquire().await.unwrap();
    let claim = async |client: &Client| {
        client.worker("job").lease(HOUR).claim(DEADLINE).await.unwrap().unwrap().fence
    };
    let old_claim = claim(client).await;
    let last = site.stream(WORK).await.cached_info().state.last_sequence;
    refused(
        builder.clone().restore(&file, RestoreOptions::new()).await,
        ErrorKind::Conflict,
        "exists",
    );

    let begun = Arc::new(Notify::new());
    let tell = begun.clone();
    let options = RestoreOptions::new().replace().on_progress(move |_, _| tell.notify_one());
    tokio::select! {
        biased;
        () = begun.notified() => {}
        _ = builder.clone().restore(&file, options) => panic!("it was not cut short"),
    }
    refused(builder.clone().connect().await, ErrorKind::WrongState, "cut short");
    refused(
        builder.clone().init(NamespaceOptions::new()).await,
        ErrorKind::WrongState,
        "cut short",
    );
    let early = site.jetstream().await.publish("$KV.fp_default_work0.early", "x".into()).await;
    assert!(early.unwrap().await.is_err());

    let restored = builder.restore(&file, RestoreOptions::new().replace()).await.unwrap();
    assert!(site.stream(WORK).await.cached_info().state.first_sequence > last);
    refused(first.put("text", 1).await, ErrorKind::Stale, "");
    refused(second.put("text", 2).await, ErrorKind::Stale, "");
    refused(task.under(old_claim).complete(0).await, ErrorKind::Stale, "");
    let lease = restored.lease("report");
    refused(lease.try_acquire().await, ErrorKind::Held, "");
    lease.break_lease().await.unwrap();
    assert!(lease.try_acquire().await.unwrap().fence() > second.fence());
    assert!(claim(&restored).await > old_claim);
}

#[tokio::test]
async fn signed_work_from_before_a_change_of_policy_still_counts() {
    let (old, new) = tokio::join!(Cluster::single(), Cluster::single());
    let [admin, writer, checker] = [(); 3].map(|()| Identity::generate());
    let on = |cluster: &Cluster, identity: &Identity| {
        Client::builder().servers(cluster.url(0)).identity(identity.clone())
    };
    let options = NamespaceOptions::new().partitions(2).require_signatures();
    let client = on(&old, &admin).init(options).await.unwrap();
    client.agent("writer").register(writer.public_key(), None).await.unwrap();
    client.agent("checker").register(checker.public_key(), None).await.unwrap();
    client.policy("job").serve(["writer"]).set().await.unwrap();
    let (worker, _) = echo(&on(&old, &writer).connect().await.unwrap(), "job").await;
    for n in 0..4 {
        client.submit("job", n).result::<u32>().await.unwrap();
    }
    worker.shutdown().await;
    client.policy("job").serve(["checker"]).set().await.unwrap();
    let queued = client.submit("job", 4).await.unwrap();
    let (file, _folder) = take(&client).await;

    let restore = async |builder: fencepost_client::ClientBuilder| {
        builder.restore(&file, RestoreOptions::new()).await
    };
    refused(restore(on(&new, &admin).namespace("other")).await, ErrorKind::InvalidInput, "signed");
    refused(restore(on(&new, &writer)).await, ErrorKind::Forbidden, "administrator");
    let pinned = on(&new, &admin).administrator(writer.public_key().to_string());
    refused(restore(pinned).await, ErrorKind::Untrusted, "pinned");
    let client = restore(on(&new, &admin)).await.unwrap();

    let (_worker, starts) = echo(&on(&new, &checker).connect().await.unwrap(), "job").await;
    assert_eq!(result::<u32>(&ended(&client.task(queued.id()).unwrap()).await), 4);
    for n in 0..4 {
        let again = client.submit("job", n).await.unwrap();
        assert_eq!((again.is_duplicate(), again.state()), (true, State::Succeeded));
    }
    assert_eq!(starts.count(), 1);
    let outcast = on(&new, &writer).connect().await.unwrap();
    refused(outcast.worker("job").claim(ms(0)).await, ErrorKind::Forbidden, "");
}
