//! The secrets that requests are signed with, and signing as in Standard Webhooks.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use data_encoding::{BASE64, BASE64_NOPAD};
use fencepost::input::read_text_file;
use ring::hmac;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

const KEY_BYTES_MIN: usize = 24;
const SECRETS_MAX: usize = 8;
const READ_AGAIN: Duration = Duration::from_secs(1);

/// Each of them signs every request, so that the agent may hold any one.
pub struct Secrets(Vec<(String, hmac::Key)>);

impl Secrets {
    pub fn from_variable(name: &str) -> Result<Self> {
        // The name is left out, in case the secret itself was given for it.
        let text = std::env::var(name).ok().context("the variable that it names is not set")?;
        Self::parse(text.split_whitespace())
    }

    pub fn from_file(path: &Path) -> Result<Self> {
        let text = read_text_file("secret file", path)?;
        let lines = text.lines().map(str::trim);
        Self::parse(lines.filter(|line| !line.is_empty() && !line.starts_with('#')))
            .with_context(|| path.display().to_string())
    }

    fn parse<'a>(texts: impl Iterator<Item = &'a str>) -> Result<Self> {
        let mut secrets = Vec::new();
        for (number, text) in (1..).zip(texts) {
            let text = text.strip_prefix("whsec_").unwrap_or(text).trim_end_matches('=');
            let key = BASE64_NOPAD.decode(text.as_bytes()).unwrap_or_default();
            if key.len() < KEY_BYTES_MIN {
                bail!(
                    "secret {number} is not whsec_ and the base64 of at least {KEY_BYTES_MIN} \
                     bytes; make one with: echo whsec_$(openssl rand -base64 32)"
                );
            }
            secrets.push((text.to_owned(), hmac::Key::new(hmac::HMAC_SHA256, &key)));
        }
        ensure!((1..=SECRETS_MAX).contains(&secrets.len()), "give 1 to {SECRETS_MAX} secrets");
        Ok(Self(secrets))
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(text, _)| text.as_str())
    }

    /// The value of `webhook-signature`.
    pub fn sign(&self, id: &str, timestamp: i64, body: &[u8]) -> String {
        let sign = |(_, key): &(String, hmac::Key)| {
            let mut signer = hmac::Context::with_key(key);
            signer.update(format!("{id}.{timestamp}.").as_bytes());
            signer.update(body);
            format!("v1,{}", BASE64.encode(signer.sign().as_ref()))
        };
        self.0.iter().map(sign).collect::<Vec<_>>().join(" ")
    }
}

/// Keeps `secrets` as the file has them, for as long as anyone uses them.
pub async fn follow(file: PathBuf, secrets: watch::Sender<Arc<Secrets>>) {
    let mut warned = false;
    while !secrets.is_closed() {
        sleep(READ_AGAIN).await;
        let file = file.clone();
        let Ok(read) = spawn_blocking(move || Secrets::from_file(&file)).await else { return };
        let again = std::mem::replace(&mut warned, read.is_err());
        match read {
            Ok(read) => _ = secrets.send_replace(Arc::new(read)),
            Err(_) if again => {}
            Err(cause) => tracing::warn!("signing with the earlier secrets: {cause:#}"),
        }
    }
}
