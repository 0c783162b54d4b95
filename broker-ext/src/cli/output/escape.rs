//! Makes text safe to show in a terminal.

use std::fmt::Write;

/// Control characters, line separators, and the marks that reorder text.
fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
        )
}

/// The text on one line. The escapes are JSON's, so JSON text keeps its meaning.
pub fn line(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' => safe.push_str("\\n"),
            '\r' => safe.push_str("\\r"),
            '\t' => safe.push_str("\\t"),
            odd if is_unsafe(odd) => _ = write!(safe, "\\u{:04x}", u32::from(odd)),
            plain => safe.push(plain),
        }
    }
    safe
}

/// The text with its line ends kept.
pub fn lines(text: &str) -> String {
    text.split('\n').map(line).collect::<Vec<_>>().join("\n")
}

/// Compact JSON with the same value. JSON itself lets DEL, C1 controls and bidi marks through.
pub fn json(text: String) -> String {
    if text.contains(is_unsafe) { line(&text) } else { text }
}

/// At most `characters` of the text, with a mark where it was cut.
pub fn shorten(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRICKY: &str = "é\u{1b}[2J\r\n\u{7f}\u{9b}\u{202e}🦀";

    #[test]
    fn controls_and_bidi_marks_become_text() {
        assert_eq!(line(TRICKY), r"é\u001b[2J\r\n\u007f\u009b\u202e🦀");
        assert_eq!(lines("a\u{7}\nb"), "a\\u0007\nb");
    }

    #[test]
    fn json_keeps_its_value() {
        let text = json(serde_json::to_string(TRICKY).unwrap());
        assert!(!text.contains(is_unsafe));
        assert_eq!(serde_json::from_str::<String>(&text).unwrap(), TRICKY);
    }
}
