//! The subjects that each activity publishes to.

use std::collections::BTreeSet;

use crate::protocol::admin::roster::WORKER_PREFIX;
use crate::protocol::layout::{
    EVENT_PREFIX, KEEPER_KEY, LEASE_PREFIX, Namespace, PROBE_KEY, state_prefix, task_prefix,
};
use crate::protocol::run::spawn::Pointer;
use crate::protocol::schedule::SCHEDULE_PREFIX;
use crate::protocol::subject::{GROUP_TOKEN, Pattern, RUN_TOKEN};
use crate::protocol::task::priority::{consumers_of, has_levels, ticket_key};
use crate::protocol::trust::note::ASIDE_PREFIX;
use crate::protocol::trust::vote::VOTE_SUBJECT;

/// The kinds of record whose keys are `<kind>.<id>.<one more token>`.
const BESIDE: [&str; 9] = [
    "step",
    "spawn",
    "tally",
    "run",
    "charge",
    "seats",
    "rejected",
    Pointer::WAITER,
    Pointer::ASKED,
];
/// Those of them whose writer sends a notice.
const ANNOUNCED: [&str; 2] = ["tally", "seats"];
/// Stands for any consumer's name. A wildcard cannot stand for part of one.
const ANY: &str = "*";

pub struct Grants<'a> {
    namespace: &'a Namespace,
    domain: Option<&'a str>,
    work_buckets: Vec<String>,
    subjects: BTreeSet<String>,
}

impl<'a> Grants<'a> {
    pub fn new(namespace: &'a Namespace, partitions: u32, domain: Option<&'a str>) -> Self {
        let work_buckets = (0..partitions as usize).map(|n| namespace.work_bucket(n)).collect();
        Self { namespace, domain, work_buckets, subjects: BTreeSet::new() }
    }

    /// Without those that another covers.
    pub fn into_subjects(self) -> Vec<String> {
        let is_covered = |subject: &str| {
            let mut wider =
                subject.match_indices('.').map(|(at, _)| format!("{}.>", &subject[..at]));
            wider.any(|wider| wider != subject && self.subjects.contains(&wider))
        };
        self.subjects.iter().filter(|subject| !is_covered(subject)).cloned().collect()
    }

    pub fn read(&mut self) {
        self.on_streams(&["STREAM.INFO", "STREAM.MSG.GET"]);
        self.api("INFO");
        self.notice("status");
    }

    pub fn observe(&mut self) {
        self.on_streams(&["CONSUMER.LIST", "CONSUMER.NAMES"]);
        self.on_consumer(&["INFO"], ANY);
    }

    pub fn submit(&mut self, subjects: &[Pattern], related: &[Pattern]) {
        if !subjects.is_empty() {
            self.write_tasks(&format!("{VOTE_SUBJECT}.*"));
        }
        for pattern in subjects.iter().chain(related) {
            self.write_tasks(&pattern.ids());
            // A cancellation brings the task's delivery back.
            consumers_of(pattern).iter().for_each(|name| self.ack(name));
        }
    }

    pub fn work(&mut self, subjects: &[Pattern], related: &[Pattern]) {
        self.submit(subjects, related);
        self.run();
        for name in subjects.iter().flat_map(consumers_of) {
            self.on_consumer(&["CREATE", "INFO", "MSG.NEXT"], &name);
        }
        self.work_key(&format!("{WORKER_PREFIX}*"));
    }

    pub fn keep(&mut self) {
        self.run();
        self.write_tasks(">");
        self.write_tasks(&format!("{GROUP_TOKEN}.>"));
        self.lasting_key(KEEPER_KEY);
        self.lasting_key(&format!("{SCHEDULE_PREFIX}*"));
        self.notice("status.*");
        // It follows every write, through cursors with random names.
        self.on_consumer(&["CREATE", "MSG.NEXT", "DELETE"], ANY);
        self.ack(ANY);
    }

    pub fn operate(&mut self) {
        self.observe();
        self.work_key(">");
        self.lasting_key(">");
        self.write();
        self.notice(">");
        self.ack(ANY);
        self.on_streams(&["STREAM.CREATE", "STREAM.UPDATE", "STREAM.DELETE", "STREAM.PURGE"]);
        self.on_streams(&["STREAM.LEADER.STEPDOWN"]);
        for stream in self.streams() {
            for verb in ["CREATE", "INFO", "MSG.NEXT", "DELETE"] {
                self.api(&format!("CONSUMER.{verb}.{stream}.>"));
            }
        }
        // A restore first tries whether the replicas can be placed.
        for verb in ["CREATE", "DELETE"] {
            self.api(&format!("STREAM.{verb}.{}", self.namespace.trial_stream()));
        }
        self.api("STREAM.NAMES");
    }

    pub fn publish_events(&mut self, topics: &Pattern) {
        self.write();
        self.work_key(&format!("{EVENT_PREFIX}{}", topics.ids()));
    }

    pub fn join_group(&mut self, key: &str) {
        self.lasting_key(key);
        self.write_tasks(&format!("{GROUP_TOKEN}.>"));
        self.on_consumer(&["CREATE", "INFO", "MSG.NEXT"], ANY);
        self.ack(ANY);
    }

    pub fn share(&mut self) {
        self.write();
        for prefix in [LEASE_PREFIX, "value.", "semaphore.", "rate.", "shared_log."] {
            self.lasting_key(&format!("{prefix}>"));
        }
        self.lasting_key(PROBE_KEY);
        for keys in ["call.*", "answer.*", "append.>", "barrier.*"] {
            self.work_key(keys);
        }
        self.notice("work.call.*");
        self.notice("barrier.*");
    }

    /// Questions, joins and votes, their events, and the limits that tasks carry.
    fn run(&mut self) {
        self.write_tasks(&format!("{RUN_TOKEN}.>"));
        for topics in ["question.*", "escalation.*.*"] {
            self.work_key(&format!("{EVENT_PREFIX}fencepost.{topics}"));
        }
        self.work_key("busy.*");
        self.notice("work.busy.*");
    }

    /// What every writer needs.
    fn write(&mut self) {
        self.work_key(PROBE_KEY);
        self.work_key(&format!("{PROBE_KEY}.*"));
        self.work_key(&format!("{ASIDE_PREFIX}*"));
        let blobs = self.namespace.blob_bucket();
        self.subjects.extend(["C", "M"].map(|part| format!("$O.{blobs}.{part}.*")));
    }

    /// The records of the tasks whose ids match, and all that lies beside them.
    fn write_tasks(&mut self, ids: &str) {
        self.write();
        for prefix in [task_prefix(ids), state_prefix(ids), "checkpoint."] {
            self.work_key(&format!("{prefix}{ids}"));
        }
        if has_levels(ids) {
            self.work_key(&ticket_key(None, ids));
            self.notice(&format!("work.{}", ticket_key(None, ids)));
        }
        let beside = if ids.ends_with('>') { ids.to_owned() } else { format!("{ids}.*") };
        for kind in BESIDE {
            self.work_key(&format!("{kind}.{beside}"));
        }
        for kind in ANNOUNCED {
            self.notice(&format!("work.{kind}.{beside}"));
        }
        // Any task's result can be an input.
        self.work_key(&format!("{}.>", Pointer::USED));
        self.notice(&format!("state.*.*.{ids}"));
    }

    fn work_streams(&self) -> Vec<String> {
        self.work_buckets.iter().map(|bucket| format!("KV_{bucket}")).collect()
    }

    fn streams(&self) -> Vec<String> {
        let mut streams = self.work_streams();
        streams.push(format!("KV_{}", self.namespace.lasting_bucket()));
        streams.push(format!("OBJ_{}", self.namespace.blob_bucket()));
        streams
    }

    fn on_streams(&mut self, endpoints: &[&str]) {
        for stream in self.streams() {
            endpoints.iter().for_each(|endpoint| self.api(&format!("{endpoint}.{stream}")));
        }
    }

    fn on_consumer(&mut self, verbs: &[&str], name: &str) {
        for stream in self.work_streams() {
            verbs.iter().for_each(|verb| self.api(&format!("CONSUMER.{verb}.{stream}.{name}")));
        }
    }

    fn ack(&mut self, consumer: &str) {
        for stream in self.work_streams() {
            // The longer form has a domain and an account first.
            let forms = ["", "*.*."].map(|before| format!("$JS.ACK.{before}{stream}.{consumer}.>"));
            self.subjects.extend(forms);
        }
    }

    fn notice(&mut self, rest: &str) {
        self.subjects.insert(format!("fencepost.{}.{rest}", self.namespace.as_str()));
    }

    fn work_key(&mut self, key: &str) {
        self.work_buckets.clone().iter().for_each(|bucket| self.key(bucket, key));
    }

    fn lasting_key(&mut self, key: &str) {
        self.key(&self.namespace.lasting_bucket(), key);
    }

    fn key(&mut self, bucket: &str, key: &str) {
        let subject = format!("$KV.{bucket}.{key}");
        self.in_domain(&subject);
        self.subjects.insert(subject);
    }

    fn api(&mut self, endpoint: &str) {
        self.in_domain(endpoint);
        self.subjects.insert(format!("$JS.API.{endpoint}"));
    }

    /// A server outside the domain checks this form. One inside it checks the plain form.
    fn in_domain(&mut self, rest: &str) {
        self.subjects.extend(self.domain.map(|domain| format!("$JS.{domain}.API.{rest}")));
    }
}
