//! Keeps relative paths to scripts working in the scratch directory.
//!
//! Only a path that is certain to be run is pointed at the user's own file. Any other might be
//! written to, so a script that it names is copied.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};

/// Names the directory that the check was started in.
pub const ORIGIN: &str = "FENCEPOST_CHECK_ORIGIN";
const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ksh", "zsh"];
const INTERPRETERS: [&str; 6] = ["python", "node", "ruby", "perl", "php", "lua"];
const EXTENSIONS: [&str; 12] =
    ["sh", "bash", "py", "js", "mjs", "cjs", "ts", "rb", "pl", "php", "awk", "jq"];

pub struct Scripts {
    pub origin: PathBuf,
    to_copy: BTreeSet<PathBuf>,
}

impl Scripts {
    pub fn new(origin: PathBuf) -> Self {
        Self { origin, to_copy: BTreeSet::new() }
    }

    /// The same command, for another working directory.
    pub fn resolve(&mut self, argv: &[OsString]) -> Vec<OsString> {
        let words: Vec<_> = argv.iter().map(|word| word.to_string_lossy()).collect();
        let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
        let run = self.files_run(&words);
        let resolved = argv.iter().enumerate().map(|(index, word)| {
            if run.contains(&index) {
                return self.origin.join(word).into();
            }
            match (&words[..index], word.to_str()) {
                ([shell, .., flag], Some(script)) if is(shell, &SHELLS) && takes_code(flag) => {
                    self.resolve_shell(script).into()
                }
                _ => {
                    self.mention(words[index]);
                    word.clone()
                }
            }
        });
        resolved.collect()
    }

    fn resolve_shell(&mut self, script: &str) -> String {
        let plain = |character: char| character.is_alphanumeric() || "._-/".contains(character);
        let words: Vec<_> = script.trim_start().split(' ').collect();
        let leading = words.iter().take_while(|word| word.chars().all(plain)).count();
        let run = self.files_run(&words[..leading]);
        let mut resolved = Vec::new();
        for (index, word) in words.into_iter().enumerate() {
            if run.contains(&index) {
                resolved.push(format!("\"${ORIGIN}\"/{word}"));
            } else {
                word.split(|character| !plain(character)).for_each(|part| self.mention(part));
                resolved.push(word.to_owned());
            }
        }
        script.split(['\'', '"']).for_each(|quoted| {
            if quoted.contains(' ') {
                self.mention(quoted);
            }
        });
        resolved.join(" ")
    }

    /// The places of the program and of an interpreter's script, where they are relative paths.
    fn files_run(&self, words: &[&str]) -> Vec<usize> {
        let Some(program) = words.first() else { return Vec::new() };
        let mut places = Vec::from_iter(program.contains('/').then_some(0));
        if is(program, &SHELLS) || is(program, &INTERPRETERS) {
            let passed = |word: &str| word.starts_with('-') && !takes_code(word);
            places.extend((1..words.len()).find(|&index| !passed(words[index])));
        }
        places.retain(|&index| {
            Path::new(words[index]).is_relative() && self.origin.join(words[index]).is_file()
        });
        places
    }

    fn mention(&mut self, word: &str) {
        let path = Path::new(word);
        let below =
            path.components().all(|c| matches!(c, Component::Normal(_) | Component::CurDir));
        let Ok(file) = self.origin.join(path).metadata() else { return };
        let extension = path.extension().and_then(OsStr::to_str).unwrap_or_default();
        let runnable = file.permissions().mode() & 0o111 != 0 || EXTENSIONS.contains(&extension);
        if below && file.is_file() && runnable {
            self.to_copy.insert(path.to_owned());
        }
    }

    pub fn copy_into(&self, scratch: &Path) -> Result<()> {
        self.to_copy.iter().try_for_each(|path| {
            let copy = scratch.join(path);
            // Two spellings of one path must not trip over a read-only copy.
            if !copy.exists() {
                fs::create_dir_all(copy.parent().unwrap_or(scratch))
                    .and_then(|()| fs::copy(self.origin.join(path), &copy))
                    .with_context(|| format!("cannot copy {path:?} to the scratch directory"))?;
            }
            Ok(())
        })
    }
}

/// Whether the program is one of these, in any version.
fn is(program: &str, names: &[&str]) -> bool {
    let name = program.rsplit('/').next().unwrap_or(program);
    names.contains(&name.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.'))
}

/// Whether a flag such as `-c` or `-ec` says that code follows, and not a file.
fn takes_code(flag: &str) -> bool {
    flag.starts_with('-') && !flag.starts_with("--") && flag.ends_with(['c', 'm'])
}
