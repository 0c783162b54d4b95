//! Stands in for async-nats' client, under its method names.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};

use async_nats::connection::State;
use async_nats::message::OutboundMessage;
use async_nats::{HeaderMap, ServerInfo, Statistics, StatusCode, Subject, SubscribeError};
use bytes::Bytes;
use fencepost_model::{MAX_PAYLOAD, Message};
use futures::Stream;
use tokio::sync::mpsc;

use super::machine::random;

/// What a client sends.
#[derive(Clone, Debug)]
pub enum Command {
    Publish(Message),
    Subscribe { id: u64, filter: String, group: Option<String> },
    Unsubscribe(u64),
}

#[derive(Clone, Debug, Default)]
pub struct Connection {
    port: Arc<Mutex<Port>>,
    statistics: Arc<Statistics>,
}

#[derive(Debug, Default)]
struct Port {
    is_connected: bool,
    sent: Vec<Command>,
    last_id: u64,
    subscriptions: BTreeMap<u64, (Command, mpsc::UnboundedSender<async_nats::Message>)>,
}

thread_local! {
    /// That of the process which is running.
    static CURRENT: RefCell<Connection> = RefCell::default();
}

/// The simulator's side.
impl Connection {
    pub fn current() -> Self {
        CURRENT.with_borrow(Self::clone)
    }

    pub(super) fn make_current(&self) {
        CURRENT.set(self.clone());
    }

    fn port(&self) -> MutexGuard<'_, Port> {
        self.port.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn take_sent(&self) -> Vec<Command> {
        std::mem::take(&mut self.port().sent)
    }

    pub(super) fn lose(&self) {
        self.port().is_connected = false;
    }

    /// Returns the subscriptions to make again.
    pub(super) fn establish(&self) -> Vec<Command> {
        self.statistics.connects.fetch_add(1, Ordering::Relaxed);
        let mut port = self.port();
        port.is_connected = true;
        port.subscriptions.values().map(|(command, _)| command.clone()).collect()
    }

    pub(super) fn deliver(&self, id: u64, message: Message) {
        let Message { subject, reply, status, headers: fields, payload } = message;
        let mut headers = HeaderMap::new();
        fields.into_iter().for_each(|(name, value)| headers.append(name, value));
        let message = async_nats::Message {
            subject: subject.into(),
            reply: reply.map(Subject::from),
            length: payload.len(),
            payload,
            headers: (!headers.is_empty()).then_some(headers),
            status: status.and_then(|(code, _)| StatusCode::from_u16(code).ok()),
            description: status.map(|(_, text)| text.to_owned()),
        };
        if let Some((_, subscriber)) = self.port().subscriptions.get(&id) {
            _ = subscriber.send(message);
        }
    }
}

/// The client's side.
impl Connection {
    pub fn new_inbox(&self) -> String {
        format!("_INBOX.{:016x}", random::<u64>())
    }

    pub fn connection_state(&self) -> State {
        if self.port().is_connected { State::Connected } else { State::Disconnected }
    }

    pub fn statistics(&self) -> &Statistics {
        &self.statistics
    }

    pub fn max_payload(&self) -> usize {
        MAX_PAYLOAD
    }

    pub fn server_info(&self) -> ServerInfo {
        let (version, max_payload) = ("2.12.0".to_owned(), MAX_PAYLOAD);
        ServerInfo { version, max_payload, jetstream: true, ..ServerInfo::default() }
    }

    pub fn try_server_info(&self) -> Option<ServerInfo> {
        Some(self.server_info())
    }

    pub async fn flush(&self) {}

    pub async fn subscribe(&self, filter: String) -> Result<Subscriber, SubscribeError> {
        Ok(self.listen(filter, None))
    }

    pub async fn queue_subscribe(
        &self,
        filter: String,
        group: String,
    ) -> Result<Subscriber, SubscribeError> {
        Ok(self.listen(filter, Some(group)))
    }

    fn listen(&self, filter: String, group: Option<String>) -> Subscriber {
        let (mut port, (sender, messages)) = (self.port(), mpsc::unbounded_channel());
        port.last_id += 1;
        let id = port.last_id;
        let command = Command::Subscribe { id, filter, group };
        port.sent.push(command.clone());
        port.subscriptions.insert(id, (command, sender));
        Subscriber { id, messages, connection: self.clone() }
    }

    pub async fn publish_message(&self, message: OutboundMessage) -> Result<(), &'static str> {
        let OutboundMessage { subject, reply, payload, headers } = message;
        let fields = headers.iter().flat_map(HeaderMap::iter);
        let mut headers: Vec<_> =
            fields.map(|(name, values)| (name.to_string(), values[0].to_string())).collect();
        headers.sort();
        let (subject, reply) = (subject.into_string(), reply.map(Subject::into_string));
        let message = Message { subject, reply, status: None, headers, payload };
        if message.payload.len() > MAX_PAYLOAD {
            return Err("max payload size exceeded");
        }
        self.port().sent.push(Command::Publish(message));
        Ok(())
    }

    pub async fn publish_with_reply_and_headers(
        &self,
        subject: Subject,
        reply: String,
        headers: HeaderMap,
        payload: Bytes,
    ) -> Result<(), &'static str> {
        let (reply, headers) = (Some(reply.into()), Some(headers));
        self.publish_message(OutboundMessage { subject, reply, payload, headers }).await
    }
}

pub struct Subscriber {
    id: u64,
    messages: mpsc::UnboundedReceiver<async_nats::Message>,
    connection: Connection,
}

impl Stream for Subscriber {
    type Item = async_nats::Message;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.messages.poll_recv(context)
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        let mut port = self.connection.port();
        port.subscriptions.remove(&self.id);
        port.sent.push(Command::Unsubscribe(self.id));
    }
}
