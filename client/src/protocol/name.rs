//! Names that users choose freely, as single tokens of a key.

use data_encoding::HEXUPPER;

use super::limits::NAME_BYTES_MAX;
use super::subject::is_plain;
use crate::error::{Error, Result, quote};

/// Encodes a name as one token that no other name has: each byte that isn't plain becomes `=` and
/// two hex digits. `what` says in an error what kind of name it is.
pub fn token(what: &str, name: &str) -> Result<String> {
    if !(1..=NAME_BYTES_MAX).contains(&name.len()) {
        let (name, size) = (quote(name), name.len());
        let message =
            format!("the {what} {name} has {size} bytes; it must have 1 to {NAME_BYTES_MAX}");
        return Err(Error::invalid(message).about("name"));
    }
    let mut token = String::with_capacity(name.len());
    for byte in name.bytes() {
        if is_plain(byte.into()) {
            token.push(byte.into());
        } else {
            token.push('=');
            HEXUPPER.encode_append(&[byte], &mut token);
        }
    }
    Ok(token)
}

/// The name that a token encodes, if it encodes one.
pub fn name(encoded: &str) -> Option<String> {
    let mut parts = encoded.split('=');
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (hex, plain) = part.as_bytes().split_at_checked(2)?;
        bytes.extend(HEXUPPER.decode(hex).ok()?);
        bytes.extend(plain);
    }
    String::from_utf8(bytes).ok().filter(|name| token("", name).is_ok_and(|own| own == encoded))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::protocol::testing::seeded;

    #[test]
    fn golden_tokens_and_refusals() {
        assert_eq!(token("name", "a/b c.*>=é").unwrap(), "a=2Fb=20c=2E=2A=3E=3D=C3=A9");
        assert!(token("lease name", "").unwrap_err().to_string().contains("lease name"));
        assert!(token("name", &"é".repeat(257)).unwrap_err().to_string().contains("514 bytes"));
        assert_eq!([name("=41"), name("a=2"), name("a.b")], [None, None, None]);
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn every_name_is_one_token_and_comes_back(text in prop::collection::vec(any::<char>(), 1..20)) {
            let text = String::from_iter(text);
            let encoded = token("name", &text).unwrap();
            prop_assert!(encoded.chars().all(|character| is_plain(character) || character == '='));
            prop_assert_eq!(name(&encoded), Some(text));
        }
    }
}
