//! The faults of brokers.

use std::fs;

use futures::future::join_all;

use super::schedule::{BrokerFault, Round};
use crate::brokers::{BUCKETS, WORK};
use crate::http;
use crate::run::Run;
use crate::stage::{BROKERS, Machine, Node, Stage};
use crate::wait::until;

use BrokerFault::*;

impl<S: Stage> Run<'_, S> {
    /// Moves the buckets' leaders to where the round's fault needs them.
    pub(super) async fn pick_victim(&self, round: &Round) -> usize {
        let victim = match round.broker {
            None | Some(KillAll | RestartInTurn) => return round.victim,
            Some(KillFollower | PauseFollower | FillFollowersDisk) => {
                return others(self.brokers.leader(WORK, &BROKERS).await)[round.victim % 2];
            }
            Some(IsolateLeader) => {
                let clients = join_all(BROKERS.map(|index| self.brokers.clients(index))).await;
                BROKERS.into_iter().max_by_key(|&index| clients[index]).expect("there are three")
            }
            Some(KillLeader | PauseLeader | SplitPair | FillLeadersDisk) => round.victim,
        };
        self.brokers.crown(victim).await;
        victim
    }

    pub(super) async fn harm_brokers(&mut self, fault: BrokerFault, victim: usize) {
        let (node, [near, far]) = (Node::Broker(victim), others(victim));
        match fault {
            KillLeader | KillFollower => self.stage.kill(&[node]).await,
            PauseLeader | PauseFollower => {
                self.stage.pause(node).await;
                let page = http::get(self.addresses.monitors[victim], "/varz").await;
                assert!(page.is_none(), "{node} answers while it is paused");
            }
            IsolateLeader => {
                self.stage.cut(Machine::Broker(victim), &[near, far]).await;
                let has_clients = async || self.brokers.clients(victim).await > 0;
                until("the isolated leader to have clients", has_clients).await;
                let reached =
                    join_all([near, far].map(|to| self.brokers.reaches(victim, to))).await;
                assert_eq!(reached, [false; 2], "{node} is not isolated");
            }
            SplitPair => {
                self.stage.cut(Machine::Broker(victim), &[far]).await;
                assert!(!self.brokers.reaches(victim, far).await, "{node} still reaches n{far}");
                for end in [victim, far] {
                    until("the bridge to hold", async || self.brokers.reaches(near, end).await)
                        .await;
                }
                return;
            }
            KillAll => return self.stage.kill(&BROKERS.map(Node::Broker)).await,
            RestartInTurn => return self.restart_in_turn([victim, near, far]).await,
            FillLeadersDisk | FillFollowersDisk => return self.fill_disk(victim).await,
        }
        for bucket in BUCKETS {
            self.brokers.leader(bucket, &[near, far]).await;
        }
    }

    pub(super) async fn mend_brokers(&mut self, fault: BrokerFault, victim: usize) {
        let node = Node::Broker(victim);
        match fault {
            KillLeader | KillFollower => self.stage.start(&[node]).await,
            KillAll => self.stage.start(&BROKERS.map(Node::Broker)).await,
            PauseLeader | PauseFollower => self.stage.resume(node).await,
            FillLeadersDisk | FillFollowersDisk => {
                // A broker that has failed to write does not try again until it is restarted.
                self.stage.free_disk(victim).await;
                self.stage.stop(node).await;
                self.stage.start(&[node]).await;
            }
            IsolateLeader | SplitPair | RestartInTurn => {}
        }
    }

    async fn restart_in_turn(&mut self, order: [usize; 3]) {
        for node in order.map(Node::Broker) {
            self.stage.stop(node).await;
            self.stage.start(&[node]).await;
            self.brokers.settle().await;
        }
    }

    /// A broker also frees room as it goes, so the disk is topped up until a write has failed.
    async fn fill_disk(&mut self, victim: usize) {
        let log = self.kit.log(Node::Broker(victim));
        let refusals = || {
            let text = fs::read(&log).unwrap();
            String::from_utf8_lossy(&text).matches("no space left on device").count()
        };
        let before = refusals();
        let is_refused = async || {
            self.stage.fill_disk(victim).await;
            refusals() > before
        };
        until("the broker to find its disk full", is_refused).await;
    }
}

fn others(broker: usize) -> [usize; 2] {
    [1, 2].map(|step| (broker + step) % BROKERS.len())
}
