//! One run, from an empty cluster to the record of all that happened.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::time::{Duration, Instant, SystemTime};

use fencepost_client::{Client, NamespaceOptions};
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::brokers::{BUCKETS, Brokers};
use crate::history::{History, Life, Reader, Time, now};
use crate::http;
use crate::memory::{Sampler, Series};
use crate::nemesis::schedule::{self, Round};
use crate::nemesis::{Clocks, Recovery};
use crate::report::say;
use crate::settings::{Long, Settings};
use crate::stage::{Addresses, Kit, Machine, Node, Side, Stage};
use crate::store::{self, Store};
use crate::wait::{patiently, until};

pub struct Run<'a, S> {
    pub stage: &'a mut S,
    pub kit: &'a Kit,
    pub addresses: Addresses,
    pub brokers: Brokers,
    pub histories: Reader,
    pub clocks: Clocks,
    started: SystemTime,
    /// How often each fault has come.
    faults: BTreeMap<String, usize>,
}

/// All that the checkers and the report go by.
pub struct Record {
    pub history: History,
    pub store: Store,
    /// For each bucket, the size of each broker's copy once all was quiet.
    pub copies: Vec<(&'static str, Vec<[Option<u64>; 3]>)>,
    /// Empty in a short run.
    pub memory: Vec<Series>,
    pub faults: BTreeMap<String, usize>,
    pub under_faults: Duration,
    /// By the true wall clock.
    pub span: Range<SystemTime>,
}

impl<'a, S: Stage> Run<'a, S> {
    pub async fn start(stage: &'a mut S, kit: &'a Kit) -> Self {
        let (started, addresses) = (SystemTime::now(), stage.addresses());
        let brokers = Brokers::observe(&addresses).await;
        brokers.settle().await;
        let init = async || {
            let builder = Client::builder().servers(addresses.brokers.join(","));
            builder.init(NamespaceOptions::new().replicas(3)).await.ok()
        };
        until("the namespace to be created", init).await;

        let (histories, clocks) = (Reader::new(&kit.histories()), Clocks::behind(kit));
        let (before, faults) = (now(), BTreeMap::new());
        stage.start(&kit.clients()).await;
        let mut run = Self { stage, kit, addresses, brokers, histories, clocks, started, faults };
        run.await_progress(before).await;
        run.confirm_clocks(&kit.clients()).await;
        for life in &run.histories.read().lives {
            assert!((before..now()).contains(&life.born), "{} has another clock", life.agent);
        }
        run
    }

    pub async fn perform(mut self, settings: &Settings) -> Record {
        let (mut random, start) = (StdRng::seed_from_u64(settings.seed), Instant::now());
        let mut memory = Vec::new();
        if let Some(long) = settings.long {
            memory = self.endure(long, &mut random, start).await;
        } else {
            for round in schedule::short(&mut random, self.kit) {
                self.play(&round, start).await;
            }
        }
        let under_faults = start.elapsed();
        let store = self.drain().await;
        self.assert_all_run().await;
        self.stage.kill(&self.kit.clients()).await;
        let mut copies = Vec::new();
        for bucket in BUCKETS {
            let agree = async || self.brokers.copies(bucket).await.is_sorted_by(|a, b| a == b);
            patiently(agree).await;
            copies.push((bucket, self.brokers.copies(bucket).await));
        }
        let (history, span) = (self.histories.finish(), self.started..SystemTime::now());
        Record { history, store, copies, memory, faults: self.faults, under_faults, span }
    }

    async fn endure(&mut self, long: Long, random: &mut StdRng, start: Instant) -> Vec<Series> {
        let mut steady = Vec::new();
        for node in self.kit.clients() {
            if node.machine() == Machine::Clients(Side::Steady) {
                steady.push((node, self.stage.pid(node).await.expect("it runs")));
            }
        }
        let sampler = Sampler::start(steady, &self.kit.folder);
        let kit = self.kit;
        for round in std::iter::repeat_with(|| schedule::mixed(random, kit)).flatten() {
            let tasks = self.histories.read().accepted.len();
            if start.elapsed() >= long.span && tasks >= long.tasks {
                break;
            }
            assert!(start.elapsed() < long.span * 3, "only {tasks} tasks in thrice the time");
            self.play(&round, start).await;
        }
        sampler.finish()
    }

    async fn play(&mut self, round: &Round, start: Instant) {
        let (names, tasks) = (round.names(), self.histories.read().accepted.len());
        let (seconds, listed) = (start.elapsed().as_secs(), names.join(" + "));
        say(format!("faults: {seconds:>4} s, at {}, {tasks:>6} tasks: {listed}", now()));
        let Recovery { brokers, agents } = self.suffer(round).await;
        say(format!("{:16}brokers whole after {brokers:.1?}, all at work after {agents:.1?}", ""));
        for name in names {
            *self.faults.entry(name).or_default() += 1;
        }
    }

    /// Waits until each sidecar is ready, and each agent has both begun a task and seen one end.
    pub async fn await_progress(&mut self, since: Time) {
        let works = |life: &Life| life.last_awaited > since && life.last_began > since;
        for node in self.kit.clients() {
            let is_back = async || match node {
                Node::Sidecar(side) => {
                    http::is_ok(self.addresses.sidecars[side as usize], "/readyz").await
                }
                _ => self.histories.read().life_of(&node.to_string()).is_some_and(works),
            };
            if patiently(is_back).await.is_none() {
                self.assert_all_run().await;
                let life = self.histories.read().life_of(&node.to_string());
                panic!("{node} has not worked since {since}: {life:?}");
            }
        }
    }

    async fn assert_all_run(&mut self) {
        for node in self.kit.clients() {
            assert!(self.stage.pid(node).await.is_some(), "{node} has exited by itself");
        }
    }

    /// Ends the load, and reads the store once the agents have done what is left.
    async fn drain(&mut self) -> Store {
        say("faults: draining, and reading the store".to_owned());
        fs::write(self.kit.drain(), "").unwrap();
        for agent in self.kit.agents().iter().map(Node::to_string) {
            let is_drained =
                async || self.histories.read().life_of(&agent).is_some_and(|life| life.is_drained);
            until(&format!("{agent} to drain"), is_drained).await;
        }
        let client = Client::connect(self.addresses.brokers.join(",")).await.unwrap();
        store::read_leases(&client, &self.kit.histories()).await;
        store::read_tasks(&client).await
    }
}
