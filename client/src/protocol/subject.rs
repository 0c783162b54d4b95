//! Subjects, and the patterns that workers and listings match them with.

use super::limits::{SUBJECT_BYTES_MAX, SUBJECT_TOKENS_MAX};
use crate::error::{Error, Result, quote};

/// The first token of the subjects of subscriber groups' tasks.
pub const GROUP_TOKEN: &str = "_group";

/// The first token of the subjects of questions and joins, which no worker serves.
pub const RUN_TOKEN: &str = "_run";

fn begins_with(subject: &str, token: &str) -> bool {
    subject.strip_prefix(token).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Whether a subject, pattern or id is that of a subscriber group's tasks.
pub fn is_groups(subject: &str) -> bool {
    begins_with(subject, GROUP_TOKEN)
}

/// Whether a subject, pattern or id is that of questions or joins.
pub fn is_internal(subject: &str) -> bool {
    begins_with(subject, RUN_TOKEN)
}

/// Refuses a subject or pattern that users may neither write to nor serve.
pub fn check_unreserved(subject: &str) -> Result<()> {
    let (token, owner) = match subject {
        _ if is_groups(subject) => (GROUP_TOKEN, "subscriber groups"),
        _ if is_internal(subject) => (RUN_TOKEN, "questions and joins"),
        _ => return Ok(()),
    };
    let message = format!(
        "invalid subject {}: the first word {token} is reserved for {owner}",
        quote(subject)
    );
    Err(Error::invalid(message).about("subject"))
}

/// Whether a name may hold this character. All of them are plain in keys, subjects and file names.
pub fn is_plain(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '-' || character == '_'
}

/// Checks a subject that tasks are submitted to.
pub fn check_subject(subject: &str) -> Result<()> {
    check(subject, false)
}

/// Checks what a connection's reply subjects begin with.
pub fn check_inbox_prefix(prefix: &str) -> Result<()> {
    if check_subject(prefix).is_ok() && !begins_with(prefix, "fencepost") {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "invalid inbox prefix {}: use ASCII letters, digits, '-' and '_', as in _INBOX_writer, and \
         not the word fencepost",
        quote(prefix)
    )))
}

/// A subject in which `*` stands for one token and a final `>` for one or more.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern(String);

impl Pattern {
    pub fn parse(text: &str) -> Result<Self> {
        check(text, true).map(|()| Self(text.to_owned()))
    }

    pub fn parse_unreserved(text: &str) -> Result<Self> {
        check_unreserved(text).and_then(|()| Self::parse(text))
    }

    pub fn matches(&self, subject: &str) -> bool {
        matches(&self.0, subject)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The pattern for the ids of the tasks on these subjects, which are one token longer.
    pub fn ids(&self) -> String {
        match self.0.strip_suffix('>') {
            Some(prefix) => format!("{prefix}*.>"),
            None => format!("{}.*", self.0),
        }
    }
}

pub fn matches(pattern: &str, subject: &str) -> bool {
    let mut tokens = subject.split('.');
    for wanted in pattern.split('.') {
        match tokens.next() {
            Some(_) if wanted == ">" => return true,
            Some(token) if wanted == "*" || wanted == token => {}
            _ => return false,
        }
    }
    tokens.next().is_none()
}

/// Whether `pattern` matches every subject that `wanted` matches.
pub fn covers(pattern: &str, wanted: &str) -> bool {
    matches(pattern, wanted) && (pattern.ends_with('>') || !wanted.ends_with('>'))
}

/// Whether some subject matches both patterns.
pub fn overlap(first: &str, second: &str) -> bool {
    let (mut first, mut second) = (first.split('.'), second.split('.'));
    loop {
        match (first.next(), second.next()) {
            (None, None) | (Some(">"), Some(_)) | (Some(_), Some(">")) => return true,
            (Some(one), Some(other)) if one == other || one == "*" || other == "*" => {}
            _ => return false,
        }
    }
}

fn check(subject: &str, wildcards: bool) -> Result<()> {
    let refuse = |why: &str| {
        Err(Error::invalid(format!("invalid subject {}: {why}", quote(subject))).about("subject"))
    };
    if subject.is_empty() {
        return refuse("it is empty; use words joined by dots, such as research.summarize");
    }
    if subject.len() > SUBJECT_BYTES_MAX {
        return refuse(&format!("it is longer than {SUBJECT_BYTES_MAX} bytes"));
    }
    let count = subject.split(['.']).count();
    if count > SUBJECT_TOKENS_MAX {
        return refuse(&format!("it has more than {SUBJECT_TOKENS_MAX} tokens"));
    }
    for (index, token) in subject.split(['.']).enumerate() {
        match token {
            "" => return refuse("it has an empty token; dots go only between words"),
            "*" | ">" if !wildcards => {
                return refuse("a task's subject or an event's topic cannot have a wildcard");
            }
            ">" if index + 1 < count => return refuse("the wildcard '>' must come last"),
            "*" | ">" => {}
            _ => {
                if let Some(odd) = token.chars().find(|character| !is_plain(*character)) {
                    return refuse(&format!(
                        "{odd:?} is not allowed in a word; use ASCII letters, digits, '-' and '_'"
                    ));
                }
            }
        }
    }
    Ok(())
}
