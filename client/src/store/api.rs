//! JetStream's request API: its subjects, replies and error codes.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_nats::Subject;
use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::link::{Link, Reply, Request, Silence};
use crate::error::{Error, ErrorKind, Result, quote};
use crate::protocol::admin::health::Placement;
use crate::protocol::limits::BROKER_MESSAGE_BYTES_MIN;
use crate::protocol::time::Time;

const SERVER_VERSION_MIN: (u32, u32, u32) = (2, 12, 0);

pub const TOO_MANY_CONSUMERS: u32 = 10026;
pub const NO_MESSAGE: u32 = 10037;
pub const STREAM_EXISTS: u32 = 10058;
pub const STREAM_NOT_FOUND: u32 = 10059;
pub const WRONG_REVISION: u32 = 10071;
pub const NOT_CLUSTERED: u32 = 10074;
pub const CONSUMER_EXISTS: u32 = 10148;
/// Another write to the key is in flight. This says nothing about who wins.
const WRITE_IN_FLIGHT: u32 = 10164;
/// No leader, a leader that has yet to catch up, stream or consumer offline, too many requests.
const UNAVAILABLE: [u32; 7] = [10008, 10063, 10118, 10119, 10167, 10194, 10195];
const DISABLED: [u32; 2] = [10039, 10076];
/// An account's or a server's limit is reached.
const FULL: [u32; 4] = [10002, 10023, 10028, 10047];
/// Any failure of a stream's store. Only its text tells a limit from a failing disk.
const STORE_FAILED: u32 = 10077;

/// The broker's "no".
#[derive(Clone, Debug, Deserialize)]
pub struct Refusal {
    #[serde(default)]
    code: u16,
    #[serde(default)]
    pub err_code: u32,
    #[serde(default)]
    pub description: String,
}

impl Refusal {
    fn is_passing(&self) -> bool {
        self.err_code == WRITE_IN_FLIGHT
            || UNAVAILABLE.contains(&self.err_code)
            || self.code == 429
            // Raft's own errors, such as a leader that is stepping down, carry no code.
            || (self.code == 503 && self.err_code == 0)
    }

    fn is_full(&self) -> bool {
        FULL.contains(&self.err_code)
            || (self.err_code == STORE_FAILED && self.description.starts_with("maximum"))
    }

    pub fn into_error(self, doing: &str) -> Error {
        let (kind, advice) = match self.err_code {
            _ if self.is_passing() => (ErrorKind::Unavailable, ""),
            _ if self.is_full() => (ErrorKind::Full, "; give JetStream more room"),
            STORE_FAILED => (ErrorKind::Unavailable, "; check the broker's disk and its log"),
            code if DISABLED.contains(&code) => (ErrorKind::JetStreamDisabled, ENABLE_JETSTREAM),
            STREAM_NOT_FOUND => (ErrorKind::NamespaceMissing, "; run `fencepost init`"),
            _ => (ErrorKind::Other, ""),
        };
        let Self { description, err_code, .. } = self;
        Error::new(
            kind,
            format!("the broker refused to {doing}: {description} ({err_code}){advice}"),
        )
    }
}

const ENABLE_JETSTREAM: &str =
    "; start nats-server with `-js`, and enable JetStream for the account";

#[derive(Deserialize)]
struct Envelope {
    error: Option<Refusal>,
}

/// A reply that arrived.
pub struct Answer<T> {
    pub said: Result<T, Refusal>,
    /// Whether the broker was unreachable or leaderless for a while first.
    pub late: bool,
}

#[derive(Deserialize)]
pub struct PubAck {
    pub seq: u64,
    /// The members of the batch that this write has committed, if any.
    #[serde(default)]
    pub count: u64,
}

#[derive(Deserialize)]
pub struct Fetched {
    pub message: Stored,
}

/// Its headers and its data are in Base64.
#[derive(Deserialize)]
pub struct Stored {
    pub seq: u64,
    pub subject: String,
    #[serde(default)]
    pub time: String,
    #[serde(default)]
    pub hdrs: String,
    #[serde(default)]
    pub data: String,
}

#[derive(Deserialize)]
pub struct StreamInfo {
    pub config: Value,
    pub state: StreamState,
    #[serde(default)]
    pub cluster: Placement,
    #[serde(default)]
    pub ts: String,
}

#[derive(Deserialize)]
pub struct StreamState {
    #[serde(default)]
    pub first_seq: u64,
    pub last_seq: u64,
    #[serde(default)]
    pub messages: u64,
    #[serde(default)]
    pub bytes: u64,
    #[serde(default)]
    pub consumer_count: u64,
}

pub struct Api {
    pub link: Link,
    pub domain: Option<String>,
    /// Whether JetStream lies beyond a leaf node's link, which a reply over `max_payload` breaks.
    pub is_remote: bool,
    prefix: String,
    /// The broker's `max_request_batch`, once a pull has been refused for it.
    batch_max: AtomicUsize,
}

impl Api {
    /// Checks that the server is one that Fencepost can use.
    pub async fn new(link: Link, domain: Option<String>) -> Result<Self> {
        let prefix = domain.as_ref().map_or("$JS.API".to_owned(), |name| format!("$JS.{name}.API"));
        let mut api = Self { link, domain, prefix, is_remote: false, batch_max: usize::MAX.into() };
        // The user's own client may still be making its first connection.
        let deadline = api.link.deadline();
        let server = loop {
            match api.link.nats.try_server_info() {
                Some(server) => break server,
                None if Instant::now() < deadline => sleep(Duration::from_millis(20)).await,
                None => return Err(api.link.unanswered(&Silence::Disconnected)),
            }
        };
        check_version(&server.version)?;
        if server.max_payload < BROKER_MESSAGE_BYTES_MIN {
            let size = server.max_payload;
            let message =
                format!("the broker's max_payload is {size} bytes; raise it to 64 KiB or more");
            return Err(Error::new(ErrorKind::WrongSettings, message));
        }
        if !server.jetstream || (api.domain.is_some() && api.domain != server.domain) {
            api.find_jetstream_elsewhere().await?;
            api.is_remote = true;
        }
        Ok(api)
    }

    /// A server without JetStream may still lead to one that has it.
    async fn find_jetstream_elsewhere(&self) -> Result<()> {
        let request = Request {
            subject: &self.subject("INFO"),
            headers: &[],
            body: &Bytes::new(),
            bulky: false,
        };
        let asked = self.link.request(&request, Instant::now() + Duration::from_secs(1)).await;
        if asked.err() != Some(Silence::NoResponders) {
            return Ok(());
        }
        let message = match &self.domain {
            Some(name) => {
                format!("no JetStream answers in the domain {}; check its name", quote(name))
            }
            None => format!("JetStream is not enabled on this server{ENABLE_JETSTREAM}"),
        };
        Err(Error::new(ErrorKind::JetStreamDisabled, message))
    }

    pub fn subject(&self, endpoint: &str) -> Subject {
        format!("{}.{endpoint}", self.prefix).into()
    }

    /// How many of the `wanted` messages one pull may ask for.
    pub fn batch(&self, wanted: usize) -> usize {
        wanted.min(self.batch_max.load(Ordering::Relaxed))
    }

    /// Takes the status that has ended a pull. A stored message can pose as one, but has an ack subject.
    pub fn hear_status(&self, message: &async_nats::Message) {
        let description = message.description.as_deref().filter(|_| message.reply.is_none());
        let Some(limit) = description.and_then(|text| text.strip_prefix("Exceeded Max")) else {
            return;
        };
        match limit.strip_prefix("RequestBatch of ").map(str::parse) {
            Some(Ok(most @ 1..)) => self.batch_max.store(most, Ordering::Relaxed),
            _ => tracing::warn!(
                "the broker refused a pull for its limit Max{}",
                limit.escape_debug()
            ),
        }
    }

    /// Sends a request, again if it is refused only for now.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        request: &Request<'_>,
        deadline: Instant,
    ) -> Result<Answer<T>> {
        let mut late = false;
        let mut pause = Duration::from_millis(1);
        loop {
            let answer = self.ask_once(request, deadline).await?;
            late |= answer.late;
            match answer.said {
                Err(refusal) if refusal.is_passing() && Instant::now() < deadline => {
                    late |= refusal.err_code != WRITE_IN_FLIGHT;
                }
                said => return Ok(Answer { said, late }),
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(200));
        }
    }

    /// Takes the first reply, whatever it says.
    pub async fn ask_once<T: DeserializeOwned>(
        &self,
        request: &Request<'_>,
        deadline: Instant,
    ) -> Result<Answer<T>> {
        let reply = self.link.request(request, deadline).await;
        let Reply { body, late } = reply.map_err(|silence| self.link.unanswered(&silence))?;
        // An acknowledged write is the common reply, and the only one that starts this way.
        let acknowledged = body.starts_with(br#"{"stream":"#);
        let refusal = if acknowledged { None } else { parse::<Envelope>(&body)?.error };
        let said = match refusal {
            Some(refusal) => Err(refusal),
            None => Ok(parse(&body)?),
        };
        Ok(Answer { said, late })
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        endpoint: &str,
        body: &Value,
    ) -> Result<Result<T, Refusal>> {
        // The broker walks its keys or its consumers for these, so a repeat would only add to that.
        let bulky = body.get("offset").is_some();
        let body = Bytes::from(body.to_string());
        let request =
            Request { subject: &self.subject(endpoint), headers: &[], body: &body, bulky };
        Ok(self.ask(&request, self.link.deadline()).await?.said)
    }

    /// Calls an endpoint that replies with a stream's information, which has the broker's time.
    pub async fn stream_call(
        &self,
        endpoint: &str,
        body: &Value,
    ) -> Result<Result<StreamInfo, Refusal>> {
        let asked = Instant::now();
        let said = self.call::<StreamInfo>(endpoint, body).await?;
        if let Some(time) = said.as_ref().ok().and_then(|info| Time::parse(&info.ts)) {
            self.link.clock.observe(time, asked.elapsed());
        }
        Ok(said)
    }

    pub async fn stream_info(&self, stream: &str) -> Result<Option<StreamInfo>> {
        match self.stream_call(&format!("STREAM.INFO.{stream}"), &serde_json::json!({})).await? {
            Ok(info) => Ok(Some(info)),
            Err(refusal) if refusal.err_code == STREAM_NOT_FOUND => Ok(None),
            Err(refusal) => Err(refusal.into_error(&format!("describe {stream}"))),
        }
    }
}

fn parse<T: DeserializeOwned>(reply: &[u8]) -> Result<T> {
    serde_json::from_slice(reply).map_err(|cause| {
        Error::new(ErrorKind::Unavailable, format!("the reply is not JetStream's: {cause}"))
    })
}

/// The major, the minor and the patch version.
pub fn release(version: &str) -> (u32, u32, u32) {
    let mut parts =
        version.trim_start_matches('v').split(['.', '-']).map(|part| part.parse().unwrap_or(0));
    let mut next = || parts.next().unwrap_or(0);
    (next(), next(), next())
}

fn check_version(version: &str) -> Result<()> {
    if release(version) >= SERVER_VERSION_MIN {
        return Ok(());
    }
    let message = format!(
        "nats-server {} is too old: Fencepost needs 2.12 or newer; upgrade the server, or start a \
         local one with `fencepost dev`",
        version.escape_debug()
    );
    Err(Error::new(ErrorKind::ServerTooOld, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failing_store_is_not_taken_for_a_full_one() {
        let kind = |description: &str| {
            let (code, err_code, description) = (503, STORE_FAILED, description.to_owned());
            Refusal { code, err_code, description }.into_error("write").kind()
        };
        assert_eq!(kind("maximum bytes exceeded"), ErrorKind::Full);
        assert_eq!(kind("write 1.blk: input/output error"), ErrorKind::Unavailable);
    }
}
