//! Hands a target of `fencepost_client::fuzzing` to libFuzzer. It builds only under `cargo fuzz`.

use std::fs;
use std::path::Path;

use fencepost_client::fuzzing::Target;

/// Writes the seeds to the folder where `cargo fuzz run` keeps the target's corpus.
pub fn sow(name: &str, target: &Target) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(name);
    fs::create_dir_all(&folder).expect("the corpus can be made");
    for (number, seed) in target.seeds().iter().enumerate() {
        fs::write(folder.join(format!("seed-{number}")), seed).expect("a seed can be written");
    }
}

/// Three mutations in four are the target's own, which know the format. The rest are libFuzzer's.
pub fn mutate(target: &Target, data: &mut [u8], size: usize, limit: usize, seed: u32) -> usize {
    let own = (!seed.is_multiple_of(4)).then(|| target.mutate(&data[..size], seed.into()));
    let Some(own) = own.filter(|own| own.len() <= limit) else {
        return libfuzzer_sys::fuzzer_mutate(data, size, limit);
    };
    data[..own.len()].copy_from_slice(&own);
    own.len()
}

/// Makes a program of the target with this name.
#[macro_export]
macro_rules! target {
    ($name:ident) => {
        use fencepost_client::fuzzing::$name::TARGET;

        libfuzzer_sys::fuzz_target!(init: $crate::sow(stringify!($name), &TARGET), |input: &[u8]| {
            TARGET.run(input);
        });

        libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, limit: usize, seed: u32| {
            $crate::mutate(&TARGET, data, size, limit, seed)
        });
    };
}
