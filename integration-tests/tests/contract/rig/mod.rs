//! What a case can do to a broker, whether it is the model or a real one.

mod bucket;
mod model;
mod queue;
mod real;
mod requests;

use std::time::Duration;

pub use bucket::*;
pub use fencepost_model::Message;
pub use model::Model;
pub use queue::*;
pub use real::Real;
pub use requests::*;

/// Long enough to tell from no time at all.
pub const MOMENT: Duration = Duration::from_millis(100);
/// Longer than any test.
pub const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy)]
pub struct Subscription(usize);

/// Core NATS, and time.
pub trait Broker {
    /// How many copies a stream is to have.
    fn replicas(&self) -> usize;

    /// False if the message is too large to send.
    async fn try_publish(&mut self, message: Message) -> bool;

    async fn subscribe(&mut self, filter: &str, group: Option<&str>) -> Subscription;

    async fn unsubscribe(&mut self, subscription: Subscription);

    /// Lets time pass until a message comes, but no more than `limit`.
    async fn next_within(&mut self, from: Subscription, limit: Duration) -> Option<Message>;

    /// Goes on with a new connection. The old one stays open, with its subscriptions.
    async fn connect_anew(&mut self);

    async fn pass(&mut self, span: Duration);

    /// The time since the case began.
    fn elapsed(&self) -> Duration;
}

/// Troubles that the model is told of, and that a real broker is put through.
pub trait Troubled: Broker {
    /// Sends `write` right behind `rival`, which a real broker may or may not have committed by then.
    async fn race(&mut self, rival: Message, write: Message);

    /// Has the bucket's leader hand over.
    async fn change_bucket_leader(&mut self);

    /// Has the queue's leader hand over.
    async fn change_queue_leader(&mut self);

    /// Leaves the bucket with no leader, for good.
    async fn lose_quorum(&mut self);

    /// Kills the broker before the queue's state is on disk, and starts it again.
    async fn crash(&mut self);
}
