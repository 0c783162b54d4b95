//! A connection to the brokers that needs no sound namespace: for finding, examining and deleting one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::StreamExt;
use futures::future::join_all;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::api::{Api, STREAM_NOT_FOUND, StreamInfo, release};
use super::balance::{self, Led, MOVE_FULL};
use super::bucket::Bucket;
use super::usage::{Account, limit};
use super::{Target, decode_config, reach, streams};
use crate::background::Background;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::admin::health::Offset;
use crate::protocol::admin::unused::owner;
use crate::protocol::config::Config;
use crate::protocol::layout::{CONFIG_KEY, Namespace, PREFIXES, queue_name};
use crate::protocol::room::Room;
use crate::protocol::subject::Pattern;
use crate::protocol::time::Time;

/// How long the brokers get to answer the system account's roll call.
const ROLL_CALL: Duration = Duration::from_secs(2);

pub struct Broker {
    pub namespace: Namespace,
    pub(super) api: Arc<Api>,
    _background: Background,
}

/// A stream that a namespace should have, as it was found.
pub struct Examined {
    pub bucket: String,
    /// Whether new work is stored in it.
    pub expires: bool,
    pub holds_tasks: bool,
    pub found: Result<Option<Found>>,
}

impl Examined {
    pub fn found(&self) -> Option<&Found> {
        self.found.as_ref().ok()?.as_ref()
    }
}

pub struct Found {
    pub info: StreamInfo,
    pub drift: Vec<String>,
    /// How many of its records need no state.
    pub settled: u64,
    pub clock: Option<Offset>,
}

/// What the system account sees of one broker.
pub struct Server {
    pub name: String,
    pub version: String,
    pub clock: Option<Offset>,
    pub syncs_always: bool,
    pub room: Option<Room>,
    pub max_consumers: Option<i64>,
}

#[derive(Deserialize)]
struct Names {
    total: usize,
    streams: Option<Vec<String>>,
}

/// For a reply with this time that has just arrived.
fn offset(time: &str, origin: Instant, asked: Instant) -> Option<Offset> {
    let time = Time::parse(time)?.0 as i64;
    let [most, least] = [asked, Instant::now()].map(|at| time - (at - origin).as_micros() as i64);
    Some(Offset { least, most })
}

impl Broker {
    pub async fn reach(target: Target) -> Result<Self> {
        let Target { dial, nats, domain, namespace, request_timeout, .. } = target;
        let background = Background::io()?;
        let api = reach(&background, dial, nats, domain, request_timeout).await?;
        Ok(Self { namespace, api, _background: background })
    }

    /// The name and the version of the broker at the other end.
    pub fn server(&self) -> (String, String) {
        let server = self.api.link.nats.server_info();
        (server.server_name, server.version)
    }

    pub fn release(&self) -> (u32, u32, u32) {
        release(&self.server().1)
    }

    pub async fn account(&self) -> Result<Account> {
        self.api.account().await
    }

    /// Every namespace's streams, by its name.
    pub async fn namespaces(&self) -> Result<BTreeMap<String, Vec<String>>> {
        let (mut all, mut offset) = (BTreeMap::<_, Vec<_>>::new(), 0);
        loop {
            let page = self.api.call::<Names>("STREAM.NAMES", &json!({ "offset": offset })).await?;
            let page = page.map_err(|refusal| refusal.into_error("list the streams"))?;
            let streams = page.streams.unwrap_or_default();
            offset += streams.len();
            let is_last = streams.is_empty() || offset >= page.total;
            for stream in streams {
                if let Some(namespace) = owner(&stream) {
                    all.entry(namespace.as_str().to_owned()).or_default().push(stream);
                }
            }
            if is_last {
                return Ok(all);
            }
        }
    }

    pub async fn describe(&self, stream: &str) -> Result<Option<StreamInfo>> {
        self.api.stream_info(stream).await
    }

    pub async fn delete(&self, stream: &str) -> Result<()> {
        match self.api.call::<IgnoredAny>(&format!("STREAM.DELETE.{stream}"), &json!({})).await? {
            Err(refusal) if refusal.err_code != STREAM_NOT_FOUND => {
                Err(refusal.into_error(&format!("delete {stream}")))
            }
            _ => Ok(()),
        }
    }

    /// `None` if the namespace has no settings record.
    pub async fn config(&self) -> Result<Option<Config>> {
        let lasting = Bucket::new(&self.api, &streams::lasting(&self.namespace, 1).name, false);
        let Some(info) = self.describe(&lasting.stream).await? else { return Ok(None) };
        super::backup::check_whole(&info.config)?;
        decode_config(&lasting.get(CONFIG_KEY).await?)
    }

    pub async fn balance(&self) -> Result<Vec<Led>> {
        let missing = || streams::missing(&self.namespace, "its settings record");
        let config = self.config().await?.ok_or_else(missing)?;
        balance::balance(&self.api, &self.namespace, &config, MOVE_FULL).await
    }

    /// Balances a namespace that is about to be restored, as far as that is possible.
    pub async fn spread(&self, config: &Config) {
        balance::spread_new(&self.api, &self.namespace, config, balance::MOVE_EMPTY).await;
    }

    /// Clocks are given against `origin`.
    pub async fn examine(&self, config: &Config, origin: Instant) -> Vec<Examined> {
        let lasting = streams::lasting(&self.namespace, config.replicas);
        let all = [lasting].into_iter().chain(streams::expiring(&self.namespace, config));
        let examine = async |(place, stream): (usize, streams::Stream)| {
            let holds_tasks = place > 1;
            let found = async {
                let asked = Instant::now();
                let Some(info) = self.describe(&stream.name).await? else { return Ok(None) };
                let clock = offset(&info.ts, origin, asked);
                let mut settled = u64::MAX;
                if holds_tasks {
                    settled =
                        Bucket::new(&self.api, &stream.name, false).count_settled(&info).await?;
                }
                Ok(Some(Found { drift: stream.drift(&info.config), info, settled, clock }))
            };
            Examined { found: found.await, bucket: stream.bucket, expires: place > 0, holds_tasks }
        };
        join_all(all.enumerate().map(examine)).await
    }

    /// Whether this user may do each of some things. Every request is one that the broker refuses.
    pub async fn try_rights(&self, subject: &Pattern) -> Vec<(String, Result<()>)> {
        let (api, namespace, config) = (&self.api, &self.namespace, Config::default());
        let bucket = |stream: streams::Stream| Bucket::new(api, &stream.name, false);
        let (work, blobs) = (
            bucket(streams::work(namespace, &config, 0)),
            bucket(streams::blobs(namespace, &config)),
        );
        let write = async |bucket: &Bucket, key: String| {
            bucket.put_under(&key, (&key, i64::MAX as u64), &Bytes::new()).await.map(drop)
        };
        let call =
            async |endpoint: String| api.call::<IgnoredAny>(&endpoint, &json!([])).await.map(drop);
        let (name, (tasks, states)) = (subject.as_str(), PREFIXES[0]);
        let (read, submit, upload, claim, queue, change) = futures::join!(
            call(format!("STREAM.MSG.GET.{}", work.stream)),
            write(&work, format!("{tasks}{name}.probe")),
            write(&blobs, blobs.probe_key().to_owned()),
            write(&work, format!("{states}{name}.probe")),
            call(format!("CONSUMER.CREATE.{}.{}", work.stream, queue_name(subject))),
            call(format!("STREAM.UPDATE.{}", work.stream)),
        );
        vec![
            ("read tasks".to_owned(), read),
            (format!("submit to {name}"), submit),
            ("store large content".to_owned(), upload),
            (format!("serve {name}"), claim.and(queue)),
            ("change the namespace".to_owned(), change),
        ]
    }

    /// Asks every broker about itself, until all of `expected` have answered. This connection must
    /// be the system account's.
    pub async fn servers(&self, expected: &[String], origin: Instant) -> Result<Vec<Server>> {
        let link = &self.api.link;
        let inbox = link.nats.new_inbox();
        let mut replies = link.subscribe(inbox.clone()).await?;
        let (asked, mut servers) = (Instant::now(), Vec::<Server>::new());
        link.tell("$SYS.REQ.SERVER.PING.VARZ".into(), Some(inbox.into()), Bytes::new()).await;
        while let Ok(Some(reply)) =
            tokio::time::timeout_at((asked + ROLL_CALL).into(), replies.next()).await
        {
            let Ok(reply) = serde_json::from_slice::<Value>(&reply.payload) else { break };
            servers.extend(Server::read(&reply, origin, asked));
            if expected.iter().all(|name| servers.iter().any(|server| server.name == *name)) {
                break;
            }
        }
        if servers.is_empty() {
            let message = "no broker answered; these are not credentials of the system account";
            return Err(Error::new(ErrorKind::Unauthorized, message));
        }
        Ok(servers)
    }
}

impl Server {
    /// `None` for a broker without JetStream.
    fn read(reply: &Value, origin: Instant, asked: Instant) -> Option<Self> {
        let (server, jetstream) = (&reply["server"], &reply["data"]["jetstream"]);
        let config = jetstream.get("config")?;
        let stored = jetstream["stats"]["storage"].as_u64().unwrap_or(0);
        Some(Self {
            name: server["name"].as_str()?.to_owned(),
            version: server["ver"].as_str()?.to_owned(),
            clock: server["time"].as_str().and_then(|time| offset(time, origin, asked)),
            syncs_always: config["sync_always"] == true,
            room: config["max_storage"].as_i64().and_then(limit).map(|limit| Room {
                limit,
                stored,
                owed: 0,
            }),
            max_consumers: jetstream["limits"]["default_max_consumers"].as_i64(),
        })
    }
}
