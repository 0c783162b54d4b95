//! Settings, pauses, tickets, records that were set aside, and a monitor's answer.

use bytes::Bytes;

use crate::fuzzing::checks::{read, rewritten, shown, spelled};
use crate::fuzzing::fixtures::{self, NOW, entry};
use crate::protocol::admin::alarm;
use crate::protocol::admin::pause::Pauses;
use crate::protocol::admin::roster::LiveWorker;
use crate::protocol::admin::status::{Counts, SubjectStatus};
use crate::protocol::codec;
use crate::protocol::config::{Config, NamespaceOptions};
use crate::protocol::subject::Pattern;
use crate::protocol::task::policy::Wishes;
use crate::protocol::task::priority::{Priority, Ticket, Worth};
use crate::protocol::trust::note::AsideRecord;

pub fn run(bytes: &Bytes) {
    if let Some(config) = read::<Config>(bytes) {
        let applied = NamespaceOptions::new().apply(Some(&config));
        assert_eq!(applied.is_ok(), config.check().is_ok());
        assert!(applied.is_err() || Wishes::default().settle(&config).is_ok());
        config.requiring_signatures().as_ref().map(rewritten);
    }
    if let Ok(mut pauses) = Pauses::open(fixtures::lenient(), &entry(1, bytes)) {
        pauses.patterns.values().for_each(|paused| spelled(paused.since));
        assert_eq!(pauses.hold("a.b"), pauses.holding("a.b").is_some());
        assert!(pause(&mut pauses).is_err() || pauses.hold("a.b"));
        rewritten(&pauses);
    }
    if read::<Ticket>(bytes).is_some() {
        assert_ne!(Ticket::worth(&entry(9, bytes), Priority::High, fixtures::task()), Worth::Valid);
    }
    if let Some(aside) = read::<AsideRecord>(bytes) {
        spelled(aside.at);
    }
    if let Ok(Counts { subjects, workers, .. }) = codec::decode_part(bytes) {
        for subject in &subjects {
            shown(&(subject, alarm::raise(subject, None, &fixtures::namespace())));
            shown(&Vec::from_iter(workers.iter().filter(|it| it.serves(&subject.subject))));
        }
    }
}

fn pause(pauses: &mut Pauses) -> crate::Result<()> {
    pauses.pause(&Pattern::parse("a.>")?, Some("why"), Some("ann".to_owned()), NOW)
}

pub fn seeds() -> Vec<Bytes> {
    let mut pauses = Pauses::default();
    pause(&mut pauses).unwrap();
    let subject = SubjectStatus {
        subject: "a.b".to_owned(),
        oldest_wait_seconds: Some(400.0),
        ..SubjectStatus::default()
    };
    let worker = LiveWorker { subject: "a.*".to_owned(), name: "w".to_owned(), slots: Some(1) };
    vec![
        codec::encode(&pauses),
        codec::encode(&Ticket::new(5)),
        codec::encode(&AsideRecord::new("key", &entry(1, &"junk".into()), "why", 9, NOW)),
        codec::encode(&Counts { subjects: vec![subject], workers: vec![worker], truncated: false }),
    ]
}
