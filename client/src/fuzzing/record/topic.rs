//! Events and groups, each with the golden one of the other kind.

use std::sync::LazyLock;

use bytes::Bytes;

use crate::fuzzing::checks::{opened, rewritten, spelled};
use crate::fuzzing::fixtures::{self, NOW, entry};
use crate::fuzzing::{golden, task};
use crate::protocol::config::Config;
use crate::protocol::layout::EVENT_PREFIX;
use crate::protocol::task::policy::Wishes;
use crate::protocol::task::record::Nonce;
use crate::protocol::topic::event::StoredEvent;
use crate::protocol::topic::group::{self, GroupRecord, Request};
use crate::protocol::trust::judge::Intent;

static GOLDEN: LazyLock<(StoredEvent, GroupRecord)> = LazyLock::new(|| {
    let (lines, records) = (golden::lines("topic/golden.txt"), golden::records("topic/golden.txt"));
    let id = lines[0].strip_prefix(EVENT_PREFIX).unwrap().parse().unwrap();
    let event = StoredEvent::decode(&id, &entry(1, &records[0])).unwrap().unwrap();
    (event, GroupRecord::decode(&entry(1, &records[1])).unwrap().unwrap())
});

pub fn run(bytes: &Bytes) {
    let ((event, group), entry) = (&*GOLDEN, entry(1, bytes));
    if let Ok(Some(event)) = fixtures::lenient().event(&event.said.id, &entry, Intent::Read) {
        spelled(event.said.at);
        opened(&event.said.payload);
        relay(&event, group);
    }
    if let Ok(Some(group)) = GroupRecord::decode(&entry) {
        spelled(group.created_at);
        relay(event, &group);
        let (name, pattern) = (group.name.clone(), group.pattern.clone());
        let wishes = Wishes { attempts: Some(2), ..Wishes::default() };
        let request = Request { name, pattern, only_new: false, wishes };
        request.amend(&group, &Config::default(), Nonce(1)).ok().flatten().as_ref().map(rewritten);
    }
}

fn relay(event: &StoredEvent, group: &GroupRecord) {
    let config = Config::default();
    _ = (group.takes(event, &config), group::needs_own_blob(event, &config, NOW));
    _ = group::has_lapsed(event, &config, NOW);
    let made = group.task(event, event.said.payload.clone(), &config, NOW);
    let record = rewritten(&made.expect("a readable group makes tasks").record);
    task::decode(&record).expect("a group's task can be read");
}
