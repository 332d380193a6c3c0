//! Searches of short text, eight bytes at a time. The strings of a header end within a few words,
//! where the call to a vectorised search would cost more than the search.

const ONES: u64 = u64::MAX / 0xFF;

/// The first byte that ends a JSON string or needs an escape in one.
#[inline(always)]
pub fn json_special(bytes: &[u8]) -> Option<usize> {
    find(bytes, |word| below(word, 0x20) | equal(word, b'"') | equal(word, b'\\'))
}

#[inline(always)]
pub fn byte(bytes: &[u8], wanted: u8) -> Option<usize> {
    find(bytes, |word| equal(word, wanted))
}

/// The separator must be ASCII.
#[inline(always)]
pub fn split_once(text: &str, separator: u8) -> Option<(&str, &str)> {
    byte(text.as_bytes(), separator).map(|at| (&text[..at], &text[at + 1..]))
}

/// A `match` on strings calls `memcmp` for each arm of the right length. This seldom needs to.
#[inline(always)]
pub fn is_name(name: &[u8], wanted: &str) -> bool {
    match (name, wanted.as_bytes()) {
        ([first], [wanted]) => first == wanted,
        ([first, rest @ ..], [wanted, more @ ..]) => first == wanted && rest == more,
        (name, wanted) => name.len() == wanted.len(),
    }
}

/// Sets the top bit of the lowest byte that is below `limit`, and of none before it.
#[inline(always)]
fn below(word: u64, limit: u8) -> u64 {
    word.wrapping_sub(ONES * u64::from(limit)) & !word & (ONES << 7)
}

#[inline(always)]
fn equal(word: u64, byte: u8) -> u64 {
    below(word ^ (ONES * u64::from(byte)), 1)
}

#[inline(always)]
fn find(bytes: &[u8], marks: impl Fn(u64) -> u64) -> Option<usize> {
    let mut rest = bytes;
    while let Some((word, more)) = rest.split_first_chunk() {
        match marks(u64::from_le_bytes(*word)) {
            0 => rest = more,
            found => return Some(bytes.len() - rest.len() + found.trailing_zeros() as usize / 8),
        }
    }
    let index = rest.iter().position(|byte| marks(u64::from(*byte)) & 0x80 != 0)?;
    Some(bytes.len() - rest.len() + index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_only_itself() {
        let names = ["", "a", "b", "ab", "ac", "bb", "abc"];
        for (name, wanted) in names.iter().flat_map(|name| names.map(|wanted| (name, wanted))) {
            assert_eq!(is_name(name.as_bytes(), wanted), *name == wanted);
        }
    }

    #[test]
    fn every_byte_is_judged_alike_in_every_place() {
        for (value, place) in (0..=u8::MAX).flat_map(|value| (0..20).map(move |at| (value, at))) {
            let mut bytes = [b'a'; 20];
            bytes[place] = value;
            let is_special = value < 0x20 || value == b'"' || value == b'\\';
            assert_eq!(json_special(&bytes), is_special.then_some(place));
            assert_eq!(byte(&bytes, 2), (value == 2).then_some(place));
        }
    }
}
