//! Bearer tokens. Only their digests are kept.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use fencepost::input::read_text_file;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::access::{Caller, Verb};
use super::problem::{Code, Problem, Result};

/// A `[[token]]` table of the settings file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[token]] table")]
pub struct Entry {
    secret: Option<String>,
    secret_file: Option<PathBuf>,
    subjects: Option<Vec<String>>,
    verbs: Option<Vec<Verb>>,
}

#[derive(Default)]
pub struct Tokens(Vec<([u8; 32], Caller)>);

impl Tokens {
    /// `file` holds a token with no limits. The entries' files are relative to `base_dir`.
    pub fn load(file: Option<&Path>, entries: Vec<Entry>, base_dir: &Path) -> anyhow::Result<Self> {
        let mut tokens = Self::default();
        if let Some(path) = file {
            let added = tokens.add(&read_text_file("token file", path)?, Caller::UNLIMITED);
            added.with_context(|| format!("cannot use the token file {}", path.display()))?;
        }
        for (index, entry) in entries.into_iter().enumerate() {
            let added = tokens.add_entry(entry, base_dir);
            added.with_context(|| format!("cannot use [[token]] number {}", index + 1))?;
        }
        Ok(tokens)
    }

    fn add_entry(&mut self, entry: Entry, base_dir: &Path) -> anyhow::Result<()> {
        let secret = match (entry.secret, entry.secret_file) {
            (Some(secret), None) => secret,
            (None, Some(path)) => read_text_file("secret file", &base_dir.join(path))?,
            _ => bail!("give either secret or secret_file"),
        };
        self.add(&secret, Caller::limited(entry.subjects, entry.verbs)?)
    }

    fn add(&mut self, secret: &str, caller: Caller) -> anyhow::Result<()> {
        let secret = secret.trim();
        ensure!(!secret.is_empty(), "it is empty; make one with `openssl rand -hex 32`");
        ensure!(
            secret.bytes().all(|byte| byte.is_ascii_graphic()),
            "a token is one line of ASCII with no spaces; for several, use [[token]] in --config"
        );
        ensure!(self.find(secret).is_none(), "another token has the same secret");
        self.0.push((Sha256::digest(secret).into(), caller));
        Ok(())
    }

    pub fn are_required(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn identify(&self, headers: &HeaderMap) -> Result<Caller> {
        if !self.are_required() {
            return Ok(Caller::UNLIMITED);
        }
        let refuse = |detail| Problem::new(Code::Unauthorized, detail).about("Authorization");
        let given = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        match given.and_then(|value| value.split_once(' ')) {
            Some((scheme, secret)) if scheme.eq_ignore_ascii_case("Bearer") => {
                self.find(secret.trim()).ok_or_else(|| refuse("this sidecar has no such token"))
            }
            _ => Err(refuse("this sidecar needs a token: send `Authorization: Bearer TOKEN`")),
        }
    }

    /// Compares digests, and all of them, so the time tells nothing of a secret or of its length.
    fn find(&self, secret: &str) -> Option<Caller> {
        let digest = Sha256::digest(secret);
        let same = |known: &[u8; 32]| bool::from(known.ct_eq(&digest));
        let found = (self.0.iter())
            .fold(None, |found, (known, caller)| if same(known) { Some(caller) } else { found });
        found.cloned()
    }
}
