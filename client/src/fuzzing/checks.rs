//! The promises that several targets check.

use std::time::SystemTime;

use bytes::Bytes;
use serde::Serialize;

use crate::json::Rfc3339;
use crate::protocol::codec::{self, Record};
use crate::protocol::payload::{Body, Payload};
use crate::protocol::time::Time;

/// Decodes a record, and checks that it survives being written again.
pub fn read<T: Record>(bytes: &[u8]) -> Option<T> {
    codec::decode(bytes).ok().inspect(|record| _ = rewritten(record))
}

/// What is written can be read, and then writes the same bytes. Bytes are compared, since an
/// unknown field may hold a NaN.
pub fn rewritten<T: Record>(record: &T) -> Bytes {
    let written = codec::encode(record);
    let again: T = codec::decode(&written).expect("a written record can be read");
    assert_eq!(codec::encode(&again), written);
    written
}

/// Every view of stored data has a JSON form.
pub fn shown(view: &impl Serialize) -> String {
    serde_json::to_string(view).expect("a view has a JSON form")
}

/// A stored time is shown in RFC 3339, and is exact unless it is too late for that.
pub fn spelled(time: Time) {
    let text = shown(&Rfc3339(time.into()));
    let again = Time::parse(text.trim_matches('"')).expect("a shown time can be read");
    assert_eq!(SystemTime::from(again), SystemTime::from(time));
}

/// The content of an inline body. If it is JSON, another parser must take it too.
pub fn opened(body: &Body) -> Option<Payload> {
    let payload = body.open(body.data.clone()).ok()?;
    if let Some(text) = payload.as_json() {
        serde_json::from_str::<&serde_json::value::RawValue>(text).expect("opened JSON is JSON");
    }
    Some(payload)
}
