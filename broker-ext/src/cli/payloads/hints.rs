//! Guesses what someone meant by text that is not JSON.

use std::path::Path;

use fencepost_client::Payload;

/// `is_argument` says that the text was given on the command line itself.
pub fn for_bad_json(text: &str, is_argument: bool) -> Option<String> {
    let mut lines = text.lines().filter(|line| !line.trim().is_empty());
    let starts_with_value = lines.next().is_some_and(|line| Payload::from_json(line).is_ok());
    if is_argument && Path::new(text).is_file() {
        Some(format!("to read the file of that name, write @{text}"))
    } else if text.trim_start().starts_with("```") {
        Some("remove the Markdown code fence around the JSON".to_owned())
    } else if starts_with_value && lines.next().is_some() {
        Some("this looks like JSON Lines: for one task a line, add --lines".to_owned())
    } else if is_argument && text.starts_with(char::is_alphabetic) {
        Some(r#"for text, write '"in double quotes"' or add --raw"#.to_owned())
    } else {
        None
    }
}

/// Whether a line could be the first of an indented document.
pub fn opens_a_value(line: &str) -> bool {
    let line = line.trim();
    line.starts_with(['[', '{']) && line.ends_with(['[', '{'])
}

/// Whether `second` continues the value that `first` opens, rather than starting its own.
pub fn goes_on(first: &str, second: &str) -> bool {
    first.trim_end().ends_with('[') || second.starts_with([' ', '\t', '"'])
}
