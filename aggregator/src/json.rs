//! JSON that is safe to print on a terminal.
//!
//! JSON itself only has the characters below U+0020 escaped. Terminals also obey those from U+007F to U+009F, and
//! direction marks reorder a line. These are escaped here too, so a parser still reads the same text.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

use crate::model::words::steers;

pub fn write(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    Ok(value.serialize(&mut Serializer::with_formatter(out, Escaping))?)
}

/// Writes a part of a string in which JSON itself finds nothing to escape.
pub fn write_fragment<W: ?Sized + Write>(out: &mut W, text: &str) -> io::Result<()> {
    if text.bytes().all(|byte| byte < 0x7f) {
        return out.write_all(text.as_bytes());
    }
    for character in text.chars() {
        if steers(character) {
            write!(out, "\\u{:04x}", u32::from(character))?;
        } else {
            out.write_all(character.encode_utf8(&mut [0; 4]).as_bytes())?;
        }
    }
    Ok(())
}

struct Escaping;

impl Formatter for Escaping {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        write_fragment(out, text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_character_is_read_back_and_none_steers() {
        let text: String = ('\0'..='\u{2fff}').chain(['😀']).collect();
        let mut out = Vec::new();
        write(&mut out, &text).unwrap();
        let json = String::from_utf8(out).unwrap();
        assert!(!json.contains(steers));
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }
}
