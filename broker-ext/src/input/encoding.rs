//! Recognises an input's encoding and turns it into UTF-8.

pub(super) const CTRL_Z: u8 = 0x1a;
/// Stands in for broken UTF-16. It is never valid UTF-8, so only its line fails.
const BROKEN: u8 = 0xff;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Encoding {
    Utf8,
    Utf16Le,
    Utf16Be,
}

impl Encoding {
    /// Whether `start` is enough for [`detect`](Self::detect). A short first
    /// line is, so that a slow producer's line isn't held back.
    pub(super) fn can_detect(start: &[u8]) -> bool {
        start.len() >= 4
            || matches!(start, [1..0x80, b'\n' | b'\r', ..] | [1..=0xff, 1..=0xff, b'\n'])
    }

    /// The encoding, or what the input is instead and what to do about it.
    ///
    /// JSON starts with an ASCII character, so without a byte order mark the
    /// zero bytes around that character tell.
    pub(super) fn detect(start: &[u8]) -> Result<Self, &'static str> {
        match start {
            [0xff, 0xfe, 0, 0, ..]
            | [0, 0, 0xfe, 0xff, ..]
            | [1..0x80, 0, 0, 0, ..]
            | [0, 0, 0, 1..0x80, ..] => Err("UTF-32 text: save it as UTF-8"),
            [0x1f, 0x8b, ..] => Err("gzip data: decompress it first, as with gunzip -c"),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Err("zstd data: decompress it first"),
            [0xfd, b'7', b'z', b'X', ..] => Err("xz data: decompress it first"),
            [b'P', b'K', 3, 4, ..] => Err("a zip archive: unpack it first"),
            [0xff, 0xfe, ..] | [1..0x80, 0, ..] => Ok(Self::Utf16Le),
            [0xfe, 0xff, ..] | [0, 1..0x80, ..] => Ok(Self::Utf16Be),
            _ => Ok(Self::Utf8),
        }
    }

    /// Converts `raw`, leaving in it the start of a character that isn't whole yet.
    pub(super) fn decode(self, raw: &mut Vec<u8>, at_end: bool) -> Vec<u8> {
        let unit = match self {
            Self::Utf8 => return std::mem::take(raw),
            Self::Utf16Le => u16::from_le_bytes,
            Self::Utf16Be => u16::from_be_bytes,
        };
        let mut units: Vec<u16> = raw.as_chunks().0.iter().map(|&pair| unit(pair)).collect();
        if !at_end {
            units.pop_if(|last| (0xd800..0xdc00).contains(last));
        }
        raw.drain(..units.len() * 2);

        let mut utf8 = Vec::with_capacity(units.len());
        for character in char::decode_utf16(units) {
            match character {
                Ok(character) => utf8.extend(character.encode_utf8(&mut [0; 4]).as_bytes()),
                Err(_) => utf8.push(BROKEN),
            }
        }
        // DOS tools append Ctrl-Z as one byte, whatever the encoding.
        if at_end && raw.pop().is_some_and(|odd| odd != CTRL_Z) {
            utf8.push(BROKEN);
        }
        utf8
    }
}
