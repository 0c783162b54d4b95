//! Asks whichever monitor runs for its counts, and answers such questions.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, timeout};

use super::link::{Request, Silence};
use super::wire::Subscriber;
use super::{Store, nonce};
use crate::error::Result;

/// How long a monitor may be silent before the asker counts for itself.
const PATIENCE: Duration = Duration::from_secs(3);
const DENIAL_WAIT: Duration = Duration::from_millis(250);
/// It fits the smallest `max_payload`. Each piece begins with its number and the count of pieces.
const PIECE_BYTES: usize = 60_000;
const PIECES_MAX: u16 = 512;
const ANSWERED_AT_ONCE: usize = 256;

/// The questions that reach this monitor.
pub struct Inquiries {
    messages: Subscriber,
    /// An answer goes nowhere else, whatever the asker says.
    reply_prefix: String,
}

impl Store {
    /// `None` if no monitor answers.
    pub async fn inquire(&self) -> Option<Bytes> {
        let (link, subject) = (&self.api.link, self.namespace.status_subject());
        if link.denied(&subject).is_some() {
            return None;
        }
        let reply = format!("{subject}.{}", nonce());
        let mut pieces = link.subscribe(reply.clone()).await.ok()?;
        link.tell(subject.into(), Some(reply.into()), Bytes::new()).await;
        let mut whole = BytesMut::new();
        for expected in 0..PIECES_MAX {
            let piece = timeout(PATIENCE, pieces.next()).await.ok()??.payload;
            let ([a, b, c, d], rest) = piece.split_first_chunk()?;
            whole.extend_from_slice((u16::from_be_bytes([*a, *b]) == expected).then_some(rest)?);
            if expected + 1 == u16::from_be_bytes([*c, *d]) {
                return Some(whole.freeze());
            }
        }
        None
    }

    /// `None` if this user may not answer, and would only keep the question from one who may.
    pub async fn inquiries(&self) -> Result<Option<Inquiries>> {
        let (link, subject) = (&self.api.link, self.namespace.status_subject());
        let (reply_prefix, trial) = (format!("{subject}."), format!("{subject}.trial"));
        let trial =
            Request { subject: &trial.into(), headers: &[], body: &Bytes::new(), bulky: false };
        if let Err(Silence::Denied(_)) = link.request(&trial, Instant::now() + DENIAL_WAIT).await {
            return Ok(None);
        }
        let messages = link.subscribe_in_turn(subject, "monitors").await?;
        Ok(Some(Inquiries { messages, reply_prefix }))
    }

    /// An empty answer has the asker count for itself.
    pub async fn answer_inquiry(&self, reply: String, answer: &[u8]) {
        let pieces = answer.chunks(PIECE_BYTES);
        let count =
            u16::try_from(pieces.len()).ok().filter(|count| (1..=PIECES_MAX).contains(count));
        let Some(count) = count else {
            return self.api.link.tell(reply.into(), None, Bytes::new()).await;
        };
        for (number, piece) in (0_u16..).zip(pieces) {
            let body = [&number.to_be_bytes(), &count.to_be_bytes(), piece].concat();
            self.api.link.tell(reply.clone().into(), None, body.into()).await;
        }
    }
}

impl Inquiries {
    /// Waits for a question, and gives the reply subjects of all that have come.
    pub async fn next(&mut self) -> Option<Vec<String>> {
        let first = self.messages.next().await?;
        let more = std::iter::from_fn(|| self.messages.next().now_or_never().flatten());
        let asked = [first].into_iter().chain(more).take(ANSWERED_AT_ONCE);
        let replies = asked.filter_map(|message| Some(message.reply?.to_string()));
        Some(replies.filter(|reply| reply.starts_with(&self.reply_prefix)).collect())
    }
}
