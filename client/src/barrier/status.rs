//! A barrier as its readers see it, in Rust and in JSON.

use std::time::SystemTime;

use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::error::Result;
use crate::json::{Rfc3339, content};
use crate::protocol::barrier::{Arrived, BarrierRecord, BarrierState};
use crate::protocol::payload::Payload;

/// A barrier at one moment. Times are the broker's, and RFC 3339 in JSON.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BarrierStatus {
    /// Its name.
    pub name: String,
    /// Where it stands.
    pub state: BarrierState,
    /// How many parties complete it.
    pub parties: u32,
    /// When it was opened.
    pub opened_at: SystemTime,
    /// When it expires, unless it is complete.
    pub deadline: SystemTime,
    /// Who has arrived, in order.
    pub arrivals: Vec<Arrival>,
    /// Who has not. Empty if the barrier knows only the number of its parties.
    pub missing: Vec<String>,
}

/// One party's arrival. In JSON, raw bytes appear as `value_base64`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Arrival {
    /// Who arrived.
    pub party: String,
    /// When it first did.
    pub at: SystemTime,
    /// What it brought.
    pub value: Option<Payload>,
}

impl BarrierStatus {
    pub(super) fn of(name: &str, record: &BarrierRecord) -> Result<Self> {
        let arrival = |came: &Arrived| {
            let value = came.value.as_ref().map(|body| body.open(body.data.clone())).transpose()?;
            Ok(Arrival { party: came.party.clone(), at: came.at.into(), value })
        };
        Ok(Self {
            name: name.to_owned(),
            state: record.state,
            parties: record.parties,
            opened_at: record.opened_at.into(),
            deadline: record.deadline().into(),
            arrivals: record.arrivals.iter().map(arrival).collect::<Result<_>>()?,
            missing: record.missing().cloned().collect(),
        })
    }

    /// Whether every party arrived in time.
    pub fn is_complete(&self) -> bool {
        self.state == BarrierState::Complete
    }
}

impl Serialize for BarrierStatus {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("name", &self.name)?;
        map.serialize_entry("state", &self.state)?;
        map.serialize_entry("parties", &self.parties)?;
        map.serialize_entry("opened_at", &Rfc3339(self.opened_at))?;
        map.serialize_entry("deadline", &Rfc3339(self.deadline))?;
        map.serialize_entry("arrivals", &self.arrivals)?;
        map.serialize_entry("missing", &self.missing)?;
        map.end()
    }
}

impl Serialize for Arrival {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("party", &self.party)?;
        map.serialize_entry("at", &Rfc3339(self.at))?;
        content(&mut map, "value", self.value.as_ref())?;
        map.end()
    }
}
