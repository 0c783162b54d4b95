//! What a restore writes. Records keep their bytes and their order, and get new revisions.
//!
//! Old revisions inside records are then below all new ones. For a state's `task_revision`, `heard`,
//! an undo's `order` and ack hints, that gives the same decisions. A group's start and the charter's
//! moments divide the restored records themselves, so those are translated.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use ed25519_dalek::SigningKey;

use super::format::{Cut, FIRST_WORK, Head, LASTING, Write, damaged};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::codec;
use crate::protocol::config::{Config, NamespaceOptions};
use crate::protocol::layout::{CONFIG_KEY, GROUP_PREFIX, KEEPER_KEY, LEASE_PREFIX, Namespace};
use crate::protocol::lease::LeaseRecord;
use crate::protocol::task::record::Nonce;
use crate::protocol::time::{Time, spell};
use crate::protocol::topic::group::GroupRecord;
use crate::protocol::trust::charter::{CHARTER_KEY, Charter, Pin};
use crate::protocol::trust::said::NOTHING;
use crate::protocol::trust::seal::{self, Leaf};
use crate::protocol::trust::{forbidden, untrusted};

/// What a restore's own header adds to a message.
const HEADER_ROOM: usize = 96;
/// How far a broker's clock may be behind the backup's.
const SKEW_MAX: Duration = Duration::from_secs(2);
/// Far above any real revision, and far enough below an overflow for a restore to count on from it.
const REVISION_MAX: u64 = 1 << 62;

/// What a first reading of a file has found. The cut comes last, so each lasting record that matters
/// is kept until then, in its last few versions.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub writes: u64,
    largest: usize,
    sealed: bool,
    /// The latest versions, by revision.
    configs: BTreeMap<u64, Bytes>,
    charters: BTreeMap<u64, Bytes>,
    group_starts: Vec<Vec<u64>>,
}

const VERSIONS_KEPT: usize = 32;

impl Survey {
    pub fn note(&mut self, write: &Write) {
        let headers = write.headers.iter().map(|(name, value)| name.len() + value.len() + 4);
        self.writes += 1;
        self.largest = self.largest.max(write.value.len() + headers.sum::<usize>());
        self.sealed |= write.bucket >= FIRST_WORK && seal::is_sealed(&write.value);
        let versions = match write.key.as_str() {
            _ if write.bucket != LASTING => return,
            CONFIG_KEY => &mut self.configs,
            CHARTER_KEY => &mut self.charters,
            _ => return self.group_starts.extend(late_group(write).map(|group| group.after)),
        };
        versions.insert(write.revision, write.value.clone());
        if versions.len() > VERSIONS_KEPT {
            versions.pop_first();
        }
    }
}

/// The value as of the cut. Empty if it was deleted.
fn as_of(versions: &BTreeMap<u64, Bytes>, cut: &Cut) -> Result<Option<Bytes>> {
    match versions.range(..=cut.ends[LASTING]).next_back() {
        None if versions.len() == VERSIONS_KEPT => Err(damaged("too much follows its cut")),
        found => Ok(found.map(|(_, value)| value.clone()).filter(|value| !value.is_empty())),
    }
}

/// The group that this write stores, if it takes only new events.
fn late_group(write: &Write) -> Option<GroupRecord> {
    let group = write.key.starts_with(GROUP_PREFIX).then(|| codec::decode(&write.value).ok())?;
    group.filter(|group: &GroupRecord| !group.after.is_empty())
}

/// A whole backup, less its writes.
#[derive(Clone, Debug)]
pub struct Contents {
    pub head: Head,
    pub cut: Cut,
    pub config: Config,
    pub survey: Survey,
    charter: Charter,
    charter_value: Option<Bytes>,
}

impl Contents {
    pub fn new(head: Head, survey: Survey, cut: Cut) -> Result<Self> {
        if cut.ends.iter().any(|end| *end > REVISION_MAX) {
            return Err(damaged("its revisions are out of range"));
        }
        let config = as_of(&survey.configs, &cut)?.ok_or_else(|| damaged("it has no settings"))?;
        let config: Config =
            codec::decode(&config).map_err(|cause| codec::unreadable(CONFIG_KEY, &cause))?;
        if config.check().is_err() || config.partitions != head.partitions {
            return Err(damaged("its settings are wrong"));
        }
        let charter_value = as_of(&survey.charters, &cut)?;
        let charter = Charter::open(&head.namespace, charter_value.as_ref(), None)
            .map_err(|cause| codec::unreadable(CHARTER_KEY, &cause))?;
        if config.requires_signatures() && !charter.requires_signatures() {
            return Err(untrusted("it requires signatures, but names no administrator"));
        }
        Ok(Self { head, cut, config, survey, charter, charter_value })
    }

    /// Whether the write had been made at the cut.
    fn has(&self, write: &Write) -> bool {
        write.revision <= self.cut.ends[write.bucket]
    }

    /// One that expired during the backup may have been read when a younger one that goes with it
    /// was not.
    fn had_expired(&self, write: &Write) -> bool {
        write.at + self.config.retention_ms.get() <= self.cut.at
    }
}

/// Where, and by whom, a backup is restored.
pub struct Destination<'a> {
    pub namespace: &'a Namespace,
    pub options: &'a NamespaceOptions,
    pub secret: Option<&'a SigningKey>,
    pub pin: Option<Pin>,
    pub message_limit: usize,
}

pub struct Plan<'a> {
    pub config: Config,
    contents: &'a Contents,
    /// Set if the charter is to be signed again.
    administrator: Option<&'a SigningKey>,
    /// For each partition: the old revisions to translate, and how many writes lead up to each from
    /// the one before.
    marks: Vec<BTreeMap<u64, u64>>,
    /// For each partition: whether a write that had not expired has come.
    is_past_expired: Vec<bool>,
}

impl<'a> Plan<'a> {
    /// Refuses what could not be restored whole.
    pub fn new(contents: &'a Contents, to: &Destination<'a>) -> Result<Self> {
        let Contents { head, survey, charter, .. } = contents;
        let name = &head.namespace;
        if to.namespace.as_str() != name && (survey.sealed || !charter.agents.is_empty()) {
            return Err(Error::invalid(format!(
                "the backup has signed records, which count only in a namespace named {name:?}; \
                 restore it under that name"
            )));
        }
        let needed = survey.largest + HEADER_ROOM;
        if needed > to.message_limit {
            let message =
                format!("the backup needs a broker whose max_payload is {needed} or more");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        charter.meets(to.pin).map_err(|cause| {
            cause.reworded(format!("the backup's agents and policies are refused: {cause}"))
        })?;
        let administers = |secret: &&SigningKey| {
            charter.administrator().is_some_and(|key| key.0 == secret.verifying_key().to_bytes())
        };
        let administrator = to.secret.filter(administers);
        if let Some(key) = charter.administrator()
            && administrator.is_none()
            && charter.moments().next().is_some()
        {
            return Err(forbidden(format!(
                "the backup has changes of policy or revoked keys, which its administrator must \
                 sign again; restore it with the identity of {key}"
            )));
        }
        let mut marks = vec![BTreeMap::new(); head.partitions as usize];
        for ends in charter.moments().map(|moment| &moment.ends).chain(&survey.group_starts) {
            marks.iter_mut().zip(ends).for_each(|(marks, end)| _ = marks.insert(*end, 0));
        }
        let config = to.options.apply(Some(&contents.config))?;
        let is_past_expired = vec![false; marks.len()];
        Ok(Self { config, contents, administrator, marks, is_past_expired })
    }

    /// The revision after which the new buckets begin. `floor` is the highest of a namespace that
    /// is replaced. Fences follow the clock too, so one that is behind is refused.
    pub fn base(&self, now: Time, floor: u64) -> Result<u64> {
        let Cut { at, ends } = &self.contents.cut;
        if at.since(now) > SKEW_MAX {
            let message = format!(
                "the broker's clock is {} behind the time of the backup, so new fences could be \
                 below old ones; set the clock right",
                spell(Duration::from_secs(at.since(now).as_secs()))
            );
            return Err(Error::new(ErrorKind::WrongSettings, message));
        }
        Ok(ends.iter().copied().fold(now.0.max(floor), u64::max))
    }

    /// Whether to replay a write to a work bucket. All of these come first, and in order.
    pub fn takes_work(&mut self, write: &Write) -> bool {
        // Writes expire in order, though a new leader's clock may stamp a later one as older.
        let is_past_expired = &mut self.is_past_expired[write.bucket - FIRST_WORK];
        *is_past_expired |= !self.contents.had_expired(write);
        let takes = *is_past_expired && self.contents.has(write);
        let marks = &mut self.marks[write.bucket - FIRST_WORK];
        if let Some((_, count)) = marks.range_mut(write.revision..).next().filter(|_| takes) {
            *count += 1;
        }
        takes
    }

    fn translate(&self, ends: &mut [u64], base: u64) {
        for (end, marks) in ends.iter_mut().zip(&self.marks) {
            *end = base + marks.range(..=*end).map(|(_, count)| count).sum::<u64>();
        }
    }

    /// What to store for a write to another bucket, if anything.
    pub fn revise(&self, write: &Write, base: u64, now: Time, nonce: Nonce) -> Option<Bytes> {
        let key = write.key.as_str();
        if !self.contents.has(write) {
            return None;
        }
        if write.bucket != LASTING {
            return Some(write.value.clone());
        }
        if let Some(mut group) = late_group(write) {
            self.translate(&mut group.after, base);
            return Some(codec::encode(&group));
        }
        let is_lease =
            key == KEEPER_KEY || key.starts_with(LEASE_PREFIX) || key.starts_with("semaphore.");
        if is_lease && let Ok(lease) = codec::decode::<LeaseRecord>(&write.value) {
            return Some(codec::encode(&lease.disowned(now, nonce)));
        }
        (key != CONFIG_KEY && key != CHARTER_KEY).then(|| write.value.clone())
    }

    /// The charter and the settings, which are written last.
    pub fn closing(&self, base: u64, now: Time) -> Vec<(&'static str, Bytes)> {
        let Contents { head, charter, charter_value, .. } = self.contents;
        let charter = charter_value.as_ref().map(|as_it_was| {
            let next = charter.restored(now, |ends| self.translate(ends, base));
            let value = codec::encode(&next);
            match self.administrator {
                Some(secret) => {
                    let leaf = Leaf::new(&head.namespace, CHARTER_KEY, NOTHING, &value);
                    let seals = seal::sign(secret, now, &[leaf]);
                    seals.first().map_or(value.clone(), |seal| seal.seal(&value))
                }
                None if charter.requires_signatures() => as_it_was.clone(),
                None => value,
            }
        });
        let charter = charter.map(|value| (CHARTER_KEY, value));
        charter.into_iter().chain([(CONFIG_KEY, codec::encode(&self.config))]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::layout::PROBE_KEY;

    fn write(bucket: usize, revision: u64, at: Time, key: &str, value: Bytes) -> Write {
        Write { bucket, revision, at, key: key.into(), headers: Default::default(), value }
    }

    fn contents(at: Time, end: u64) -> Result<Contents> {
        let mut survey = Survey::default();
        survey.note(&write(LASTING, 1, at, CONFIG_KEY, codec::encode(&Config::default())));
        let head = Head { namespace: "default".into(), partitions: 1 };
        Contents::new(head, survey, Cut { at, ends: vec![end; FIRST_WORK + 1] })
    }

    #[test]
    fn revisions_that_a_restore_could_not_count_on_from_are_refused() {
        let why = contents(Time(0), u64::MAX).unwrap_err().to_string();
        assert!(why.contains("revisions are out of range"), "{why}");
    }

    #[test]
    fn only_the_writes_before_the_first_that_is_retained_count_as_expired() {
        let contents = contents(Time(5) + Config::default().retention_ms.get(), 9).unwrap();
        let (namespace, options) =
            (&Namespace::parse("default").unwrap(), &NamespaceOptions::new());
        let to =
            Destination { namespace, options, secret: None, pin: None, message_limit: 1 << 20 };
        let mut plan = Plan::new(&contents, &to).unwrap();
        let taken = [(1, 4), (2, 6), (3, 3), (10, 7)].map(|(revision, at)| {
            plan.takes_work(&write(FIRST_WORK, revision, Time(at), PROBE_KEY, Bytes::new()))
        });
        assert_eq!(taken, [false, true, true, false]);
    }
}
