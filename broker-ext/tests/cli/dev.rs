//! `dev`

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Running, Site, any_alive, parse};

/// Starts `dev` on a free port and aims the site at it. Also returns the broker's process id.
async fn start(site: &mut Site) -> (Running, u32) {
    let mut dev = Running::start(site.command(&["dev", "--port", "0", "--json"]));
    let ready = parse(&dev.process.line().await);
    site.url = ready["url"].as_str().unwrap().to_owned();
    (dev, ready["broker_pid"].as_u64().unwrap().try_into().unwrap())
}

#[tokio::test]
async fn the_data_outlives_it_and_the_broker_does_not() {
    let mut site = Site::offline();
    for (round, signal) in [Signal::INT, Signal::TERM, Signal::HUP].into_iter().enumerate() {
        let (mut dev, broker) = start(&mut site).await;
        assert_eq!(site.list(&[]).await.len(), round);
        site.submit(&[&round.to_string()]).await;
        dev.process.signal(signal);
        dev.exits(0).await;
        assert!(!any_alive(&[broker]));
    }
    assert!(site.path(".fencepost").is_dir());
}

#[tokio::test]
async fn it_says_what_to_try_and_keeps_its_port_and_data_to_itself() {
    let site = Site::offline();
    let port = site.url.rsplit(':').next().unwrap();
    let args = ["dev", "--port", port, "--data", "store", "--namespace", "ours"];
    // If this fails, the sidecar's default port is taken already, which is as good.
    let _taken = std::net::TcpListener::bind("127.0.0.1:7411");
    let mut dev = Running::start(site.command(&args));
    assert_eq!(dev.process.line().await, site.url);
    dev.says("export FENCEPOST_URL=http://127.0.0.1:").await;
    dev.says("export FENCEPOST_NAMESPACE=ours").await;
    site.submit(&["1", "--namespace", "ours"]).await;
    site.run(&["dev", "--port", port]).await.refused(1, &["already in use"]);
    site.run(&["dev", "--port", "0", "--data", "store"]).await.refused(1, &["another broker"]);
    assert!(dev.process.terminate().await.success());
}

#[tokio::test]
async fn the_brokers_death_is_an_error() {
    let mut site = Site::offline();
    let (mut dev, broker) = start(&mut site).await;
    kill_process(Pid::from_raw(broker.try_into().unwrap()).unwrap(), Signal::KILL).unwrap();
    dev.exits(1).await;
    dev.says("nats-server exited (signal: 9").await;
}
