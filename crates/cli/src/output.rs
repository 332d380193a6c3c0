//! Prints what users and peers wrote, in a form that cannot drive a terminal.

use std::fmt::Write as _;
use std::io::{self, Write};

use clap::ValueEnum;
use serde_json::Value;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// Lines for people.
    #[value(alias = "table")]
    Text,
    /// One JSON object a line.
    Json,
}

impl Format {
    /// Prints one result on one line.
    pub fn print(self, text: impl AsRef<[u8]>, json: impl FnOnce() -> Value) -> io::Result<()> {
        let line = match self {
            Self::Text => escape(text.as_ref()),
            Self::Json => escape_json(&json()),
        };
        writeln!(io::stdout(), "{line}")
    }
}

/// Controls, and the marks that make a terminal reorder the text around them.
fn is_dangerous(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// Writes controls as `\n` or `\u{1b}`, and bytes that are not UTF-8 as `\xff`.
pub fn escape(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if is_dangerous(character) {
                text.extend(character.escape_default());
            } else {
                text.push(character);
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// JSON itself escapes only the first 32 controls.
fn escape_json(value: &Value) -> String {
    let mut text = String::new();
    for character in value.to_string().chars() {
        if is_dangerous(character) {
            let _ = write!(text, "\\u{:04x}", u32::from(character));
        } else {
            text.push(character);
        }
    }
    text
}

/// Standard error, for log lines, which quote brokers. Each write is one line.
pub struct Log;

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        writeln!(io::stderr(), "{}", escape(line.trim_ascii_end())).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_spelled_out_and_other_text_is_kept() {
        let text = "é\n\u{1b}[2J\u{9b}\u{202e}";
        assert_eq!(escape(&[text.as_bytes(), b"\xff"].concat()), r"é\n\u{1b}[2J\u{9b}\u{202e}\xff");
        let json = escape_json(&text.into());
        assert!(!json.contains(is_dangerous));
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }
}
