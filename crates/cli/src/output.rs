//! Prints what users and peers wrote, in a form that cannot drive a terminal.

use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, SystemTime};

use anyhow::ensure;
use clap::{Args, ValueEnum};
use comfy_table::{Table, presets};
use serde::Serialize;
use serde_json::{Value, json};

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

    /// Prints a table with a row for each item, or a line of JSON for each.
    pub fn list<T: Serialize, const N: usize>(
        self,
        items: &[T],
        headings: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> io::Result<()> {
        match self {
            Self::Text => Report::default().table(headings, items.iter().map(row)).print(),
            Self::Json => items.iter().try_for_each(|item| self.print("", || json!(item))),
        }
    }

    /// Prints one thing: at length for people, or as one line of JSON.
    pub fn report(self, value: &impl Serialize, text: impl FnOnce() -> Report) -> io::Result<()> {
        match self {
            Self::Text => text().print(),
            Self::Json => self.print("", || json!(value)),
        }
    }
}

/// Paragraphs for people. Everything that goes in is escaped.
#[derive(Default)]
#[must_use]
pub struct Report(Vec<String>);

impl Report {
    /// Names with their values. Empty values are left out.
    pub fn fields<'a>(self, fields: impl IntoIterator<Item = (&'a str, String)>) -> Self {
        let given = fields.into_iter().filter(|(_, value)| !value.is_empty());
        self.rows(given.map(|(name, value)| [name.into(), value]))
    }

    /// Left out if there are no rows.
    pub fn table<const N: usize>(
        self,
        headings: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Self {
        let mut rows = rows.into_iter().peekable();
        let headings = rows.peek().map(|_| headings.map(String::from));
        self.rows(headings.into_iter().chain(rows))
    }

    pub fn lines(mut self, lines: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        self.0.push(Vec::from_iter(lines.into_iter().map(|it| escape(it.as_ref()))).join("\n"));
        self
    }

    fn rows<const N: usize>(mut self, rows: impl Iterator<Item = [String; N]>) -> Self {
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        table.add_rows(rows.map(|row| row.map(|cell| escape(cell.as_bytes()))));
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
        self.0.push(table.trim_fmt());
        self
    }

    pub fn print(mut self) -> io::Result<()> {
        self.0.retain(|paragraph| !paragraph.is_empty());
        if self.0.is_empty() { Ok(()) } else { writeln!(io::stdout(), "{}", self.0.join("\n\n")) }
    }
}

/// In UTC. Empty for a time past the year 9999.
pub fn time(time: SystemTime) -> String {
    let mut text = String::new();
    let _ = write!(text, "{}", humantime::format_rfc3339_millis(time));
    text
}

/// How long ago, to the second, or a dash.
pub fn age(time: Option<SystemTime>) -> String {
    let Some(time) = time else { return "-".into() };
    let seconds = time.elapsed().unwrap_or_default().as_secs();
    humantime::format_duration(Duration::from_secs(seconds)).to_string()
}

/// For the commands that cannot be undone.
#[derive(Args)]
pub struct Consent {
    /// Do not ask first. Without a terminal, this is needed.
    #[arg(short, long)]
    yes: bool,
}

impl Consent {
    pub fn is_given(&self) -> bool {
        self.yes
    }

    /// Fails unless the user agrees to `action`, which reads like "delete topic orders".
    pub fn ask(&self, action: &str) -> anyhow::Result<()> {
        if self.yes {
            return Ok(());
        }
        ensure!(io::stdin().is_terminal(), "this would {action}; add --yes to go ahead");
        eprint!("This will {}. Go ahead? [y/N] ", escape(action.as_bytes()));
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "nothing was changed");
        Ok(())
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
