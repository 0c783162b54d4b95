//! The model, driven in this process and in its own time.

use std::collections::VecDeque;
use std::time::Duration;

use fencepost_model::{Connection, Fault, MAX_PAYLOAD, Message, Micros};

use super::{Broker, Subscription, Troubled};

const START: Micros = 1_800_000_000_000_000;

pub struct Model {
    broker: fencepost_model::Broker,
    replicas: usize,
    connection: Connection,
    /// Each subscription's connection and unread messages.
    inboxes: Vec<(Connection, VecDeque<Message>)>,
    /// What befalls every message.
    fault: Fault,
}

impl Model {
    pub fn new(replicas: usize) -> Self {
        let broker = fencepost_model::Broker::new(START);
        Self { broker, replicas, connection: 0, inboxes: Vec::new(), fault: Fault::None }
    }

    fn after(&self, span: Duration) -> Micros {
        self.broker.clock() + span.as_micros() as Micros
    }

    /// Goes to the next timer, as the simulator does, or to `end` if that is sooner.
    fn step(&mut self, end: Micros) {
        let next = self.broker.next_timer().map_or(end, |timer| timer.min(end));
        self.broker.advance(next.max(self.broker.clock() + 1));
    }
}

impl Broker for Model {
    fn replicas(&self) -> usize {
        self.replicas
    }

    async fn try_publish(&mut self, message: Message) -> bool {
        let fits = message.size() <= MAX_PAYLOAD;
        if fits {
            self.broker.publish(self.connection, message, self.fault);
        }
        fits
    }

    async fn subscribe(&mut self, filter: &str, group: Option<&str>) -> Subscription {
        let id = self.inboxes.len();
        self.inboxes.push((self.connection, VecDeque::new()));
        self.broker.subscribe(self.connection, id as u64, filter.into(), group.map(Into::into));
        Subscription(id)
    }

    async fn unsubscribe(&mut self, Subscription(id): Subscription) {
        self.broker.unsubscribe(self.inboxes[id].0, id as u64);
    }

    async fn next_within(&mut self, from: Subscription, limit: Duration) -> Option<Message> {
        let end = self.after(limit);
        loop {
            for (_, id, message) in self.broker.take_messages() {
                self.inboxes[id as usize].1.push_back(message);
            }
            let next = self.inboxes[from.0].1.pop_front();
            if next.is_some() || self.broker.clock() >= end {
                return next;
            }
            self.step(end);
        }
    }

    async fn connect_anew(&mut self) {
        self.connection += 1;
    }

    async fn pass(&mut self, span: Duration) {
        let end = self.after(span);
        while self.broker.clock() < end {
            self.step(end);
        }
    }

    fn elapsed(&self) -> Duration {
        Duration::from_micros(self.broker.clock() - START)
    }
}

impl Troubled for Model {
    async fn race(&mut self, rival: Message, write: Message) {
        self.broker.publish(self.connection, rival, Fault::None);
        self.broker.publish(self.connection, write, Fault::InFlight);
    }

    async fn change_bucket_leader(&mut self) {
        self.broker.change_leader(true);
    }

    async fn change_queue_leader(&mut self) {
        self.broker.change_leader(true);
    }

    async fn lose_quorum(&mut self) {
        self.fault = Fault::NoLeader;
    }

    async fn crash(&mut self) {
        self.broker.forget_acks(START);
    }
}
