//! Each target on its seeds, and on the same few variants of them every time.

use std::panic::{AssertUnwindSafe, catch_unwind};

use data_encoding::HEXLOWER;

use super::*;
use crate::trust::verify_export;

fn try_out(target: &Target, variants: u64) {
    let seeds = target.seeds();
    let variants = (0..variants).zip(seeds.iter().cycle()).map(|(n, it)| target.mutate(it, n));
    for input in seeds.iter().cloned().chain(variants) {
        let ran = catch_unwind(AssertUnwindSafe(|| target.run(&input)));
        assert!(ran.is_ok(), "the input, in hex: {}", HEXLOWER.encode(&input));
    }
}

macro_rules! targets {
    ($($name:ident: $variants:expr,)*) => {
        mod holds_on_its_seeds_and_their_variants {
            $(#[test]
            fn $name() {
                super::try_out(&super::$name::TARGET, $variants);
            })*
        }
    };
}

targets! {
    backup: 60,
    calendar: 200,
    checkpoint: 500,
    export: 30,
    json: 500,
    record: 400,
    schedule: 60,
    task: 100,
    text: 500,
    trust: 30,
}

#[test]
fn checksums_and_signatures_do_not_keep_changed_files_out() {
    for seed in &backup::TARGET.seeds()[..2] {
        backup::check(&backup::mended(seed)).unwrap();
    }
    let file = export::signed([&*export::header(), r#""entry":{}"#].into_iter());
    assert_eq!(verify_export(&file, None, None).unwrap().entries, 1);
}
