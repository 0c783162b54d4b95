//! Lists and deletes the consumers of a namespace's work buckets.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::Store;
use super::bucket::Bucket;
use super::queue::fixed_settings;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::admin::unused::{Activity, pattern_served};
use crate::protocol::layout::{EVENT_PREFIX, PREFIXES};
use crate::protocol::subject::Pattern;
use crate::protocol::task::priority::{parse_ticket_key, queue_of_tickets, ticket_queues};
use crate::protocol::time::Time;

const CONSUMER_NOT_FOUND: u32 = 10014;

/// One of Fencepost's durable consumers, over all partitions.
pub struct Consumer {
    /// `None` for a subscriber group's consumer of events.
    pub pattern: Option<Pattern>,
    pub activity: Activity,
    /// A setting that is not as it must be.
    pub drift: Option<String>,
}

#[derive(Deserialize)]
struct Page {
    total: usize,
    consumers: Option<Vec<Value>>,
    missing: Option<Vec<String>>,
}

impl Bucket {
    async fn consumers(&self) -> Result<Vec<Value>> {
        let (endpoint, mut all) = (format!("CONSUMER.LIST.{}", self.stream), Vec::new());
        let mut offset = 0;
        loop {
            let page = self.api.call::<Page>(&endpoint, &json!({ "offset": offset })).await?;
            let page = page.map_err(|refusal| {
                refusal.into_error(&format!("list the queues of {}", self.name()))
            })?;
            if let Some(name) = page.missing.iter().flatten().find(|name| is_durable(name)) {
                let message =
                    format!("the queue {name} of {} has no leader; try again", self.name());
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
            let consumers = page.consumers.unwrap_or_default();
            let covered = consumers.len() + page.missing.map_or(0, |names| names.len());
            offset += covered;
            all.extend(consumers);
            if covered == 0 || offset >= page.total {
                return Ok(all);
            }
        }
    }

    /// How many events lie unread in the consumers of groups that have done nothing since `time`.
    pub(super) async fn events_neglected_since(&self, time: Time) -> Result<u64> {
        let all = self.consumers().await?;
        let relays =
            all.iter().filter_map(|info| read(self, info)).filter(|(_, it)| it.pattern.is_none());
        Ok(relays
            .filter(|(_, it)| it.activity.last < time)
            .map(|(_, it)| it.activity.undelivered)
            .sum())
    }
}

fn is_durable(name: &str) -> bool {
    name.starts_with("work_") || name.starts_with("group_") || queue_of_tickets(name).is_some()
}

/// `None` for a consumer that is someone else's, or a passing one. One of tickets goes by the name
/// of its queue.
fn read(bucket: &Bucket, info: &Value) -> Option<(String, Consumer)> {
    let (name, config) = (info["name"].as_str().filter(|name| is_durable(name))?, &info["config"]);
    let keys = config["filter_subject"].as_str()?.strip_prefix(&bucket.key_prefix)?;
    let tickets = queue_of_tickets(name).zip(parse_ticket_key(keys));
    let (name, pattern) = match &tickets {
        Some((queue, (_, ids))) => {
            (queue.as_str(), pattern_served(queue, &[PREFIXES[0].0, ids].concat()))
        }
        None => (name, pattern_served(name, keys)),
    };
    let is_nonce =
        |text: &str| text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_relay =
        keys.starts_with(EVENT_PREFIX) && name.strip_prefix("group_").is_some_and(is_nonce);
    let times =
        [&info["created"], &info["delivered"]["last_active"], &info["ack_floor"]["last_active"]];
    let last = times.into_iter().filter_map(|time| Time::parse(time.as_str()?)).max()?;
    let [pulls, undelivered, unfinished] = ["num_waiting", "num_pending", "num_ack_pending"]
        .map(|count| info[count].as_u64().unwrap_or(0));
    let drift = fixed_settings().into_iter().find(|(setting, wanted)| config[setting] != *wanted);
    let drift = drift
        .map(|(setting, wanted)| format!("{setting} is {} but must be {wanted}", config[setting]));
    let activity = match tickets {
        // Each of those tasks is counted by its own delivery.
        Some(_) => Activity::since(last),
        None => Activity { pulls, undelivered, unfinished, last },
    };
    (pattern.is_some() || is_relay)
        .then(|| (name.to_owned(), Consumer { pattern, activity, drift }))
}

impl Store {
    /// By name.
    pub async fn consumers(&self) -> Result<BTreeMap<String, Consumer>> {
        let mut all = BTreeMap::<String, Consumer>::new();
        for bucket in &self.partitions {
            for (name, mut found) in
                bucket.consumers().await?.iter().filter_map(|info| read(bucket, info))
            {
                if let Some(known) = all.remove(&name) {
                    found.activity = found.activity.and(known.activity);
                    found.drift = found.drift.or(known.drift);
                }
                all.insert(name, found);
            }
        }
        Ok(all)
    }

    pub async fn delete_consumer(&self, name: &str) -> Result<()> {
        self.checked_queues.remove(name);
        let names: Vec<_> = ticket_queues(name).chain([name.to_owned()]).collect();
        for bucket in &self.partitions {
            for name in &names {
                let endpoint = format!("CONSUMER.DELETE.{}.{name}", bucket.stream);
                match self.api.call::<IgnoredAny>(&endpoint, &json!({})).await? {
                    Err(refusal) if refusal.err_code != CONSUMER_NOT_FOUND => {
                        return Err(refusal.into_error(&format!("remove the queue {name}")));
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}
