//! Reads the JSON headers that stock clients really write: no spaces, and nothing nested but the
//! fields. A general parser spends a quarter of a send's CPU here. Whatever else comes, valid or
//! not, is left to that parser, and a test holds the two to the same results.

use crate::{Command, Fields, Language};

pub fn decode(text: &str) -> Option<Command> {
    let mut cursor = Cursor { text, at: 0 };
    let mut command = Command { language: Language::OTHER, version: 0, ..Command::new(0) };
    let mut seen = 0u8;
    cursor.expect(b'{')?;
    loop {
        let name = cursor.plain_string()?;
        cursor.expect(b':')?;
        let bit = match name {
            "code" => cursor.integer().map(|value| command.code = value).and(Some(0)),
            "version" => cursor.integer().map(|value| command.version = value).and(Some(1)),
            "opaque" => cursor.integer().map(|value| command.opaque = value).and(Some(2)),
            "flag" => cursor.integer().map(|value| command.flag = value).and(Some(3)),
            "language" => cursor
                .plain_string()
                .map(|name| command.language = Language::from_name(name))
                .and(Some(4)),
            "remark" => {
                cursor.plain_string().map(|remark| command.remark = remark.into()).and(Some(5))
            }
            "extFields" => cursor.fields().map(|fields| command.fields = fields).and(Some(6)),
            "serializeTypeCurrentRPC" => cursor.plain_string().and(Some(7)),
            _ => None,
        }?;
        if seen & 1 << bit != 0 {
            return None;
        }
        seen |= 1 << bit;
        if !cursor.has_more()? {
            return (cursor.at == text.len() && seen & 1 != 0).then_some(command);
        }
    }
}

/// Whether a string ends at this byte, or needs a closer look.
#[inline]
pub fn is_special(byte: u8) -> bool {
    (byte == b'"') | (byte == b'\\') | (byte < 0x20)
}

/// Looks at eight bytes at a time. Most strings here end within the first eight.
#[inline]
fn find_special(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 0xFF;
    // Sets the top bit of the lowest byte that is below `limit`, and of none before it.
    let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & (ONES << 7);
    let (words, rest) = bytes.as_chunks();
    for (number, word) in words.iter().map(|word| u64::from_le_bytes(*word)).enumerate() {
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let found = below(word, 0x20) | equal(b'"') | equal(b'\\');
        if found != 0 {
            return Some(8 * number + found.trailing_zeros() as usize / 8);
        }
    }
    rest.iter().position(|byte| is_special(*byte)).map(|index| 8 * words.len() + index)
}

struct Cursor<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Cursor<'a> {
    #[inline]
    fn next(&mut self) -> Option<u8> {
        self.at += 1;
        self.text.as_bytes().get(self.at - 1).copied()
    }

    #[inline]
    fn expect(&mut self, byte: u8) -> Option<()> {
        (self.next()? == byte).then_some(())
    }

    /// Takes what follows a member of an object.
    #[inline]
    fn has_more(&mut self) -> Option<bool> {
        match self.next()? {
            b',' => Some(true),
            b'}' => Some(false),
            _ => None,
        }
    }

    /// Moves past the next special byte. Returns it, and where the text before it starts and ends.
    #[inline]
    fn run(&mut self) -> Option<(u8, usize, usize)> {
        let start = self.at;
        self.at += find_special(self.text.as_bytes().get(start..)?)?;
        Some((self.next()?, start, self.at - 1))
    }

    #[inline]
    fn plain_string(&mut self) -> Option<&'a str> {
        self.expect(b'"')?;
        let (b'"', start, end) = self.run()? else { return None };
        self.text.get(start..end)
    }

    #[inline]
    fn integer(&mut self) -> Option<i32> {
        let start = self.at;
        self.at += self
            .text
            .as_bytes()
            .get(start..)?
            .iter()
            .take_while(|byte| byte.is_ascii_digit())
            .count();
        let digits = self.text.get(start..self.at)?;
        digits.parse().ok().filter(|_| digits == "0" || !digits.starts_with('0'))
    }

    /// The fields point into one copy of the header. Only a value with escapes is written again.
    fn fields(&mut self) -> Option<Fields> {
        let mut fields = Fields::with_capacity(16, 2 * self.text.len());
        fields.text.push_str(self.text);
        self.expect(b'{')?;
        if self.text.as_bytes().get(self.at) == Some(&b'}') {
            self.at += 1;
            return Some(fields);
        }
        loop {
            self.expect(b'"')?;
            let (b'"', name_start, name_end) = self.run()? else { return None };
            self.expect(b':')?;
            self.expect(b'"')?;
            let (start, end) = match self.run()? {
                (b'"', start, end) => (start, end),
                first => (fields.text.len(), self.unescape(first, &mut fields.text)?),
            };
            fields.spans.push([name_start, name_end, start, end].map(|index| index as u32));
            if !self.has_more()? {
                return Some(fields);
            }
        }
    }

    /// Appends the rest of a string to `output`, and returns the new length of that.
    fn unescape(&mut self, mut run: (u8, usize, usize), output: &mut String) -> Option<usize> {
        loop {
            output.push_str(self.text.get(run.1..run.2)?);
            match run.0 {
                b'"' => return Some(output.len()),
                b'\\' => match self.next()? {
                    byte @ (b'"' | b'\\' | b'/') => output.push(byte.into()),
                    // The two separators of properties.
                    b'u' => {
                        let &[b'0', b'0', b'0', digit @ (b'1' | b'2')] =
                            self.text.as_bytes().get(self.at..self.at + 4)?
                        else {
                            return None;
                        };
                        output.push((digit - b'0').into());
                        self.at += 4;
                    }
                    _ => return None,
                },
                _ => return None,
            }
            run = self.run()?;
        }
    }
}
