//! Reads whole buckets out, and fills new ones.

mod follow;
mod refill;
mod staging;

pub(crate) use self::follow::{Seen as Followed, Source};
pub(crate) use self::staging::Staging;
pub(super) use self::staging::check_whole;
