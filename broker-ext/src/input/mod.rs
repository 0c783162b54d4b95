//! Reads a PAYLOAD argument: JSON text, `@FILE`, or `-` for stdin.
//!
//! Byte order marks, Ctrl-Z, CRLF, lone CR and UTF-16 all give the text that a
//! clean UTF-8 file would. Anything else is refused by name. The text is not
//! parsed.

mod encoding;
mod lines;
mod payload;
mod source;
mod split;
mod whole;

pub use lines::{Line, Lines};
pub use payload::{read_bytes, read_payload};
pub use source::Source;
pub use split::LineError;
pub use whole::{decode_text, read_text_file};
