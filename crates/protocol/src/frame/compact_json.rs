//! Reads the JSON headers that stock clients really write: no spaces, and nothing nested but the
//! fields. A general parser spends a quarter of a send's CPU here. Whatever else comes, valid or
//! not, is left to that parser, and a test holds the two to the same results.

use crate::{Command, Fields, Language, search};

pub fn decode(text: &str) -> Option<Command> {
    let mut cursor = Cursor { text, rest: text.as_bytes() };
    let mut command = Command { language: Language::OTHER, version: 0, ..Command::new(0) };
    let mut seen = 0u8;
    cursor.expect(b"{")?;
    loop {
        let member = if cursor.take(b"\"code\":") {
            command.code = cursor.integer()?;
            0
        } else if cursor.take(b"\"extFields\":{") {
            command.fields = cursor.fields()?;
            1
        } else if cursor.take(b"\"flag\":") {
            command.flag = cursor.integer()?;
            2
        } else if cursor.take(b"\"language\":\"") {
            command.language = Language::from_name(cursor.plain_string()?);
            3
        } else if cursor.take(b"\"opaque\":") {
            command.opaque = cursor.integer()?;
            4
        } else if cursor.take(b"\"version\":") {
            command.version = cursor.integer()?;
            5
        } else if cursor.take(b"\"remark\":\"") {
            command.remark = cursor.plain_string()?.into();
            6
        } else {
            cursor.expect(b"\"serializeTypeCurrentRPC\":\"JSON\"")?;
            7
        };
        if seen & 1 << member != 0 {
            return None;
        }
        seen |= 1 << member;
        if !cursor.take(b",") {
            return (cursor.rest == b"}" && seen & 1 != 0).then_some(command);
        }
    }
}

/// Its methods are all inlined, so that it lives in registers.
struct Cursor<'a> {
    text: &'a str,
    rest: &'a [u8],
}

impl<'a> Cursor<'a> {
    #[inline(always)]
    fn at(&self) -> usize {
        self.text.len() - self.rest.len()
    }

    #[inline(always)]
    fn take<const N: usize>(&mut self, wanted: &[u8; N]) -> bool {
        let found = self.rest.split_first_chunk().filter(|(first, _)| *first == wanted);
        found.map(|(_, rest)| self.rest = rest).is_some()
    }

    #[inline(always)]
    fn expect<const N: usize>(&mut self, wanted: &[u8; N]) -> Option<()> {
        self.take(wanted).then_some(())
    }

    /// Moves up to the next quote or escape, and returns the span of the text before it.
    #[inline(always)]
    fn run(&mut self) -> Option<(usize, usize)> {
        let start = self.at();
        self.rest = match self.rest {
            // Most names and many values. A branch is predicted, where a search must be waited for.
            [b'0'..=b'9' | b'a'..=b'z', b'"', ..] => &self.rest[1..],
            rest => rest.get(search::json_special(rest)?..)?,
        };
        Some((start, self.at()))
    }

    /// The rest of a string that has no escapes.
    #[inline(always)]
    fn plain_string(&mut self) -> Option<&'a str> {
        let (start, end) = self.run()?;
        self.expect(b"\"")?;
        self.text.get(start..end)
    }

    #[inline(always)]
    fn integer(&mut self) -> Option<i32> {
        let mut value = i32::from(self.digit()?);
        // After a zero, a further digit is left to fail as what follows the member.
        while value > 0
            && let Some(digit) = self.digit()
        {
            value = value.checked_mul(10)?.checked_add(digit.into())?;
        }
        Some(value)
    }

    #[inline(always)]
    fn digit(&mut self) -> Option<u8> {
        let [digit @ b'0'..=b'9', rest @ ..] = self.rest else { return None };
        self.rest = rest;
        Some(digit - b'0')
    }

    /// The fields point into one copy of the header. Only a value with escapes is written again.
    #[inline(always)]
    fn fields(&mut self) -> Option<Fields> {
        let (mut text, mut spans) = (String::new(), Vec::new());
        if !self.take(b"}") {
            (text, spans) = (String::with_capacity(2 * self.text.len()), Vec::with_capacity(16));
            text.push_str(self.text);
            self.expect(b"\"")?;
            loop {
                let (name_start, name_end) = self.run()?;
                self.expect(b"\":\"")?;
                let (mut start, mut end) = self.run()?;
                if self.rest.first() == Some(&b'\\') {
                    (start, end) = (text.len(), self.unescape((start, end), &mut text)?);
                }
                spans.push([name_start, name_end, start, end].map(|index| index as u32));
                if !self.take(b"\",\"") {
                    break self.expect(b"\"}")?;
                }
            }
        }
        Some(Fields::pointing_into(text, spans))
    }

    /// Appends a run and the rest of its string to `output`, and returns the new length of that.
    #[inline(always)]
    fn unescape(&mut self, mut run: (usize, usize), output: &mut String) -> Option<usize> {
        loop {
            output.push_str(self.text.get(run.0..run.1)?);
            // The two separators of properties come first.
            if self.take(br"\u0001") {
                output.push('\u{1}');
            } else if self.take(br"\u0002") {
                output.push('\u{2}');
            } else if let [b'\\', byte @ (b'"' | b'\\' | b'/'), rest @ ..] = self.rest {
                output.push((*byte).into());
                self.rest = rest;
            } else {
                return Some(output.len());
            }
            run = self.run()?;
        }
    }
}
