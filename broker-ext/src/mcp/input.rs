//! Gets a call's arguments past rmcp as they were written.
//!
//! rmcp reads a message into `serde_json::Value`, which rounds wide integers and keeps the last of
//! two equal keys. What it cannot read, such as a lone surrogate, it leaves unanswered. So the
//! arguments travel through it as one string, and each tool parses them itself.

use std::collections::BTreeMap;
use std::io;

use rmcp::RoleServer;
use rmcp::model::JsonObject;
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};

const LINE_BYTES_MAX: usize = 128 << 20;
const PIPE_BYTES: usize = 64 << 10;
const WRAPPER: &str = "as_written";

type Fields<'a> = BTreeMap<String, &'a RawValue>;

/// The transport, and the future that feeds it until stdin ends.
pub fn stdio() -> (impl Transport<RoleServer>, impl Future<Output = io::Result<()>>) {
    let (reader, writer) = tokio::io::duplex(PIPE_BYTES);
    let transport = AsyncRwTransport::new(reader, tokio::io::stdout());
    (transport.with_max_line_length(LINE_BYTES_MAX), relay(writer))
}

/// The JSON text of a call's arguments.
pub fn arguments(wrapped: Option<JsonObject>) -> String {
    match wrapped.and_then(|mut wrapped| wrapped.remove(WRAPPER)) {
        Some(Value::String(text)) => text,
        _ => "{}".to_owned(),
    }
}

/// A line that is too long goes through in pieces, for rmcp to refuse.
async fn relay(mut to: DuplexStream) -> io::Result<()> {
    let mut stdin = BufReader::with_capacity(PIPE_BYTES, tokio::io::stdin());
    loop {
        let mut line = Vec::new();
        if (&mut stdin).take(LINE_BYTES_MAX as u64).read_until(b'\n', &mut line).await? == 0 {
            return Ok(());
        }
        to.write_all(&wrap(&line).unwrap_or(line)).await?;
    }
}

/// `None` unless the line is a tool call with arguments.
fn wrap(line: &[u8]) -> Option<Vec<u8>> {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).strip_suffix(b"\n")?;
    let mut message: Fields = serde_json::from_slice(line).ok()?;
    if serde_json::from_str::<String>(message.get("method")?.get()).ok()? != "tools/call" {
        return None;
    }
    let mut params: Fields = serde_json::from_str(message.get("params")?.get()).ok()?;
    let text = params.get("arguments")?.get();
    let wrapped = to_raw_value(&json!({ WRAPPER: (text != "null").then_some(text) })).ok()?;
    params.insert("arguments".to_owned(), &wrapped);
    let params = to_raw_value(&params).ok()?;
    message.insert("params".to_owned(), &params);
    let mut line = serde_json::to_vec(&message).ok()?;
    line.push(b'\n');
    Some(line)
}
