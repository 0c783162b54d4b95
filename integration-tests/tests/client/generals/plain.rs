//! Send and acknowledge. The receiver acts once it has the order, and the sender once it has an
//! acknowledgement.
//!
//! Only the sender's link is lossy, so an order and an acknowledgement each run the risk once. A
//! sentinel ends each round, so no result depends on timing.

use std::collections::BTreeSet;

use async_nats::{Client, ConnectOptions, Message, Subscriber};
use fencepost_testkit::{Cluster, DEADLINE, LossyProxy};
use futures::StreamExt;
use tokio::time::timeout;

use super::{CASES, assert_share, percent, trials};

struct General {
    nats: Client,
    inbox: Subscriber,
    /// The trials in which it acts.
    acts: BTreeSet<usize>,
}

impl General {
    async fn new(url: &str, name: &str, trials: usize) -> Self {
        let options = ConnectOptions::new().subscription_capacity(trials + 1);
        let nats = options.connect(url).await.unwrap();
        let inbox = nats.subscribe(format!("{name}.*")).await.unwrap();
        let mut general = Self { nats, inbox, acts: BTreeSet::new() };
        // Its own sentinel shows that the server has the subscription.
        general.send(name, []).await;
        general.receive().await;
        general
    }

    async fn send(&self, to: &str, trials: impl IntoIterator<Item = usize>) {
        let names = trials.into_iter().map(|trial| trial.to_string());
        for name in names.chain([LossyProxy::SENTINEL.to_owned()]) {
            self.nats.publish(format!("{to}.{name}"), "at dawn".into()).await.unwrap();
        }
    }

    /// The trials whose messages have come in this round.
    async fn receive(&mut self) -> Vec<usize> {
        let trial = |message: Message| message.subject.split_once('.')?.1.parse().ok();
        let round =
            self.inbox.by_ref().map(trial).take_while(|it| std::future::ready(it.is_some()));
        let arrived: Vec<_> = timeout(DEADLINE, round.collect()).await.expect("the sentinel");
        self.acts.extend(arrived.iter().flatten());
        arrived.into_iter().flatten().collect()
    }
}

#[tokio::test]
async fn send_and_acknowledge_leaves_one_side_alone_as_often_as_theory_says() {
    let (cluster, trials) = (Cluster::single().await, trials(4000));
    for (seed, (loss, reported)) in (1..).zip(CASES) {
        let link = LossyProxy::start(cluster.url(0), seed).await;
        let (orders, acks) = (format!("orders{seed}"), format!("acks{seed}"));
        let mut sender = General::new(link.url(), &acks, trials).await;
        let mut receiver = General::new(cluster.url(0), &orders, trials).await;
        link.lose(loss);
        for round in 1..=*reported.last().unwrap() {
            sender.send(&orders, (0..trials).filter(|trial| !sender.acts.contains(trial))).await;
            let arrived = receiver.receive().await;
            receiver.send(&acks, arrived).await;
            sender.receive().await;

            assert!(sender.acts.is_subset(&receiver.acts));
            let alone = receiver.acts.len() - sender.acts.len();
            let rounds = f64::from(round);
            let theory = (1.0 - (1.0 - loss).powi(2)).powf(rounds) - loss.powf(rounds);
            let case = format!("plain, loss {loss}, {round} rounds");
            assert_share(&case, alone as u64, trials as u64, theory);
            if reported.contains(&round) {
                let (share, theory) = (percent(alone, trials), 100.0 * theory);
                println!("{case}: one acts alone in {share} of {trials} (theory {theory:.1}%)");
            }
        }
    }
}
