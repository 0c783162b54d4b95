//! One attempt: posts the task, and turns the answer into the attempt's end.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use fencepost_client::{Attempt, Failure, Payload};
use hyper::Response;
use hyper::body::Incoming;
use tokio::sync::watch;
use tokio::time::timeout;

use super::answer::{self, Meaning};
use super::link::{self, Link};
use super::pace::Pace;
use super::request;
use super::secrets::Secrets;
use crate::duration;

/// Bounds on reading the body of an answer that is not a result.
const COMPLAINT_BYTES_MAX: usize = 64 << 10;
const COMPLAINT_WAIT: Duration = Duration::from_secs(5);

type Outcome = Result<Payload, Failure>;

pub struct Courier {
    pub link: Link,
    pub secrets: watch::Receiver<Arc<Secrets>>,
    pub pace: Pace,
    pub timeout: Duration,
    pub max_result_bytes: usize,
}

impl Courier {
    /// `limit` is the namespace's, on a result's size.
    pub async fn deliver(&self, payload: Payload, attempt: &Attempt, limit: usize) -> Outcome {
        tokio::select! {
            biased;
            // The agent may not notice, so it does not count as stopped.
            _ = attempt.cancelled() => Err(Failure::abandon("the request was aborted")),
            outcome = self.post(payload, attempt, limit.min(self.max_result_bytes)) => outcome,
        }
    }

    async fn post(&self, payload: Payload, attempt: &Attempt, limit: usize) -> Outcome {
        let hand_back = Failure::postpone(Duration::ZERO);
        // It was claimed just as the pause began.
        if self.pace.is_paused() {
            return Err(hand_back);
        }
        let mut connection = self.link.connect().await.map_err(|cause| {
            self.pace.pause(None, &format!("{cause:#}"));
            hand_back
        })?;
        let secrets = self.secrets.borrow().clone();
        let (headers, body) = request::build(payload, attempt, &secrets)?;
        let exchange = async {
            let answer = connection.post(headers, body).await;
            self.settle(answer.map_err(|cause| self.broken(&cause))?, limit, &secrets).await
        };
        timeout(self.timeout, exchange).await.unwrap_or_else(|_| {
            let waited = duration::exact(self.timeout);
            Err(Failure::retry(format!("the agent did not answer within {waited}")))
        })
    }

    async fn settle(&self, answer: Response<Incoming>, limit: usize, secrets: &Secrets) -> Outcome {
        let (head, body) = answer.into_parts();
        let said = format!("the agent answered {}", head.status);
        let meaning = answer::meaning(head.status);
        match meaning {
            Meaning::Busy => {
                let asked = answer::retry_after(&head.headers);
                return Err(Failure::postpone(self.pace.pause(asked, &said)));
            }
            Meaning::Astray => _ = self.pace.pause(None, &said),
            _ => self.pace.answered(),
        }
        if meaning == Meaning::Done {
            let body = link::read(body, limit).await.map_err(|cause| self.broken(&cause))?;
            let body = body.ok_or_else(|| format!("it is over the limit of {limit} bytes"));
            return body.and_then(|body| answer::result(&head.headers, body)).map_err(|why| {
                Failure::give_up(self.redact(format!("{said} with a bad result: {why}"), secrets))
            });
        }
        let body = timeout(COMPLAINT_WAIT, link::read(body, COMPLAINT_BYTES_MAX)).await;
        let body = body.ok().and_then(|read| read.ok()?).unwrap_or_default();
        let reason = match String::from_utf8_lossy(&body).trim() {
            "" => said,
            complaint => format!("{said}: {}", self.redact(complaint.to_owned(), secrets)),
        };
        Err(if meaning == Meaning::GiveUp {
            Failure::give_up(reason)
        } else {
            Failure::retry(reason)
        })
    }

    /// The task may be what killed the agent, so this attempt counts.
    fn broken(&self, cause: &anyhow::Error) -> Failure {
        let reason = format!("the connection to the agent broke: {cause:#}");
        self.pace.pause(None, &reason);
        Failure::retry(reason)
    }

    /// Error pages often repeat the request, and anyone may read a task's history.
    fn redact(&self, text: String, secrets: &Secrets) -> String {
        let from_url = self.link.address.private.iter().map(String::as_str);
        let mut private: Vec<_> = from_url.chain(secrets.texts()).collect();
        private.sort_by_key(|part| Reverse(part.len()));
        private.into_iter().fold(text, |text, part| text.replace(part, "[…]"))
    }
}
