//! Input as people really save it.

use std::io::{self, Cursor, Read, Write};

use fencepost::input::{LineError, Lines, Source, read_payload};
use tokio::time::timeout;

use crate::support::{DEADLINE, assert_fails};

const CLEAN: &str = "{\"a\":\"é🦀\u{2028}\u{85}\"}\n\n\"\u{0a0d}\"\n3";

/// Hands out one byte a read, so that every boundary falls between chunks.
struct Trickle(Cursor<Vec<u8>>);

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(&mut buffer[..1])
    }
}

fn source(reader: impl Read + Send + 'static) -> Source {
    Source::from_reader("in.json", reader, None).unwrap()
}

fn whole(bytes: &[u8]) -> Source {
    source(Cursor::new(bytes.to_vec()))
}

fn trickled(bytes: &[u8]) -> Source {
    source(Trickle(Cursor::new(bytes.to_vec())))
}

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

/// Each line as `number:text` or `number!error`.
async fn listed(source: Source, limit: usize) -> Vec<String> {
    let mut lines = Lines::new(source, limit);
    let mut all = Vec::new();
    while let Some(line) = lines.next().await.unwrap() {
        all.push(match line.text {
            Ok(text) => format!("{}:{text}", line.number),
            Err(error) => format!("{}!{error}", line.number),
        });
    }
    all
}

#[tokio::test]
async fn every_way_of_saving_gives_the_clean_text() {
    let expected = ["1:{\"a\":\"é🦀\u{2028}\u{85}\"}", "3:\"\u{0a0d}\"", "4:3"];
    let mut files = Vec::new();
    for line_end in ["\n", "\r\n", "\r", "\r\n\u{feff}", "\n\x1a\u{feff}"] {
        for start in ["", "\u{feff}"] {
            for end in ["", line_end, "\x1a", "\r\n\x1a"] {
                let text = format!("{start}{}{end}", CLEAN.replace('\n', line_end));
                files.push(utf16(&text, u16::to_le_bytes));
                files.push([utf16(&text, u16::to_be_bytes), vec![0x1a]].concat());
                files.push(text.into_bytes());
            }
        }
    }
    for file in files {
        for open in [whole, trickled] {
            assert_eq!(listed(open(&file), 99).await, expected, "{file:?}");
            let payload = read_payload(open(&file), CLEAN.len()).await;
            assert_eq!(payload.unwrap(), CLEAN, "{file:?}");
            let over = read_payload(open(&file), CLEAN.len() - 1).await;
            assert_fails(over, &["larger than the limit"]);
        }
    }
}

#[tokio::test]
async fn other_formats_are_named() {
    for (bytes, name) in [
        (&b"\xff\xfe\0\0{\0\0\0"[..], "UTF-32"),
        (b"\0\0\xfe\xff\0\0\0{", "UTF-32"),
        (b"1\0\0\0", "UTF-32"),
        (b"\0\0\x001", "UTF-32"),
        (b"\x1f\x8b\x08\0\n\n", "gzip"),
        (b"PK\x03\x04", "zip"),
    ] {
        let parts = ["in.json, line 1", name];
        assert_fails(read_payload(trickled(bytes), 99).await, &parts);
        let mut lines = Lines::new(whole(bytes), 99);
        assert_fails(lines.next().await, &parts);
        assert_eq!(lines.next().await.unwrap(), None);
    }
    let payload = read_payload(whole(b"[\n\"caf\xe9\"]"), 99).await;
    assert_fails(payload, &["line 2", "0xE9 at column 5", "Windows-1252"]);
}

#[tokio::test]
async fn reading_goes_on_after_a_bad_line() {
    let long = "x".repeat(200_000);
    let file = [b"1\n\"\xe9\"\n \t\n", long.as_bytes(), b"\r\n\xff\xfe5\0\n123456\n12345"].concat();
    let lines = listed(whole(&file), 5).await;
    let starts = ["1:1", "2!invalid UTF-8", "4!longer", "5!found UTF-16", "6!longer", "7:12345"];
    assert_eq!(lines.len(), starts.len(), "{lines:?}");
    for (line, start) in lines.iter().zip(starts) {
        assert!(line.starts_with(start), "{line}");
    }

    let lines = listed(trickled(b"1\0\n\0\x3d\xd8\n\x003\0\n\x004"), 9).await;
    assert!(lines[1].starts_with("2!invalid UTF-16"), "{lines:?}");
    assert_eq!(lines[2], "3:3");
    assert!(lines[3].starts_with("4!invalid UTF-16"), "{lines:?}");
}

#[tokio::test]
async fn endless_input_is_refused_at_the_limit() {
    for byte in [b'x', b'\n'] {
        let payload = read_payload(source(io::repeat(byte)), 1000).await;
        assert_fails(payload, &["in.json", "limit of 1000 bytes"]);
    }
    let line = Lines::new(source(io::repeat(b'x')), 1000).next().await;
    let too_long = LineError::TooLong { limit_bytes: 1000 };
    assert_eq!(line.unwrap().unwrap().text, Err(too_long));

    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len(1 << 33).unwrap();
    let source = Source::open(&format!("@{}", huge.path().display())).await;
    assert_fails(read_payload(source.unwrap(), 1 << 26).await, &["8589934592 bytes"]);
}

#[tokio::test]
async fn a_line_arrives_before_its_pipe_closes() {
    let (reader, mut writer) = io::pipe().unwrap();
    let mut lines = Lines::new(source(reader), 99);
    for text in ["1", "2"] {
        writer.write_all(format!("{text}\r").as_bytes()).unwrap();
        let line = timeout(DEADLINE, lines.next()).await.unwrap().unwrap();
        assert_eq!(line.unwrap().text.unwrap(), text);
    }
}

#[tokio::test]
async fn progress_runs_from_nothing_to_the_file_s_size() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(&utf16("1\n2\n", u16::to_le_bytes)).unwrap();
    let source = Source::open(&format!("@{}", file.path().display())).await;
    let mut lines = Lines::new(source.unwrap(), 99);
    assert_eq!(lines.total_bytes(), Some(8));
    for consumed in [0, 4, 8, 8] {
        assert_eq!(lines.consumed_bytes(), consumed);
        lines.next().await.unwrap();
    }
}

#[tokio::test]
async fn arguments_that_name_nothing_are_explained() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().display();
    let missing = Source::open(&format!("@{path}/none.json")).await;
    assert_fails(missing, &["none.json does not exist"]);
    assert_fails(Source::open(&format!("@{path}")).await, &["is a directory"]);
    assert_fails(Source::open("@").await, &["names no file"]);
    for text in ["", " \r\n\n", "\u{feff}"] {
        let open = || async { Source::open(text).await.unwrap() };
        assert_fails(read_payload(open().await, 99).await, &["is empty"]);
        assert_fails(Lines::new(open().await, 99).next().await, &["is empty"]);
    }
    let literal = Source::open("-1").await.unwrap();
    assert_eq!(read_payload(literal, 99).await.unwrap(), "-1");
}
