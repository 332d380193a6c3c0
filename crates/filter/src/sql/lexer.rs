//! Splits a selector into tokens, one at a time.

use super::expression::{Connective, Place, Relation};
use super::number::Number;
use crate::FilterError;
use crate::error::excerpt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token {
    Name,
    Text,
    Integer,
    Float,
    Boolean(bool),
    Null,
    Connective(Connective),
    Relation(Relation),
    Search(Place),
    Not,
    Between,
    In,
    Is,
    Equal,
    NotEqual,
    Plus,
    Minus,
    Open,
    Close,
    Comma,
    /// A character that starts no token. The parser says what it wanted instead.
    Stray,
    End,
}

const KEYWORDS: [(&str, Token); 12] = [
    ("AND", Token::Connective(Connective::And)),
    ("OR", Token::Connective(Connective::Or)),
    ("NOT", Token::Not),
    ("BETWEEN", Token::Between),
    ("IN", Token::In),
    ("IS", Token::Is),
    ("NULL", Token::Null),
    ("TRUE", Token::Boolean(true)),
    ("FALSE", Token::Boolean(false)),
    ("CONTAINS", Token::Search(Place::Anywhere)),
    ("STARTSWITH", Token::Search(Place::Start)),
    ("ENDSWITH", Token::Search(Place::End)),
];

/// A cursor that stands on one token. Offsets are in bytes.
pub(super) struct Lexer<'a> {
    source: &'a str,
    pub(super) token: Token,
    pub(super) start: usize,
    end: usize,
    /// Known ahead, so that each `--` of a long run need not search for a line end.
    last_line_start: usize,
}

impl<'a> Lexer<'a> {
    pub(super) fn new(source: &'a str) -> Result<Self, FilterError> {
        let last_line_start = source.rfind(['\n', '\r']).map_or(0, |at| at + 1);
        let mut lexer = Self { source, token: Token::End, start: 0, end: 0, last_line_start };
        lexer.advance()?;
        Ok(lexer)
    }

    pub(super) fn advance(&mut self) -> Result<(), FilterError> {
        self.start = self.skip_blanks(self.end)?;
        let rest = &self.source[self.start..];
        let (token, length) = match rest.as_bytes() {
            [] => (Token::End, 0),
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => scan_number(rest.as_bytes()),
            [b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$', ..] => scan_word(rest),
            [b'\'', ..] => match scan_text(rest) {
                Some(length) => (Token::Text, length),
                None => return Err(self.invalid(self.start, "this quote is never closed")),
            },
            [b'<', b'>', ..] => (Token::NotEqual, 2),
            [b'<', b'=', ..] => (Token::Relation(Relation::AtMost), 2),
            [b'>', b'=', ..] => (Token::Relation(Relation::AtLeast), 2),
            [b'<', ..] => (Token::Relation(Relation::Less), 1),
            [b'>', ..] => (Token::Relation(Relation::Greater), 1),
            [b'=', ..] => (Token::Equal, 1),
            [b'+', ..] => (Token::Plus, 1),
            [b'-', ..] => (Token::Minus, 1),
            [b'(', ..] => (Token::Open, 1),
            [b')', ..] => (Token::Close, 1),
            [b',', ..] => (Token::Comma, 1),
            _ => (Token::Stray, rest.ceil_char_boundary(1)),
        };
        self.token = token;
        self.end = self.start + length;
        Ok(())
    }

    fn skip_blanks(&self, mut offset: usize) -> Result<usize, FilterError> {
        loop {
            let rest = &self.source[offset..];
            offset += match rest.as_bytes() {
                [blank, ..] if blank.is_ascii_whitespace() => 1,
                // A comment needs its line end. Without one, `--1` is a number negated twice.
                [b'-', b'-', ..] if offset < self.last_line_start => {
                    rest.find(['\n', '\r']).unwrap_or(rest.len())
                }
                [b'/', b'*', ..] => match rest[2..].find("*/") {
                    Some(length) => length + 4,
                    None => return Err(self.invalid(offset, "this comment is never closed")),
                },
                _ => return Ok(offset),
            };
        }
    }

    /// Whether nothing is left but, perhaps, a comment on the last line.
    pub(super) fn is_finished(&self) -> bool {
        self.token == Token::End || self.source[self.start..].starts_with("--")
    }

    pub(super) fn spelling(&self) -> &'a str {
        &self.source[self.start..self.end]
    }

    /// The value of a `Text` token.
    pub(super) fn text(&self) -> Box<str> {
        self.source[self.start + 1..self.end - 1].replace("''", "'").into()
    }

    /// The value of an `Integer` token. Its size decides its type, and an `L` does not.
    pub(super) fn integer(&self) -> Result<Number, FilterError> {
        match self.spelling().trim_end_matches(['l', 'L']).parse::<i64>() {
            Ok(value) => Ok(value.try_into().map_or(Number::Long(value), Number::Integer)),
            Err(_) => Err(self.invalid(self.start, "this integer does not fit in 64 bits")),
        }
    }

    /// The value of a `Float` token. Apache refuses zero along with what underflows to it.
    pub(super) fn float(&self) -> Result<Number, FilterError> {
        match self.spelling().parse::<f64>() {
            Ok(value) if value > 0.0 && value.is_finite() => Ok(Number::Float(value)),
            _ => Err(self.invalid(self.start, "a float must be finite and not zero (write 0)")),
        }
    }

    pub(super) fn position(&self, offset: usize) -> usize {
        self.source[..offset].chars().count() + 1
    }

    pub(super) fn invalid(&self, offset: usize, reason: &'static str) -> FilterError {
        FilterError::Invalid { position: self.position(offset), reason }
    }

    pub(super) fn unexpected(&self, expected: &'static str) -> FilterError {
        let found = match self.token {
            Token::End => "the end".to_owned(),
            _ => format!("{:?}", excerpt(self.spelling())),
        };
        FilterError::Unexpected { position: self.position(self.start), expected, found }
    }
}

fn scan_word(rest: &str) -> (Token, usize) {
    let in_word = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$');
    let word = &rest[..rest.bytes().take_while(in_word).count()];
    let keyword = KEYWORDS.iter().find(|keyword| keyword.0.eq_ignore_ascii_case(word));
    (keyword.map_or(Token::Name, |keyword| keyword.1), word.len())
}

fn scan_text(rest: &str) -> Option<usize> {
    let mut length = 0;
    // A doubled quote reads like two texts that touch.
    while rest[length..].starts_with('\'') {
        length += rest[length + 1..].find('\'')? + 2;
    }
    Some(length)
}

fn scan_number(rest: &[u8]) -> (Token, usize) {
    let skip_digits =
        |from| from + rest.iter().skip(from).take_while(|b| b.is_ascii_digit()).count();
    let whole = skip_digits(0);
    let mantissa = if rest.get(whole) == Some(&b'.') { skip_digits(whole + 1) } else { whole };
    match rest[mantissa..] {
        [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => {
            (Token::Float, skip_digits(mantissa + 2))
        }
        _ if mantissa > whole => (Token::Float, mantissa),
        _ if rest.starts_with(b"0") => (Token::Integer, 1),
        [b'l' | b'L', ..] => (Token::Integer, whole + 1),
        _ => (Token::Integer, whole),
    }
}
