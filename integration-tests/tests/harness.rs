//! The harness does what other tests rely on it to do.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::{Duration, Instant};

use async_nats::jetstream::{self, Context, stream};
use fencepost_testkit::{Cluster, DEADLINE, Process, Proxy, eventually, eventually_within};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

/// How long to watch for something that must not happen.
const QUIET: Duration = Duration::from_millis(200);

async fn connect(url: &str) -> Context {
    let mut context = jetstream::new(async_nats::connect(url).await.unwrap());
    context.set_timeout(Duration::from_secs(2));
    context
}

async fn create_stream(cluster: &Cluster) {
    let config =
        stream::Config { name: "S".into(), num_replicas: cluster.size(), ..Default::default() };
    let context = jetstream::new(async_nats::connect(cluster.url(0)).await.unwrap());
    context.create_stream(config).await.unwrap();
}

async fn publish(context: &Context) -> Option<u64> {
    let ack = context.publish("S", "x".into()).await.ok()?.await.ok()?;
    Some(ack.sequence)
}

#[tokio::test]
async fn a_node_keeps_its_port_and_data_through_every_fault() {
    let mut cluster = Cluster::single_with("max_payload: 4096").await;
    create_stream(&cluster).await;
    assert_eq!(cluster.stream_leader("S").await, 0);
    assert_eq!(publish(&connect(cluster.url(0)).await).await, Some(1));

    cluster.restart(0).await;
    cluster.kill(0).await;
    assert!(async_nats::connect(cluster.url(0)).await.is_err());
    cluster.restart(0).await;
    cluster.settle().await;
    let context = connect(cluster.url(0)).await;
    assert_eq!(context.client().server_info().max_payload, 4096);

    cluster.freeze(0).await;
    let mut pending = std::pin::pin!(publish(&context));
    assert!(timeout(QUIET, &mut pending).await.is_err());
    cluster.thaw(0).await;
    assert_eq!(pending.await, Some(2));
}

#[tokio::test]
async fn three_nodes_replicate_at_once_and_outlive_their_leader() {
    let mut cluster = Cluster::three().await;
    create_stream(&cluster).await;
    let first = cluster.stream_leader("S").await;
    let second = cluster.step_down("S").await;
    assert_ne!(first, second);

    let context = connect(cluster.url(first)).await;
    assert!(context.client().server_info().connect_urls.is_empty());
    cluster.kill(second).await;
    assert_ne!(cluster.stream_leader("S").await, second);
    eventually("a write on two nodes", || publish(&context)).await;

    cluster.restart(second).await;
    cluster.settle().await;
    assert!(publish(&connect(cluster.url(second)).await).await.is_some());
}

#[tokio::test]
async fn an_isolated_leader_keeps_its_clients_and_loses_its_peers() {
    let mut cluster = Cluster::three().await;
    create_stream(&cluster).await;
    let old = cluster.stream_leader("S").await;
    let cut_off = connect(cluster.url(old)).await;

    cluster.isolate(old).await;
    let new = cluster.stream_leader("S").await;
    assert_ne!(new, old);
    let majority = connect(cluster.url(new)).await;
    eventually("a write on the majority", || publish(&majority)).await;
    assert_eq!(publish(&cut_off).await, None);
    let connects = &cut_off.client().statistics().connects;
    assert_eq!(connects.load(std::sync::atomic::Ordering::SeqCst), 1);

    cluster.heal(old);
    cluster.settle().await;
    eventually("a write through the healed node", || publish(&cut_off)).await;
}

/// A proxy, with the client's and the server's end of one connection through it.
async fn link() -> (Proxy, TcpStream, TcpStream, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = Proxy::start(listener.local_addr().unwrap().to_string()).await;
    let client = TcpStream::connect(proxy.address()).await.unwrap();
    let (server, _) = timeout(DEADLINE, listener.accept()).await.unwrap().unwrap();
    (proxy, client, server, listener)
}

/// The next byte, or `None` if the connection closed.
async fn next(socket: &mut TcpStream) -> Option<u8> {
    timeout(DEADLINE, socket.read_u8()).await.unwrap().ok()
}

async fn is_silent(socket: &mut TcpStream) -> bool {
    timeout(QUIET, socket.read_u8()).await.is_err()
}

#[tokio::test]
async fn a_stall_delivers_late_even_after_the_sender_left() {
    let (proxy, mut client, mut server, _) = link().await;
    proxy.stall();
    client.write_u8(1).await.unwrap();
    server.write_u8(2).await.unwrap();
    assert!(is_silent(&mut client).await);
    drop(client);
    assert!(is_silent(&mut server).await);
    proxy.heal();
    assert_eq!(next(&mut server).await, Some(1));
    assert_eq!(next(&mut server).await, None);
}

#[tokio::test]
async fn replies_alone_can_be_held_or_lost() {
    let (proxy, mut client, mut server, _) = link().await;
    proxy.hold_replies();
    server.write_u8(1).await.unwrap();
    client.write_u8(2).await.unwrap();
    assert_eq!(next(&mut server).await, Some(2));
    assert!(is_silent(&mut client).await);
    proxy.heal();
    assert_eq!(next(&mut client).await, Some(1));

    proxy.drop_replies();
    server.write_u8(3).await.unwrap();
    eventually("the loss", || async { proxy.dropped_bytes() == 1 }).await;
    proxy.heal();
    server.write_u8(4).await.unwrap();
    assert_eq!(next(&mut client).await, Some(4));
}

#[tokio::test]
async fn a_cut_closes_and_refuses_until_healed() {
    let (proxy, mut client, mut server, listener) = link().await;
    proxy.cut();
    assert_eq!(next(&mut client).await, None);
    assert_eq!(next(&mut server).await, None);
    let mut refused = TcpStream::connect(proxy.address()).await.unwrap();
    assert_eq!(next(&mut refused).await, None);

    proxy.heal();
    proxy.delay(QUIET);
    let start = Instant::now();
    let mut client = TcpStream::connect(proxy.address()).await.unwrap();
    client.write_u8(1).await.unwrap();
    let (mut server, _) = timeout(DEADLINE, listener.accept()).await.unwrap().unwrap();
    assert_eq!(next(&mut server).await, Some(1));
    assert!(start.elapsed() >= QUIET);
}

#[tokio::test]
async fn a_process_is_read_frozen_and_ended() {
    let script = "trap 'echo bye; exit 3' TERM; echo one; echo two; while :; do sleep 0.05; done";
    let spawn = || Process::spawn(Command::new("sh").args(["-c", script]));
    let mut process = spawn();
    assert_eq!(process.line_containing("tw").await, "two");
    process.freeze().await;
    process.signal(rustix::process::Signal::TERM);
    assert!(timeout(QUIET, process.line()).await.is_err());
    process.thaw().await;
    assert_eq!(process.wait().await.code(), Some(3));
    assert_eq!(process.remaining_lines().await, ["bye"]);

    assert_eq!(spawn().kill().await.signal(), Some(9));
    let dropped = rustix::process::Pid::from_raw(spawn().pid() as i32).unwrap();
    assert!(rustix::process::test_kill_process(dropped).is_err());
}

#[tokio::test]
#[should_panic(expected = "in vain for: pigs to fly")]
async fn a_wait_that_runs_out_names_its_condition() {
    eventually_within(QUIET, "pigs to fly", || async { false }).await;
}
