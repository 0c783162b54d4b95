//! W3C Trace Context: `traceparent` and `tracestate`.

use std::fmt;
use std::num::{NonZeroU64, NonZeroU128};
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::error::{Error, Result, quote};
use crate::protocol::limits::TRACESTATE_BYTES_MAX;

const SAMPLED: u8 = 0x01;
/// Says that the trace id's last seven bytes are random.
const RANDOM: u8 = 0x02;
const MEMBERS_MAX: usize = 32;
/// For a member's key, and for its value.
const PART_BYTES_MAX: usize = 256;
/// Members longer than this are the first to go from a list that is too long.
const LONG_MEMBER_BYTES: usize = 128;
const PADDING: [char; 2] = [' ', '\t'];

/// A place in a distributed trace, in the W3C's terms. Clones are cheap.
///
/// It parses from a `traceparent`. In JSON it is `traceparent` and, if there is one, `tracestate`.
#[derive(Clone, PartialEq, Eq)]
pub struct TraceContext(Arc<Parts>);

#[derive(Clone, PartialEq, Eq)]
struct Parts {
    trace: NonZeroU128,
    span: NonZeroU64,
    flags: u8,
    state: Option<Arc<str>>,
}

impl TraceContext {
    /// Reads what another program sent, as the W3C asks: an invalid `traceparent` gives no context,
    /// and an invalid `tracestate` is left out.
    pub fn from_headers(traceparent: &str, tracestate: Option<&str>) -> Option<Self> {
        let context: Self = traceparent.parse().ok()?;
        let with_state = tracestate.and_then(|state| context.clone().with_tracestate(state).ok());
        Some(with_state.unwrap_or(context))
    }

    /// Sets the vendors' entries, and refuses a malformed list. One over 512 bytes loses whole
    /// entries: first those over 128 bytes, then the last.
    pub fn with_tracestate(self, tracestate: &str) -> Result<Self> {
        let members = members(tracestate).map_err(|why| {
            let message = format!("invalid tracestate {}: {why}", quote(tracestate));
            Error::invalid(message).about("tracestate")
        })?;
        let state = Some(shorten(members)).filter(|state| !state.is_empty()).map(Arc::from);
        Ok(Self(Arc::new(Parts { state, ..*self.0 })))
    }

    /// The value of the header `traceparent`.
    pub fn traceparent(&self) -> String {
        format!("00-{:032x}-{:016x}-{:02x}", self.0.trace, self.0.span, self.0.flags)
    }

    /// The value of the header `tracestate`.
    pub fn tracestate(&self) -> Option<&str> {
        self.0.state.as_deref()
    }

    /// The trace's id. Tracing tools show it as `{:032x}` does.
    pub fn trace_id(&self) -> u128 {
        self.0.trace.get()
    }

    /// The id of the span that is the parent of whatever is done in this context.
    pub fn span_id(&self) -> u64 {
        self.0.span.get()
    }

    /// Whether that span may have been recorded.
    pub fn is_sampled(&self) -> bool {
        self.0.flags & SAMPLED != 0
    }

    /// The context of a recorded span that begins a trace.
    pub(crate) fn root(trace: NonZeroU128, span: NonZeroU64) -> Self {
        Self(Arc::new(Parts { trace, span, flags: SAMPLED, state: None }))
    }

    /// The context of a recorded span under this one.
    pub(crate) fn child(&self, span: NonZeroU64) -> Self {
        let flags = self.0.flags & RANDOM | SAMPLED;
        Self(Arc::new(Parts { span, flags, ..Parts::clone(&self.0) }))
    }
}

impl FromStr for TraceContext {
    type Err = Error;

    fn from_str(traceparent: &str) -> Result<Self> {
        let parts = parse(traceparent.trim_matches(PADDING)).map_err(|why| {
            let message = format!("invalid traceparent {}: {why}", quote(traceparent));
            Error::invalid(message).about("traceparent")
        })?;
        Ok(Self(Arc::new(parts)))
    }
}

fn parse(text: &str) -> Result<Parts, &'static str> {
    let mut fields = text.splitn(5, '-');
    let mut next = |digits: usize| {
        let is_hex = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        let field =
            fields.next().filter(|field| field.len() == digits && field.bytes().all(is_hex));
        field.and_then(|field| u128::from_str_radix(field, 16).ok()).ok_or(
            "it must be 00, a trace id of 32 lower-case hex digits, a span id of 16 and flags of \
             2, joined by hyphens",
        )
    };
    let (version, trace, span, flags) = (next(2)?, next(32)?, next(16)? as u64, next(2)? as u8);
    let flags = match version {
        0xff => return Err("there is no version ff"),
        0 if fields.next().is_some() => return Err("version 00 has only four fields"),
        0 => flags,
        // A later version is passed on as 00, with what is understood of it.
        _ => flags & (SAMPLED | RANDOM),
    };
    Ok(Parts {
        trace: NonZeroU128::new(trace).ok_or("its trace id is all zeros")?,
        span: NonZeroU64::new(span).ok_or("its span id is all zeros")?,
        flags,
        state: None,
    })
}

fn members(list: &str) -> Result<Vec<&str>, &'static str> {
    let (mut members, mut keys) = (Vec::new(), Vec::new());
    let given = list.split(',').map(|member| member.trim_matches(PADDING));
    for member in given.filter(|member| !member.is_empty()) {
        let (key, value) = member.split_once('=').ok_or("each entry must be key=value")?;
        let fits = |part: &str| (1..=PART_BYTES_MAX).contains(&part.len());
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let is_in_key = |c: char| is_plain(c) || "_-*/@".contains(c);
        if !(fits(key) && key.starts_with(is_plain) && key.chars().all(is_in_key)) {
            return Err("a key is a lower-case letter or digit, then up to 255 of those or _-*/@");
        }
        if !(fits(value) && value.chars().all(|c| matches!(c, ' '..='~') && c != '=')) {
            return Err("a value is 1 to 256 printable ASCII characters, other than , and =");
        }
        if keys.contains(&key) {
            return Err("it has a key twice");
        }
        if members.len() == MEMBERS_MAX {
            return Err("it has more than 32 entries");
        }
        keys.push(key);
        members.push(member);
    }
    Ok(members)
}

fn shorten(mut members: Vec<&str>) -> String {
    loop {
        let list = members.join(",");
        if list.len() <= TRACESTATE_BYTES_MAX {
            return list;
        }
        let long = members.iter().rposition(|member| member.len() > LONG_MEMBER_BYTES);
        members.remove(long.unwrap_or(members.len() - 1));
    }
}

impl fmt::Debug for TraceContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TraceContext({}, {:?})", self.traceparent(), self.tracestate())
    }
}

#[derive(Serialize)]
struct Spelled {
    traceparent: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    tracestate: Option<String>,
}

impl Serialize for TraceContext {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let tracestate = self.tracestate().map(str::to_owned);
        Spelled { traceparent: self.traceparent(), tracestate }.serialize(serializer)
    }
}

/// Reads a stored context. A bad one counts as absent, since tracing must never cost a task.
pub fn stored<'de, D: Deserializer<'de>>(reader: D) -> Result<Option<TraceContext>, D::Error> {
    let value = rmpv::Value::deserialize(reader)?;
    let text = |name: &str| value[name].as_str();
    Ok(text("traceparent")
        .and_then(|parent| TraceContext::from_headers(parent, text("tracestate"))))
}
