//! A whole input as one payload.

use anyhow::{Error, Result, anyhow, bail};

use super::source::Source;
use super::split::{LineError, Splitter};

/// The most input that one byte of text can take: CRLF in UTF-16.
const MAX_SHRINK: u64 = 4;
/// Room for the marks and final line ends, which aren't part of the text.
const TRAILER_BYTES: usize = 1024;

/// Reads the whole input as it is. Reading stops as soon as it passes `limit_bytes`.
pub async fn read_bytes(mut source: Source, limit_bytes: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(chunk) = source.chunk().await? {
        if chunk.len() > limit_bytes - bytes.len() {
            return Err(too_large(source.name(), source.total_bytes, limit_bytes));
        }
        bytes.extend(chunk);
    }
    Ok(bytes)
}

/// Reads the whole input as text, with LF line ends and no final one.
///
/// Reading stops as soon as the text passes `limit_bytes`, measured as UTF-8.
pub async fn read_payload(source: Source, limit_bytes: usize) -> Result<String> {
    let name = source.name().to_owned();
    let total_bytes = source.total_bytes;
    let too_large = || too_large(&name, total_bytes, limit_bytes);
    let most = limit_bytes.saturating_add(TRAILER_BYTES);
    if total_bytes.is_some_and(|total| total / MAX_SHRINK > most as u64) {
        return Err(too_large());
    }

    let mut splitter = Splitter::new(source);
    let mut text = String::new();
    // Line ends wait here until more text follows them.
    let mut line_ends = 0;
    loop {
        let room = limit_bytes.saturating_sub(text.len() + line_ends);
        match splitter.next(room).await? {
            None => break,
            Some(Err(LineError::TooLong { .. })) => return Err(too_large()),
            Some(Err(error)) => bail!("{name}, line {}: {error}", splitter.number),
            Some(Ok(line)) if splitter.number == 1 => text = line,
            Some(Ok(line)) if line.is_empty() => {}
            Some(Ok(line)) => {
                text.extend(std::iter::repeat_n('\n', std::mem::take(&mut line_ends)));
                text.push_str(&line);
            }
        }
        line_ends += 1;
        if text.len() + line_ends > most {
            return Err(too_large());
        }
    }
    if text.trim_ascii().is_empty() {
        bail!("{name} is empty: give a JSON value, such as {{}}");
    }
    Ok(text)
}

fn too_large(name: &str, total_bytes: Option<u64>, limit_bytes: usize) -> Error {
    let size = total_bytes.map_or(String::new(), |total| format!(" ({total} bytes)"));
    anyhow!(
        "{name}{size} is larger than the limit of {limit_bytes} bytes: send a reference to \
         the data, or use --lines if it holds one payload a line"
    )
}
