//! The files in `deploy`, and the health check that they use.

mod compose;
mod kubernetes;
mod probe;

use std::path::{Path, PathBuf};

fn deploy(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("deploy").join(file)
}
