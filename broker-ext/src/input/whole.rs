//! Text that is small enough, or already in memory, to decode in one go.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use super::encoding::{CTRL_Z, Encoding};

const FILE_BYTES_MAX: u64 = 1024 * 1024;

/// The text without its marks, or what the bytes are instead and what to do about it.
pub fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>, &'static str> {
    fn unmarked(text: &str) -> &str {
        text.trim_start_matches('\u{feff}').trim_end_matches(char::from(CTRL_Z))
    }
    let text = match Encoding::detect(bytes)? {
        Encoding::Utf8 => str::from_utf8(bytes).ok().map(|text| unmarked(text).into()),
        utf16 => {
            let text = String::from_utf8(utf16.decode(&mut bytes.to_vec(), true));
            text.ok().map(|text| unmarked(&text).to_owned().into())
        }
    };
    text.ok_or("neither UTF-8 nor UTF-16 text: save it as UTF-8")
}

/// Reads a file of settings or secrets, which messages call `what`. They never quote it.
pub fn read_text_file(what: &str, path: &Path) -> Result<String> {
    let name = format!("the {what} {}", path.display());
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() as u64 <= FILE_BYTES_MAX, "{name} is larger than 1 MiB");
    let text = decode_text(&bytes).map_err(|instead| anyhow!("{name} is {instead}"))?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
