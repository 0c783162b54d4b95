//! One record, read as each kind that has no target of its own.

mod admin;
mod coordination;
mod run;
mod step;
mod topic;

use bytes::Bytes;

use super::{Target, golden, parts};

pub static TARGET: Target = Target::new(run, seeds);

fn run(input: &[u8]) {
    let Some(bytes) = parts::split(input).into_iter().next() else { return };
    let kinds: [fn(&Bytes); 5] = [admin::run, coordination::run, run::run, step::run, topic::run];
    kinds.into_iter().for_each(|read| read(&bytes));
}

fn seeds() -> Vec<Vec<u8>> {
    let one_each = ["task/tests/golden/config.hex", "step/step.hex", "step/checkpoint.hex"];
    let several = ["lease/golden.hex", "run/golden.txt", "topic/golden.txt"];
    let golden = several.into_iter().flat_map(golden::records).chain(one_each.map(golden::record));
    let made = [admin::seeds(), coordination::seeds(), run::seeds(), step::seeds()].concat();
    golden.chain(made).map(|record| parts::join([record])).collect()
}
