//! An agent's private key, and its file.

use std::fmt;
use std::fs::{File, OpenOptions};
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;

use ed25519_dalek::SigningKey;

use crate::error::{Error, ErrorKind, Result};
use crate::protocol::trust::key::{PublicKey, parse_seed, spell_seed};

const FILE_BYTES_MAX: u64 = 64 * 1024;

/// An Ed25519 key pair, as a NATS user nkey. Clones are cheap, and `Debug` shows no secret.
#[derive(Clone)]
pub struct Identity(Arc<SigningKey>);

impl Identity {
    /// A new random identity. It counts once an [agent](crate::Client::agent) has its public key.
    pub fn generate() -> Self {
        Self(Arc::new(SigningKey::from_bytes(&rand::random())))
    }

    /// From an nkey seed: 58 characters that begin with `SU`.
    pub fn from_seed(seed: &str) -> Result<Self> {
        let refuse = |cause| Error::invalid(format!("bad seed: {cause}")).about("identity");
        Ok(Self(Arc::new(parse_seed(seed.trim()).map_err(refuse)?)))
    }

    /// Reads a key file: one seed, and any blank lines and `#` comments. On Unix, a file that
    /// others than its owner can read or write is refused.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let is_seed = |text: &str| {
            text.len() > 50
                && text.starts_with('S')
                && text.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'2'..=b'7'))
        };
        if path.to_str().map(str::trim).is_some_and(is_seed) {
            return Err(Error::invalid(
                "the identity must be the path of a key file, and not the seed itself",
            )
            .about("identity"));
        }
        let seed = read(path).and_then(|text| {
            let mut lines = text
                .split(['\r', '\n'])
                .map(str::trim)
                .filter(|line| !line.is_empty() && !line.starts_with('#'));
            match (lines.next(), lines.next()) {
                (None, _) => Err("it holds no seed".to_owned()),
                (Some(seed), None) => parse_seed(seed).map_err(|cause| cause.to_string()),
                _ => Err("it has more than one line that is no comment; a key file holds one seed"
                    .to_owned()),
            }
        });
        let refuse = |why| {
            Error::invalid(format!("cannot use the key file {path:?}: {why}")).about("identity")
        };
        Ok(Self(Arc::new(seed.map_err(refuse)?)))
    }

    /// Writes a new key file that only its owner can read. An existing file is never replaced.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let (path, mut options) = (path.as_ref(), OpenOptions::new());
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let text = format!("{}\n", spell_seed(&self.0)?);
        let written = options.write(true).create_new(true).open(path).and_then(|mut file| {
            let written = file.write_all(text.as_bytes()).and_then(|()| file.sync_all());
            written.inspect_err(|_| _ = std::fs::remove_file(path))
        });
        written.map_err(|cause| match cause.kind() {
            std::io::ErrorKind::AlreadyExists => Error::new(
                ErrorKind::Conflict,
                format!("{path:?} exists, and a key file is never replaced; choose another"),
            ),
            _ => {
                Error::new(ErrorKind::Other, format!("cannot write the key file {path:?}: {cause}"))
            }
        })
    }

    /// What others know it by.
    pub fn public_key(&self) -> PublicKey {
        PublicKey::of(&self.0)
    }

    pub(crate) fn secret(&self) -> &SigningKey {
        &self.0
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Identity({})", self.public_key())
    }
}

fn read(path: &Path) -> Result<String, String> {
    let file = File::open(path).map_err(|cause| cause.to_string())?;
    let about = file.metadata().map_err(|cause| cause.to_string())?;
    #[cfg(unix)]
    if about.is_file() {
        let mode = std::os::unix::fs::MetadataExt::mode(&about) & 0o777;
        // Kubernetes mounts a secret as root's, and lets the pod read it through a group.
        let is_roots = std::os::unix::fs::MetadataExt::uid(&about) == 0;
        if mode & if is_roots { 0o037 } else { 0o077 } != 0 {
            return Err(format!(
                "others have access to it (mode {mode:03o}); make it private with chmod 600"
            ));
        }
    }
    if about.is_dir() {
        return Err("it is a directory".to_owned());
    }
    let mut bytes = Vec::new();
    file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes).map_err(|cause| cause.to_string())?;
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(
            &rest.as_chunks().0.iter().map(|pair| unit(*pair)).collect::<Vec<_>>(),
        )
    };
    match &bytes[..] {
        _ if bytes.len() as u64 > FILE_BYTES_MAX => Err("it is too large to be one".to_owned()),
        [0xff, 0xfe, 0, 0, ..] | [0, 0, ..] => {
            Err("it is UTF-32 or binary; save it as UTF-8".to_owned())
        }
        [0xff, 0xfe, rest @ ..] | rest @ [_, 0, ..] => Ok(utf16(rest, u16::from_le_bytes)),
        [0xfe, 0xff, rest @ ..] | rest @ [0, ..] => Ok(utf16(rest, u16::from_be_bytes)),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => Ok(String::from_utf8_lossy(rest).into_owned()),
    }
}
