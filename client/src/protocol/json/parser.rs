//! Checks JSON text and rewrites it compactly or canonically, in one pass.
//!
//! `serde_json` cannot do this job: it hides duplicate keys and a number's spelling, and a feature
//! that any other crate in the user's build may turn on changes how it reports numbers. An id must
//! not depend on that.

use std::borrow::Cow;
use std::fmt::Write;
use std::ops::Range;

use crate::error::{Error, Result, quote};
use crate::protocol::limits::NESTING_MAX;

/// The text without white space. Key order and the spelling of values are kept.
pub fn compact(text: &str) -> Result<String> {
    Parser::run(text, false)
}

/// The RFC 8785 form of the text, except that 64-bit integers keep their exact digits.
pub fn canonical(text: &str) -> Result<String> {
    Parser::run(text, true)
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    canonical: bool,
    out: String,
}

struct Member<'a> {
    key: Cow<'a, str>,
    read_at: usize,
    written: Range<usize>,
}

impl<'a> Parser<'a> {
    fn run(text: &'a str, canonical: bool) -> Result<String> {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let mut parser = Self { text, at: 0, canonical, out: String::with_capacity(text.len()) };
        parser.value(0)?;
        match parser.next_token() {
            None => Ok(parser.out),
            Some(_) => Err(parser.expected("the end of the text after one value")),
        }
    }

    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn next_token(&mut self) -> Option<u8> {
        while matches!(self.peek(), Some(b' ' | b'\t' | b'\r' | b'\n')) {
            self.at += 1;
        }
        self.peek()
    }

    /// Copies the next token to the output if it is this punctuation mark.
    fn copy(&mut self, mark: u8) -> bool {
        let found = self.next_token() == Some(mark);
        if found {
            self.at += 1;
            self.out.push(char::from(mark));
        }
        found
    }

    fn value(&mut self, depth: usize) -> Result<()> {
        match self.next_token() {
            Some(b'{' | b'[') if depth == NESTING_MAX => {
                Err(self.error(self.at, &format!("nesting is deeper than {NESTING_MAX} levels")))
            }
            Some(b'{') => self.object(depth + 1),
            Some(b'[') => self.array(depth + 1),
            Some(b'"') => self.string().map(drop),
            Some(b'-' | b'0'..=b'9') => self.number(),
            _ => {
                let rest = &self.text[self.at..];
                let word = ["null", "true", "false"].into_iter().find(|w| rest.starts_with(w));
                let word = word.ok_or_else(|| self.expected("a value"))?;
                self.at += word.len();
                self.out.push_str(word);
                Ok(())
            }
        }
    }

    fn array(&mut self, depth: usize) -> Result<()> {
        self.copy(b'[');
        if self.copy(b']') {
            return Ok(());
        }
        loop {
            self.value(depth)?;
            if self.copy(b']') {
                return Ok(());
            }
            if !self.copy(b',') {
                return Err(self.expected("',' or ']'"));
            }
        }
    }

    fn object(&mut self, depth: usize) -> Result<()> {
        self.copy(b'{');
        if self.copy(b'}') {
            return Ok(());
        }
        let start = self.out.len();
        let mut members = Vec::new();
        loop {
            if self.next_token() != Some(b'"') {
                return Err(self.expected("a key in double quotes"));
            }
            let (read_at, written_at) = (self.at, self.out.len());
            let key = self.string()?;
            if !self.copy(b':') {
                return Err(self.expected("':'"));
            }
            self.value(depth)?;
            members.push(Member { key, read_at, written: written_at..self.out.len() });
            if !self.copy(b',') {
                break;
            }
        }
        self.order(start, members)?;
        if self.copy(b'}') { Ok(()) } else { Err(self.expected("',' or '}'")) }
    }

    /// Refuses duplicate keys, and sorts the members written from `start` on if the form asks.
    fn order(&mut self, start: usize, mut members: Vec<Member<'a>>) -> Result<()> {
        members.sort_by(|a, b| a.key.encode_utf16().cmp(b.key.encode_utf16()));
        if let Some([_, again]) = members.array_windows().find(|[a, b]| a.key == b.key) {
            return Err(self.error(again.read_at, &format!("duplicate key {}", quote(&again.key))));
        }
        if self.canonical && !members.is_sorted_by_key(|member| member.read_at) {
            let unsorted = self.out.split_off(start);
            for Member { written, .. } in members {
                self.out.push_str(&unsorted[written.start - start..written.end - start]);
                self.out.push(',');
            }
            self.out.pop();
        }
        Ok(())
    }

    fn string(&mut self) -> Result<Cow<'a, str>> {
        let start = self.at;
        self.at += 1;
        let mut value = Cow::Borrowed(self.plain_run());
        while !self.eat(b'"') {
            match self.peek() {
                Some(b'\\') => {
                    let escaped = self.escape()?;
                    value.to_mut().push(escaped);
                    value.to_mut().push_str(self.plain_run());
                }
                Some(_) => return Err(self.expected("an escape such as \\n in a string")),
                None => return Err(self.error(start, "this string is never closed")),
            }
        }
        match &value {
            Cow::Owned(unescaped) if self.canonical => write_string(&mut self.out, unescaped),
            _ => self.out.push_str(&self.text[start..self.at]),
        }
        Ok(value)
    }

    fn plain_run(&mut self) -> &'a str {
        let rest = &self.text[self.at..];
        let is_special = |byte: &u8| (*byte == b'"') | (*byte == b'\\') | (*byte < 0x20);
        // Testing whole blocks with no early exit lets the compiler use vector instructions.
        let is_plain =
            |block: &&[u8; 16]| !block.iter().fold(false, |any, byte| any | is_special(byte));
        let skipped = 16 * rest.as_bytes().as_chunks().0.iter().take_while(is_plain).count();
        let length = skipped
            + rest.as_bytes()[skipped..].iter().take_while(|byte| !is_special(byte)).count();
        self.at += length;
        &rest[..length]
    }

    fn escape(&mut self) -> Result<char> {
        let start = self.at;
        self.at += 1;
        let simple = match self.peek() {
            Some(byte @ (b'"' | b'\\' | b'/')) => char::from(byte),
            Some(b'b') => '\u{8}',
            Some(b'f') => '\u{c}',
            Some(b'n') => '\n',
            Some(b'r') => '\r',
            Some(b't') => '\t',
            Some(b'u') => {
                let first = self.code_unit()?;
                let paired =
                    (0xd800..0xdc00).contains(&first) && self.text[self.at..].starts_with("\\u");
                self.at += usize::from(paired);
                let second = paired.then(|| self.code_unit()).transpose()?;
                let decoded = char::decode_utf16([first].into_iter().chain(second)).next();
                let lone = || self.error(start, "half of a surrogate pair is not a character");
                return decoded.and_then(Result::ok).ok_or_else(lone);
            }
            _ => return Err(self.expected("one of \" \\ / b f n r t u after a backslash")),
        };
        self.at += 1;
        Ok(simple)
    }

    /// Reads `uXXXX`.
    fn code_unit(&mut self) -> Result<u16> {
        let digits = self.text.get(self.at + 1..self.at + 5);
        let unit = digits
            .filter(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()))
            .and_then(|digits| u16::from_str_radix(digits, 16).ok())
            .ok_or_else(|| self.error(self.at, "\\u needs four hexadecimal digits"))?;
        self.at += 5;
        Ok(unit)
    }

    fn digits(&mut self) -> Result<()> {
        let count = self.text[self.at..].bytes().take_while(u8::is_ascii_digit).count();
        self.at += count;
        if count == 0 { Err(self.expected("a digit")) } else { Ok(()) }
    }

    fn number(&mut self) -> Result<()> {
        let start = self.at;
        self.eat(b'-');
        if !self.eat(b'0') {
            self.digits()?;
        }
        let integer_end = self.at;
        if self.eat(b'.') {
            self.digits()?;
        }
        if self.eat(b'e') || self.eat(b'E') {
            let _signed = self.eat(b'+') || self.eat(b'-');
            self.digits()?;
        }
        let literal = &self.text[start..self.at];
        let integer = self.at == integer_end;
        let exact = || literal.parse::<i64>().is_ok() || literal.parse::<u64>().is_ok();
        if integer && literal != "-0" && exact() {
            self.out.push_str(literal);
            return Ok(());
        }
        let refuse = |why| self.error(start, &format!("the number {} {why}", quote(literal)));
        let double = literal.parse::<f64>().ok().filter(|double| double.is_finite());
        let double =
            double.ok_or_else(|| refuse("is too large to be finite; send it as a string"))?;
        let mut buffer = ryu_js::Buffer::new();
        let spelled = buffer.format_finite(double);
        if integer && literal != "-0" && spelled != literal {
            return Err(refuse("is wider than 64 bits and would lose digits; send it as a string"));
        }
        self.out.push_str(if self.canonical { spelled } else { literal });
        Ok(())
    }

    fn expected(&self, what: &str) -> Error {
        let rest = &self.text[self.at..];
        let found = match rest.chars().next() {
            None => "the end of the text".to_owned(),
            Some(_) if rest.starts_with("NaN") || rest.starts_with("Infinity") => {
                "a number that is not finite".to_owned()
            }
            Some('/') => "a comment, which JSON does not allow".to_owned(),
            Some(mark @ ('\'' | '‘' | '’' | '“' | '”')) => {
                format!("{mark} (JSON takes straight double quotes)")
            }
            Some(other) => format!("{other:?}"),
        };
        self.error(self.at, &format!("expected {what}, found {found}"))
    }

    fn error(&self, at: usize, why: &str) -> Error {
        let before = &self.text[..at];
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        let line = if self.text.contains('\n') {
            format!("line {}, ", before.bytes().filter(|byte| *byte == b'\n').count() + 1)
        } else {
            String::new()
        };
        Error::invalid(format!("invalid JSON at {line}column {column}: {why}"))
    }
}

/// Writes a string with only the escapes that RFC 8785 requires.
pub(super) fn write_string(out: &mut String, value: &str) {
    out.push('"');
    for character in value.chars() {
        match character {
            '"' => out.push_str("\\\""),
            '\\' => out.push_str("\\\\"),
            '\u{8}' => out.push_str("\\b"),
            '\u{c}' => out.push_str("\\f"),
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            '\0'..' ' => _ = write!(out, "\\u{:04x}", u32::from(character)),
            _ => out.push(character),
        }
    }
    out.push('"');
}
