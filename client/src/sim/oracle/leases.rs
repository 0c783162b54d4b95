//! Checks leases, permits, and the values that a lease guards.

use fencepost_model::Record;

use super::{Oracle, decode, key_of};
use crate::protocol::lease::value::ValueRecord;
use crate::protocol::lease::{Grant, LeaseRecord};

#[derive(Clone, Default)]
pub struct Holders {
    grants: Vec<Grant>,
    /// Every fence that it has granted, in order.
    fences: Vec<u64>,
}

fn lease_key(name: &str) -> String {
    format!("$KV.fp_default_lasting.lease.{name}")
}

impl Oracle {
    pub(super) fn lease_written(&mut self, by: u32, record: &Record) {
        let (key, lease) = (&record.message.subject, decode::<LeaseRecord>(record));
        self.note(format_args!("  {:?}", lease.holders));
        self.require(lease.holders.len() <= lease.permits as usize, || {
            format!("{key} has too many holders")
        });
        let mut known = self.ledger.leases.remove(key).unwrap_or_default();
        let is_among =
            |grants: &[Grant], grant: &Grant| grants.iter().any(|it| it.fence == grant.fence);
        for new in lease.holders.iter().filter(|grant| !is_among(&known.grants, grant)) {
            self.count("lease grants");
            self.issue(by, key, new.fence, known.fences.last().copied().unwrap_or(0));
            known.fences.push(new.fence);
        }
        // Only the agents' own leases and permits are held under their processes' names.
        if matches!(key_of(record).0, "lease" | "semaphore") {
            for gone in known.grants.iter().filter(|grant| !is_among(&lease.holders, grant)) {
                let may_end = gone.holder == format!("p{by}") || self.may_be(gone.expires_at);
                self.require(may_end, || {
                    format!("P6: p{by} took {key} from {} early", gone.holder)
                });
            }
        }
        self.ledger.leases.insert(key.clone(), Holders { grants: lease.holders, ..known });
    }

    /// Nobody may hold a restored grant, so its fence must be a new one.
    pub(super) fn lease_restored(&mut self, record: &Record) {
        let (key, lease) = (&record.message.subject, decode::<LeaseRecord>(record));
        let known = self.ledger.leases.entry(key.clone()).or_default();
        let is_new = lease.holders.iter().all(|grant| !known.fences.contains(&grant.fence));
        known.fences.extend(lease.holders.iter().map(|grant| grant.fence));
        known.grants = lease.holders;
        self.require(is_new, || format!("P4: a holder of {key} has outlived a restore"));
    }

    pub(super) fn value_written(&mut self, rest: &str, record: &Record) {
        self.count("fenced writes");
        let (name, written) =
            (rest.split('.').next().unwrap_or_default(), decode::<ValueRecord>(record));
        let holders = self.ledger.leases.get(&lease_key(name));
        let is_held =
            holders.is_some_and(|it| it.grants.iter().any(|it| it.fence == written.fence));
        self.require(is_held, || format!("P4: a value of {name} was written under an old fence"));
        let value =
            written.value.and_then(|body| serde_json::from_slice(&body.data).ok()).unwrap_or(0);
        let values = self.ledger.values.entry(name.to_owned()).or_default();
        let (_, before) = values.last().copied().unwrap_or_default();
        let is_next = value == before + 1 || values.last() == Some(&(written.fence, value));
        values.push((written.fence, value));
        self.require(is_next, || format!("the counter under {name} went from {before} to {value}"));
    }

    pub fn acquired(&mut self, name: &str, fence: u64) {
        let holders = self.ledger.leases.get(&lease_key(name));
        let was_granted = holders.is_some_and(|it| it.fences.contains(&fence));
        self.require(was_granted || self.rolled_back.is_some(), || {
            format!("P4: {name} was acquired under a fence that it never gave")
        });
    }

    /// How many values the lease has had so far.
    pub fn values(&self, name: &str) -> usize {
        self.ledger.values.get(name).map_or(0, Vec::len)
    }

    /// A read must give what the key held at some moment since it was `asked` for.
    pub fn read_value(&mut self, name: &str, asked: usize, value: Option<u64>) {
        let values =
            self.ledger.values.get(name).into_iter().flatten().map(|(_, value)| Some(*value));
        let is_recent = [None].into_iter().chain(values).skip(asked).any(|held| held == value);
        self.require(is_recent || self.rolled_back.is_some(), || {
            format!("a read under {name} gave {value:?}, which it no longer held")
        });
    }

    pub fn wrote_value(&mut self, name: &str, fence: u64, value: u64) {
        let is_stored = self.ledger.values.get(name).is_some_and(|it| it.contains(&(fence, value)));
        self.require(is_stored || self.rolled_back.is_some(), || {
            format!("a write under {name} succeeded, and was never stored")
        });
    }
}
