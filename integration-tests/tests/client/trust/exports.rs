//! An export that is tampered with. `export.jsonl` pins version 1 of the format.

use data_encoding::{BASE64, HEXLOWER};
use fencepost_client::trust::{VerifiedExport, verify_export};
use fencepost_client::{ErrorKind, Result};
use rmpv::Value;
use sha2::{Digest, Sha256};

use super::forger::Draft;
use super::team::Team;
use crate::support::refused;

const GOLDEN: &str = include_str!("export.jsonl");

fn verify(lines: &[impl AsRef<str>]) -> Result<VerifiedExport> {
    let file: String = lines.iter().flat_map(|line| [line.as_ref(), "\n"]).collect();
    verify_export(file.as_bytes(), None, None)
}

#[track_caller]
fn fails_at(outcome: Result<VerifiedExport>, line: usize, words: &str) {
    let error = outcome.unwrap_err().to_string();
    assert!(error.starts_with(&format!("line {line}: ")) && error.contains(words), "{error}");
}

/// Numbers and hashes the lines afresh, as docs/record.md says. Also returns the last hash.
fn chained(lines: &[impl AsRef<str>]) -> (Vec<String>, Vec<u8>) {
    let mut head = vec![0; 32];
    let link = |(n, line): (usize, &str)| {
        let fields = line.split_once(',').unwrap().1.rsplit_once(r#","hash""#).unwrap().0;
        let start = format!(r#"{{"n":{n},{fields}"#);
        head = Sha256::digest([&head, start.as_bytes()].concat()).to_vec();
        format!(r#"{start},"hash":"{}"}}"#, HEXLOWER.encode(&head))
    };
    (lines.iter().map(AsRef::as_ref).enumerate().map(link).collect(), head)
}

#[test]
fn the_golden_export_verifies_however_an_editor_has_saved_it() {
    let key = verify_export(GOLDEN.as_bytes(), None, None).unwrap().administrator.unwrap();
    let check = |file: &[u8]| verify_export(file, Some(key), Some(&key.to_string()));
    let verified = check(GOLDEN.as_bytes()).unwrap();
    assert_eq!((verified.entries, verified.proved, verified.signer_pinned), (21, 19, true));
    for end in ["\r\n", "\r", "\n\n", " \r\n\t\r\n"] {
        let copy = format!("\u{feff}{}", GOLDEN.replace('\n', end));
        assert_eq!(check(copy.as_bytes()).unwrap(), verified);
    }
    let utf16: Vec<_> = GOLDEN.encode_utf16().flat_map(u16::to_le_bytes).collect();
    refused(check(&utf16), ErrorKind::InvalidInput, "UTF-16");
    refused(check(b"\n"), ErrorKind::InvalidInput, "empty");
    let newer = GOLDEN.replacen(r#""version":1"#, r#""version":2"#, 1);
    refused(verify(&chained(&Vec::from_iter(newer.lines())).0), ErrorKind::Unsupported, "upgrade");
}

#[test]
fn changing_dropping_adding_moving_or_cutting_any_line_fails_at_that_line() {
    let lines: Vec<_> = GOLDEN.lines().collect();
    let last = lines.len() - 1;
    assert_eq!(chained(&lines).0, lines);
    for (index, line) in lines.iter().enumerate() {
        let (head, tail, number) = (&lines[..index], &lines[index + 1..], index + 1);
        let moved = if index == 0 { "header" } else { "dropped, added or moved" };
        let changed = line.replacen(r#","hash""#, r#","note":1,"hash""#, 1);
        let changed = [head, &[&changed], tail].concat();
        fails_at(verify(&changed), number, "was changed");
        let twice = [head, &[line, line], tail].concat();
        fails_at(verify(&twice), number + 1, "added");
        fails_at(verify(&[head, &[&line[..line.len() / 2]]].concat()), number, "cut short");
        // Hashing it all again gets as far as the signature.
        let why = if index == last { "more than the signature" } else { "for other lines" };
        fails_at(verify(&chained(&changed).0), last + 1, why);
        if index < last {
            let (dropped, swapped) =
                ([head, tail].concat(), [head, &[tail[0], line], &tail[1..]].concat());
            fails_at(verify(&dropped), number, moved);
            fails_at(verify(&swapped), number, moved);
            fails_at(verify(&lines[..number]), number, "cut short");
            for forged in [dropped, swapped, twice] {
                assert!(verify(&chained(&forged).0).is_err());
            }
        }
    }
}

#[test]
fn a_flipped_bit_fails_at_its_line() {
    for seed in 0..400_u32 {
        let random = Sha256::digest(seed.to_be_bytes());
        let place =
            u32::from_be_bytes(random[..4].try_into().unwrap()) as usize % (GOLDEN.len() - 1);
        let mut file = GOLDEN.as_bytes().to_vec();
        file[place] ^= 1 << (random[4] % 8);
        fails_at(verify_export(&file, None, None), GOLDEN[..place].matches('\n').count() + 1, "");
    }
}

#[tokio::test]
async fn another_agent_can_sign_a_file_again_but_cannot_put_words_in_a_mouth() {
    let team = Team::new().await;
    let forger = team.agent("forger").await;
    let task = team.admin().submit("sum", 41).instructions("Add.").await.unwrap();
    let file = String::from_utf8(task.log().await.unwrap().export().await.unwrap()).unwrap();
    let [header, entry, _] = Vec::from_iter(file.lines())[..] else { panic!("{file}") };
    let sign = |lines: &[&str]| {
        let draft = Draft {
            at: None,
            key: format!("export.{}", task.id()),
            said: chained(lines).1,
            record: Value::Nil,
        };
        let sealed = draft.signed(&forger.pair);
        let signature = BASE64.encode(&sealed[4..sealed.len() - 5]);
        chained(&[lines, &[&format!(r#"{{"n":0,"signature":"{signature}","hash""#)]].concat()).0
    };
    let emptied = sign(&[header]);
    let verified = verify(&emptied).unwrap();
    assert_eq!(
        (verified.signer.to_string().as_str(), verified.entries, verified.signer_pinned),
        ("forger", 0, false)
    );
    let pinned =
        verify_export(emptied.join("\n").as_bytes(), Some(team.administrator.public_key()), None);
    fails_at(pinned, 2, "not the pinned");

    for (from, to) in
        [(r#""value":41"#, r#""value":42"#), ("Add.", "Pay."), ("administrator", "forger")]
    {
        fails_at(
            verify(&sign(&[header, &entry.replace(from, to)])),
            2,
            "not what its author signed",
        );
    }
    let proof = entry.split(r#""proof":""#).nth(1).unwrap().split('"').next().unwrap();
    let altered = super::forger::replace(&BASE64.decode(proof.as_bytes()).unwrap(), "Add.", "Pay.");
    let both = entry.replace(proof, &BASE64.encode(&altered)).replace("Add.", "Pay.");
    fails_at(verify(&sign(&[header, &both])), 2, "its proof does not hold");
    let bare = entry.replace(&format!(r#","proof":"{proof}""#), "");
    fails_at(verify(&sign(&[header, &bare])), 2, "has no proof");

    // Inputs that are in a blob are listed, but on the signer's word.
    let large = team.admin().submit("sum", 1).instructions("x".repeat(200_000)).await.unwrap();
    let log = large.log().await.unwrap();
    assert_eq!(
        log.entries[0].instructions.as_ref().map(|text| (text.size, text.value.is_some())),
        Some((200_002, false))
    );
    assert_eq!(verify_export(&log.export().await.unwrap(), None, None).unwrap().partly_proved, 1);
}
