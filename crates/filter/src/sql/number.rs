//! Numbers, read from a property's text as Java reads them.

use std::cmp::Ordering;

use crate::java_trim;

/// The width of a literal matters: text compared with it must fit the same type.
#[derive(Clone, Copy, Debug)]
pub(super) enum Number {
    Integer(i32),
    Long(i64),
    Float(f64),
}

impl Number {
    /// Reads text as a number of the same type as this one.
    pub(super) fn parse_alike(self, text: &str) -> Option<Self> {
        match self {
            Self::Integer(_) => parse_long(text)?.try_into().ok().map(Self::Integer),
            Self::Long(_) => parse_long(text).map(Self::Long),
            Self::Float(_) => parse_float(text).map(Self::Float),
        }
    }

    pub(super) fn negated(self) -> Self {
        match self {
            Self::Integer(value) => Self::Integer(value.wrapping_neg()),
            Self::Long(value) => Self::Long(value.wrapping_neg()),
            Self::Float(value) => Self::Float(-value),
        }
    }

    /// Floats have a total order, with -0 below 0 and NaN above everything.
    pub(super) fn compare(self, other: Self) -> Ordering {
        match (self.whole(), other.whole()) {
            (Some(left), Some(right)) => left.cmp(&right),
            _ => self.float().total_cmp(&other.float()),
        }
    }

    fn whole(self) -> Option<i64> {
        match self {
            Self::Integer(value) => Some(value.into()),
            Self::Long(value) => Some(value),
            Self::Float(_) => None,
        }
    }

    fn float(self) -> f64 {
        match self {
            Self::Integer(value) => value.into(),
            Self::Long(value) => value as f64,
            Self::Float(value) => value,
        }
    }
}

/// The zero of each script's digits in Unicode's basic plane. Java takes them all in an integer.
const ZEROS: [u32; 37] = [
    0x30, 0x660, 0x6F0, 0x7C0, 0x966, 0x9E6, 0xA66, 0xAE6, 0xB66, 0xBE6, 0xC66, 0xCE6, 0xD66,
    0xDE6, 0xE50, 0xED0, 0xF20, 0x1040, 0x1090, 0x17E0, 0x1810, 0x1946, 0x19D0, 0x1A80, 0x1A90,
    0x1B50, 0x1BB0, 0x1C40, 0x1C50, 0xA620, 0xA8D0, 0xA900, 0xA9D0, 0xA9F0, 0xAA50, 0xABF0, 0xFF10,
];

fn parse_long(text: &str) -> Option<i64> {
    if text.is_ascii() {
        return text.parse().ok();
    }
    let to_ascii = |character: char| {
        let digit = |zero: &u32| char::from_digit(u32::from(character).checked_sub(*zero)?, 10);
        ZEROS.iter().find_map(digit).unwrap_or(character)
    };
    text.chars().map(to_ascii).collect::<String>().parse().ok()
}

/// Unlike Rust, Java allows blanks around a float, a type suffix and hexadecimal, and has one
/// spelling each for infinity and NaN.
pub(super) fn parse_float(text: &str) -> Option<f64> {
    let text = java_trim(text);
    let magnitude = match text.strip_prefix(['+', '-']).unwrap_or(text) {
        "NaN" => return Some(f64::NAN.abs()),
        "Infinity" => f64::INFINITY,
        unsigned => match unsigned.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(unsigned) {
            digits if digits.starts_with("0x") || digits.starts_with("0X") => {
                parse_hexadecimal(&digits[2..])?
            }
            digits if digits.starts_with(|first| matches!(first, '0'..='9' | '.')) => {
                digits.parse().ok()?
            }
            _ => return None,
        },
    };
    Some(if text.starts_with('-') { -magnitude } else { magnitude })
}

/// Reads the `1.8p3` of `0x1.8p3`, to the nearest float, with ties to even.
fn parse_hexadecimal(text: &str) -> Option<f64> {
    let (digits, power) = text.split_once(['p', 'P'])?;
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let power_digits = power.strip_prefix(['+', '-']).unwrap_or(power);
    if whole.len() + fraction.len() == 0 || !power_digits.bytes().all(|byte| byte.is_ascii_digit())
    {
        return None;
    }
    // The cast saturates, and any power that large means zero or infinity.
    let mut exponent = i64::from(power.parse::<f64>().ok()? as i32) - 4 * fraction.len() as i64;
    let mut mantissa = 0u128;
    for character in whole.chars().chain(fraction.chars()) {
        let digit = character.to_digit(16)?;
        if mantissa >> 64 == 0 {
            mantissa = mantissa << 4 | u128::from(digit);
        } else {
            // Digits this far down can only break a tie.
            mantissa |= u128::from(digit != 0);
            exponent += 4;
        }
    }
    let Some(top_bit) = mantissa.checked_ilog2() else { return Some(0.0) };
    // The weight of the result's last bit: 52 below its first, unless it is subnormal.
    let unit = (exponent + i64::from(top_bit) - 52).max(-1074);
    let rounded = match unit - exponent {
        dropped @ ..=0 => mantissa << -dropped,
        dropped @ 1..=100 => {
            (mantissa + (1 << (dropped - 1)) - 1 + (mantissa >> dropped & 1)) >> dropped
        }
        _ => 0,
    };
    // Adding lets the leading bit, and a carry from rounding, spill into the exponent field.
    let bits = (((unit + 1074) as u128) << 52) + rounded;
    Some(f64::from_bits(bits.min(f64::INFINITY.to_bits().into()) as u64))
}
