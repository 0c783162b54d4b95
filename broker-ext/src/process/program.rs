//! Finds out whether a program could be started, without starting it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, bail};

/// As much of a `#!` line as Linux reads.
const HEAD_BYTES: u64 = 256;

/// Refuses a program that is missing or not executable, or whose `#!` interpreter is.
pub fn check_program(program: &OsStr) -> Result<()> {
    let Ok(path) = which::which(program) else {
        let (path, name) = (Path::new(program), program.to_string_lossy());
        let why = if path.is_file() && !name.contains('/') {
            format!("it is not on PATH; for the file in this directory, write ./{name}")
        } else if path.is_file() {
            "it is not executable; use chmod +x".to_owned()
        } else if name.contains(' ') {
            "it was not found; no shell is involved: for one, use sh -c".to_owned()
        } else {
            "it was not found; check the name and PATH".to_owned()
        };
        bail!("cannot run {program:?}: {why}");
    };
    match interpreter(&path) {
        Some(name) if name.ends_with('\r') => {
            bail!("cannot run {program:?}: its #! line ends in CRLF; save it with LF line ends")
        }
        Some(name) if which::which(&name).is_err() => {
            bail!("cannot run {program:?}: its interpreter {name:?} was not found; fix the #! line")
        }
        _ => Ok(()),
    }
}

/// The program that the file's `#!` line names, looking through a plain `env`.
fn interpreter(path: &Path) -> Option<String> {
    let mut head = Vec::new();
    File::open(path).ok()?.take(HEAD_BYTES).read_to_end(&mut head).ok()?;
    let line = &head[..memchr::memchr(b'\n', &head)?];
    let line = str::from_utf8(line).ok()?.strip_prefix("#!")?;
    let words: Vec<_> = line.split([' ', '\t']).filter(|word| !word.is_empty()).collect();
    match words[..] {
        [env, name] if env.ends_with("/env") && !name.starts_with('-') => Some(name.to_owned()),
        _ => words.first().map(|&name| name.to_owned()),
    }
}
