//! A backup: the file as it is, and its parts as the frames of a file whose checksums are right.

use std::path::Path;

use bytes::Bytes;
use futures::FutureExt;
use sha2::{Digest, Sha256};

use super::fixtures::{NAMESPACE, NOW, SECRET, sealed};
use super::{Target, golden, parts, trust};
use crate::ErrorKind;
use crate::admin::BackupFile;
use crate::protocol::admin::backup::format::{
    Chain, Decoder, FIRST_WORK, Frame, LASTING, NUMBER_BYTES, PREAMBLE_BYTES, SUM_BYTES, Write,
};
use crate::protocol::admin::backup::plan::{Contents, Destination, Plan};
use crate::protocol::codec;
use crate::protocol::config::{Config, NamespaceOptions};
use crate::protocol::layout::{CONFIG_KEY, Namespace};
use crate::protocol::task::record::Nonce;
use crate::protocol::trust::charter::{CHARTER_KEY, Charter};
use crate::protocol::trust::said::NOTHING;

pub static TARGET: Target = Target::new(run, seeds);

fn run(input: &[u8]) {
    restore(input);
    restore(&mended(input));
}

fn resealed(body: Bytes) -> Bytes {
    match codec::decode_part(&body) {
        Ok(Frame::Write(write)) if write.key == CHARTER_KEY => {
            let value = sealed(CHARTER_KEY, NOTHING, &write.value);
            codec::encode(&Frame::Write(Write { value, ..write }))
        }
        _ => body,
    }
}

pub(super) fn mended(input: &[u8]) -> Vec<u8> {
    let (Chain(mut sum), mut file) = Chain::begin();
    for body in parts::split(input).into_iter().map(resealed) {
        let length = body.len() as u32;
        sum = Sha256::new().chain_update(sum).chain_update(&body).finalize().into();
        file.extend([&length.to_be_bytes()[..], &(!length).to_be_bytes(), &body, &sum].concat());
    }
    file
}

/// Of a file that has been found whole.
fn frames(file: &[u8]) -> Vec<Frame> {
    let (mut rest, mut frames) = (&file[PREAMBLE_BYTES..], Vec::new());
    while let Some((length, after)) = rest.split_first_chunk::<NUMBER_BYTES>() {
        let count = Decoder::rest(*length).unwrap();
        frames.push(codec::decode_part(&after[..count - SUM_BYTES]).unwrap());
        rest = &after[count..];
    }
    frames
}

pub(super) fn check(file: &[u8]) -> crate::Result<BackupFile> {
    BackupFile::check(Path::new(""), file).now_or_never().expect("bytes in memory are ready")
}

fn restore(file: &[u8]) {
    match check(file) {
        Ok(checked) => {
            assert_eq!(checked.info().bytes, file.len() as u64);
            replay(&checked.contents, &frames(file));
        }
        Err(why) => {
            let kinds = [ErrorKind::Corrupt, ErrorKind::Unsupported, ErrorKind::Untrusted];
            assert!(kinds.contains(&why.kind()), "{why:?}");
        }
    }
}

fn replay(contents: &Contents, frames: &[Frame]) {
    let name = &contents.head.namespace;
    let destination = Destination {
        namespace: &Namespace::parse(name).unwrap(),
        options: &NamespaceOptions::new(),
        secret: Some(&SECRET),
        pin: None,
        message_limit: 1 << 20,
    };
    let Ok(mut plan) = Plan::new(contents, &destination) else { return };
    let Ok(base) = plan.base(NOW, 0) else { return };
    base.checked_add(contents.survey.writes + 2).expect("every write gets a revision");

    let writes = frames.iter().filter_map(|frame| match frame {
        Frame::Write(write) => Some(write),
        _ => None,
    });
    let (work, others): (Vec<_>, Vec<_>) = writes.partition(|write| write.bucket >= FIRST_WORK);
    work.into_iter().for_each(|write| _ = plan.takes_work(write));
    others.into_iter().for_each(|write| _ = plan.revise(write, base, NOW, Nonce(1)));
    for (key, value) in plan.closing(base, NOW) {
        match key {
            CONFIG_KEY => codec::decode::<Config>(&value).unwrap().check().unwrap(),
            _ => drop(Charter::open(name, Some(&value), None).unwrap()),
        }
    }
}

/// The golden file, its frames, and those with the records that a restore revises.
fn seeds() -> Vec<Vec<u8>> {
    let file = golden::file(golden::BACKUP);
    let plain = frames(&file);
    let [Frame::Head(head), writes @ .., Frame::Cut(cut)] = &plain[..] else { unreachable!() };
    let (mut head, mut cut, mut revised) = (head.clone(), cut.clone(), writes.to_vec());
    for (key, value) in [
        ("lease.a", golden::records("lease/golden.hex").remove(0)),
        ("group.late", golden::records("topic/golden.txt").remove(1)),
        (CHARTER_KEY, codec::encode(&trust::charter())),
    ] {
        cut.ends[LASTING] += 1;
        let (revision, key, headers) = (cut.ends[LASTING], key.to_owned(), [].into());
        let write = Write { bucket: LASTING, revision, at: cut.at, key, headers, value };
        revised.push(Frame::Write(write));
    }
    NAMESPACE.clone_into(&mut head.namespace);
    let revised = [vec![Frame::Head(head)], revised, vec![Frame::Cut(cut)]].concat();
    let join = |frames: &[Frame]| parts::join(frames.iter().map(codec::encode));
    vec![join(&plain), join(&revised), file]
}
