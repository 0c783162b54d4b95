//! The demo's queue on bare JetStream, written the usual way: a work-queue stream,
//! confirmed publishes with a `Nats-Msg-Id`, a durable pull consumer, in-progress acks while the
//! handler runs, and a second stream that keeps the results.

use anyhow::{Result, anyhow};
use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{self, AckKind, Context, Message, stream};
use futures::StreamExt;
use tokio_util::sync::CancellationToken;

use super::part::{self, DISPATCHED, Part, Queue, READY, REQUEST, Role};
use super::{PATIENCE, TIMER, until};
use crate::cli::output;

const CONSUMER: &str = "workers";

pub async fn connect(url: &str) -> Result<Context> {
    let mut jetstream = jetstream::new(async_nats::connect(url).await?);
    jetstream.set_timeout(PATIENCE);
    Ok(jetstream)
}

/// Each stream has one subject, which is also its name.
pub async fn create(jetstream: &Context, subject: &str) -> Result<()> {
    let queue = stream::Config { retention: stream::RetentionPolicy::WorkQueue, ..config(subject) };
    let consumer = pull::Config {
        durable_name: Some(CONSUMER.to_owned()),
        ack_wait: TIMER,
        ..Default::default()
    };
    jetstream.create_stream(queue).await?.create_consumer(consumer).await?;
    jetstream.create_stream(config(&results_of(subject))).await?;
    Ok(())
}

pub async fn submit(part: &Part) -> Result<()> {
    publish_once(&connect(&part.url).await?, &part.subject).await?;
    output::print(DISPATCHED)
}

pub async fn work(part: &Part, cue: &CancellationToken) -> Result<()> {
    let jetstream = connect(&part.url).await?;
    let consumer: PullConsumer =
        jetstream.get_consumer_from_stream(CONSUMER, &part.subject).await?;
    output::print(READY)?;
    while let Some(pulled) = cue.run_until_cancelled(pull_one(&consumer)).await {
        let Some(message) = pulled? else { continue };
        let result = tokio::select! {
            result = handle(&jetstream, part, cue) => result?,
            trouble = keep_alive(&message) => return trouble,
        };
        let ack = async || message.double_ack().await.map_err(|cause| anyhow!(cause));
        let store = async || -> Result<()> {
            let (subject, content) = match part.role.reason() {
                Some(_) => (part::peer(&part.subject), REQUEST.into()),
                None => (results_of(&part.subject), result.clone().into()),
            };
            jetstream.publish(subject, content).await?.await?;
            Ok(())
        };
        let ack_first = part.queue == Queue::BareAckFirst;
        if ack_first {
            ack().await?
        } else {
            store().await?
        }
        if part.role == Role::DoomedWorker {
            part::hold(cue).await?;
        }
        if ack_first { store().await? } else { ack().await? }
    }
    Ok(())
}

async fn handle(jetstream: &Context, part: &Part, cue: &CancellationToken) -> Result<String> {
    let result = part::handle(part, cue).await?;
    if part.role == Role::Parent {
        let child = part::peer(&part.subject);
        publish_once(jetstream, &child).await?;
        while results(jetstream, &child).await?.is_empty() {
            tokio::time::sleep(TIMER / 10).await;
        }
    }
    Ok(result)
}

/// How many messages the queue has ever been given.
pub async fn published(jetstream: &Context, subject: &str) -> Result<u64> {
    Ok(jetstream.get_stream(subject).await?.cached_info().state.last_sequence)
}

pub async fn is_idle(jetstream: &Context, subject: &str) -> Result<bool> {
    Ok(jetstream.get_stream(subject).await?.cached_info().state.messages == 0)
}

/// Each stored result, after its place in the stream.
pub async fn results(jetstream: &Context, subject: &str) -> Result<Vec<(String, String)>> {
    let stream = jetstream.get_stream(results_of(subject)).await?;
    let mut results = Vec::new();
    for sequence in 1..=stream.cached_info().state.last_sequence {
        let payload = stream.get_raw_message(sequence).await?.payload;
        results.push((sequence.to_string(), String::from_utf8_lossy(&payload).into_owned()));
    }
    Ok(results)
}

/// Waits until the broker has forgotten a message id that it is given now.
pub async fn outlast_duplicate_window(jetstream: &Context, subject: &str) -> Result<()> {
    publish_once(jetstream, subject).await?;
    until("the duplicate window to pass", async || publish_once(jetstream, subject).await).await
}

/// Whether the broker took the request as new.
async fn publish_once(jetstream: &Context, subject: &str) -> Result<bool> {
    let message = PublishMessage::build().payload(REQUEST.into()).message_id(REQUEST);
    Ok(!jetstream.send_publish(subject.to_owned(), message).await?.await?.duplicate)
}

async fn pull_one(consumer: &PullConsumer) -> Result<Option<Message>> {
    let mut batch = consumer.batch().max_messages(1).expires(PATIENCE).messages().await?;
    batch.next().await.transpose().map_err(|cause| anyhow!(cause))
}

async fn keep_alive(message: &Message) -> Result<()> {
    loop {
        tokio::time::sleep(TIMER / 3).await;
        message.ack_with(AckKind::Progress).await.map_err(|cause| anyhow!(cause))?;
    }
}

fn config(subject: &str) -> stream::Config {
    let (name, subjects) = (subject.to_owned(), vec![subject.to_owned()]);
    stream::Config { name, subjects, duplicate_window: TIMER, ..Default::default() }
}

fn results_of(subject: &str) -> String {
    format!("{subject}-results")
}
