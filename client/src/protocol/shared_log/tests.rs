use data_encoding::HEXLOWER;

use super::*;

fn draft() -> Draft {
    Draft::new("ann", &Payload::from_json("42").unwrap(), 2).unwrap()
}

fn stored(record: &LogRecord) -> Head {
    let entry = Entry { revision: 1, value: Some(codec::encode(record)) };
    Head { version: record.version, entry }
}

#[test]
fn the_golden_entry_is_written_and_read_unchanged() {
    let golden = "86a17601a677726974657207a776657273696f6e01a6617574686f72a3616e6ea2617464\
                  a576616c756582a8656e636f64696e67a46a736f6ea464617461c4023432";
    let record = draft().after(&Head::default(), Time(100), Nonce(7)).unwrap();
    assert_eq!(HEXLOWER.encode(&codec::encode(&record)), golden);
    assert_eq!(LogRecord::decode(1, &stored(&record).entry), Ok(record));
    assert_eq!(Keys::of("a.b").unwrap().at(12), "shared_log.a=2Eb.12");
}

#[test]
fn the_golden_call_record_is_unchanged_and_a_damaged_one_means_the_whole_log() {
    let bytes = codec::encode(&call::CallRecord::new(5));
    assert_eq!(HEXLOWER.encode(&bytes), "82a17601a5616674657205");
    assert_eq!(Keys::of("a.b").unwrap().of_call(Nonce(7)), "append.a=2Eb.0000000000000007");
    let after = |value| call::CallRecord::after(&Entry { revision: 1, value: Some(value) });
    assert_eq!([after(bytes), after("junk".into())], [5, 0]);
}

#[test]
fn time_never_goes_back_and_a_newer_releases_log_is_left_alone() {
    let mut first = draft().after(&Head::default(), Time(100), Nonce(1)).unwrap();
    let second = draft().after(&stored(&first), Time(90), Nonce(2)).unwrap();
    assert_eq!((second.version, second.at), (2, Time(100)));
    first.requires.push("compaction".to_owned());
    let refused = draft().after(&stored(&first), Time(90), Nonce(2));
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Unsupported);
}

#[test]
fn the_search_finds_every_head_in_few_reads() {
    for head in (0..70).chain([1_000_000, u64::MAX]) {
        let (mut search, mut reads) = (Search::from(Head::default()), 0);
        while let Some(version) = search.question() {
            search.answer(version, Entry { revision: (version <= head).into(), value: None });
            reads += 1;
        }
        assert_eq!(search.head.version, head);
        assert!(reads <= 2 * (65 - head.leading_zeros()), "{reads} reads for {head}");
    }
}
