//! Backs the model up and restores it, by the plan that a real restore follows.

use fencepost_model::{Fault, MAX_PAYLOAD, Message};

use super::oracle::{self, Ledger, count, note};
use super::world::World;
use crate::protocol::admin::backup::format::{Cut, FIRST_WORK, Head, LASTING, Write};
use crate::protocol::admin::backup::plan::{Contents, Destination, Plan, Survey};
use crate::protocol::config::NamespaceOptions;
use crate::protocol::layout::Namespace;
use crate::protocol::time::Time;
use crate::store::nonce;

pub struct Backup {
    contents: Contents,
    writes: Vec<Write>,
    /// What the oracle knew of the store then.
    ledger: Ledger,
}

fn namespace() -> Namespace {
    Namespace::parse("default").expect("a plain name")
}

impl World {
    /// Each bucket's stream and what its keys follow, in a backup's order.
    fn buckets(&self) -> Vec<(String, String)> {
        let namespace = namespace();
        let keys = |bucket: String| (format!("KV_{bucket}"), format!("$KV.{bucket}."));
        let blobs = namespace.blob_bucket();
        let first =
            [keys(namespace.lasting_bucket()), (format!("OBJ_{blobs}"), format!("$O.{blobs}."))];
        let work = (0..self.plan.partitions as usize).map(|n| keys(namespace.work_bucket(n)));
        first.into_iter().chain(work).collect()
    }

    pub fn back_up(&self) -> Backup {
        let (mut writes, mut ends, mut survey) = (Vec::new(), Vec::new(), Survey::default());
        for (bucket, (name, prefix)) in self.buckets().iter().enumerate() {
            let stream = &self.broker.streams()[name];
            ends.push(stream.last_revision());
            writes.extend(stream.records().map(|record| {
                let Message { subject, mut headers, payload: value, .. } = record.message.clone();
                headers.retain(|(name, _)| !name.starts_with("Nats-"));
                let (key, headers) =
                    (subject[prefix.len()..].into(), headers.into_iter().collect());
                let (revision, at) = (record.revision, Time(record.stamp));
                Write { bucket, revision, at, key, headers, value }
            }));
        }
        writes.iter().for_each(|write| survey.note(write));
        let head = Head { namespace: "default".into(), partitions: self.plan.partitions };
        let cut = Cut { at: Time(self.broker.clock()), ends };
        let contents = Contents::new(head, survey, cut).expect("a whole backup");
        Backup { contents, writes, ledger: oracle::with(|oracle| oracle.ledger.clone()) }
    }

    /// `loses_writes` if anything may have happened since the backup.
    pub fn restore(&mut self, backup: &Backup, loses_writes: bool) {
        let (namespace, options, buckets) = (namespace(), NamespaceOptions::new(), self.buckets());
        let (namespace, options, message_limit) = (&namespace, &options, MAX_PAYLOAD);
        let to = Destination { namespace, options, secret: None, pin: None, message_limit };
        let mut plan = Plan::new(&backup.contents, &to).expect("a backup that can be restored");
        let (now, streams) = (Time(self.broker.clock()), self.broker.streams());
        let floor = buckets.iter().map(|(name, _)| streams[name].last_revision()).max();
        // It refuses a broker whose clock is far behind the backup's.
        let Ok(base) = plan.base(now, floor.unwrap_or(0)) else { return };
        count("restores");
        note(format_args!("a backup is restored"));

        for (name, _) in &buckets {
            let mut config = self.broker.streams()[name].config().clone();
            config["first_seq"] = (base + 1).into();
            self.broker.recreate(name, config);
        }
        let mut put = |bucket: usize, key: &str, headers: Vec<_>, payload| {
            let (name, prefix) = &buckets[bucket];
            let subject = format!("{prefix}{key}");
            self.broker.store(name, 0, Message { subject, headers, payload, ..Message::default() });
        };
        let (work, rest): (Vec<_>, Vec<_>) =
            backup.writes.iter().partition(|write| write.bucket >= FIRST_WORK);
        for write in work.into_iter().chain(rest) {
            let value = match write.bucket >= FIRST_WORK {
                true => plan.takes_work(write).then(|| write.value.clone()),
                false => plan.revise(write, base, now, nonce()),
            };
            if let Some(value) = value {
                put(write.bucket, &write.key, write.headers.clone().into_iter().collect(), value);
            }
        }
        for (key, value) in plan.closing(base, now) {
            put(LASTING, key, Vec::new(), value);
        }
        let written = self.broker.take_events();
        let newest = loses_writes.then_some(self.started);
        oracle::with(|oracle| oracle.restored(&backup.ledger, &written, newest));
        // A restore takes longer than the brokers' clocks differ, and no leader outlives it.
        self.network.outage = (self.now + 2 * self.network.weather.skew + 500, Fault::NoResponders);
        for process in self.seats.iter().flatten() {
            self.network.link(process.number).ex_leader = Default::default();
        }
    }
}
