//! Reads a request's body, within bounds on its size, its pace and the memory of all bodies.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http_body_util::BodyExt;
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::{Instant, timeout_at};

use super::metrics::Counted;
use super::problem::{Code, Problem, Result};

/// Room for the fields around the content.
const ENVELOPE_BYTES: usize = 1 << 20;
/// A body up to this size is always taken. The bound on connections limits those.
const SMALL_BYTES: usize = 16 << 10;
const BUFFERED_BYTES_MAX: usize = 256 << 20;
const BYTES_PER_SECOND_MIN: usize = 16 << 10;

pub struct Reader<'a> {
    /// The namespace's limit on a payload.
    pub payload_bytes_max: usize,
    pub idle_timeout: Duration,
    /// The bytes that the larger bodies of this request's lane hold.
    pub buffered: &'a Gauge,
}

impl Reader<'_> {
    /// The body, and its share of the buffered bytes if it is not a small one.
    pub async fn read(&self, mut body: Body) -> Result<(Bytes, Option<Counted>)> {
        let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        let mut share = None;
        self.make_room(declared, &mut share)?;
        let (mut bytes, start) = (Vec::with_capacity(declared), Instant::now());
        while !body.is_end_stream() {
            let earned = Duration::from_secs((bytes.len() / BYTES_PER_SECOND_MIN) as u64);
            let deadline = Instant::now().min(start + earned) + self.idle_timeout;
            let frame = match timeout_at(deadline, body.frame()).await {
                Ok(Some(Ok(frame))) => frame,
                Ok(None) => break,
                Ok(Some(Err(_))) => {
                    let detail = "the body was cut short, or its chunks are malformed";
                    return Err(Problem::new(Code::InvalidInput, detail));
                }
                Err(_) => {
                    let detail = format!("the body came too slowly: {} bytes so far", bytes.len());
                    return Err(Problem::new(Code::Timeout, detail));
                }
            };
            let chunk = frame.into_data().unwrap_or_default();
            self.make_room(declared.max(bytes.len() + chunk.len()), &mut share)?;
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes.into(), share))
    }

    fn make_room(&self, size: usize, share: &mut Option<Counted>) -> Result<()> {
        let payload = self.payload_bytes_max;
        let limit = payload.div_ceil(3) * 4 + ENVELOPE_BYTES;
        if size > limit {
            let detail = format!(
                "the body is over the limit of {limit} bytes, which has room for content of \
                 {payload} bytes; send a reference to the data, or raise the limit with \
                 `fencepost init --max-payload`"
            );
            return Err(Problem::new(Code::TooLarge, detail));
        }
        if size <= SMALL_BYTES {
            return Ok(());
        }
        let share = share.get_or_insert_with(|| Counted::new(self.buffered, 0));
        if !share.grow_to(size, BUFFERED_BYTES_MAX.max(2 * limit)) {
            let detail = "too many large bodies are in flight; ask again shortly";
            return Err(Problem::new(Code::Overloaded, detail));
        }
        Ok(())
    }
}
