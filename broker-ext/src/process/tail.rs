//! The last bytes of a stream, as text.

#[derive(Debug)]
pub(crate) struct Tail {
    bytes: Vec<u8>,
    limit: usize,
}

impl Tail {
    pub(crate) fn new(limit_bytes: usize) -> Self {
        Self { bytes: Vec::new(), limit: limit_bytes }
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        // Three spare bytes keep whole the character that the cut in `text` may fall in.
        let excess = self.bytes.len().saturating_sub(self.limit + 3);
        self.bytes.drain(..excess);
    }

    /// At most the limit in bytes, starting on a character boundary.
    pub(crate) fn text(&self) -> String {
        let text = String::from_utf8_lossy(&self.bytes);
        let start = text.ceil_char_boundary(text.len().saturating_sub(self.limit));
        text[start..].to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::Tail;

    #[test]
    fn keeps_whole_characters_wherever_the_cut_falls() {
        for limit in 0..16 {
            let mut tail = Tail::new(limit);
            tail.push("🦀".repeat(10).as_bytes());
            assert_eq!(tail.text(), "🦀".repeat(limit / 4));
        }
    }

    #[test]
    fn binary_output_stays_within_the_limit() {
        let mut tail = Tail::new(10);
        tail.push(&[0xff; 100]);
        assert_eq!(tail.text(), "\u{fffd}".repeat(3));
    }
}
