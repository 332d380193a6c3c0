use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use minicbor::{Decode, Encode};

use super::invalid;
use crate::Refusal;

const TEXT_BYTES_MAX: usize = 4096;

/// The least and the greatest value of each byte of an address. No bytes means any address.
type Block = Vec<(u8, u8)>;

/// Client addresses: `10.0.0.1`, `10.0.0.0/8`, `fd00::/8`, RocketMQ 4's `*`, `10.0.1-9.*` and
/// `10.0.0.{1,2}`, or several with commas between.
#[derive(Clone, Encode, Decode)]
#[rustfmt::skip]
pub struct Source {
    #[n(0)] text: String,
    #[n(1)] blocks: Vec<Block>,
}

impl Source {
    pub fn contains(&self, address: IpAddr) -> bool {
        let has = |bytes: &[u8]| {
            self.blocks.iter().any(|block| {
                [0, bytes.len()].contains(&block.len())
                    && block
                        .iter()
                        .zip(bytes)
                        .all(|((low, high), byte)| (low..=high).contains(&byte))
            })
        };
        match address.to_canonical() {
            IpAddr::V4(address) => has(&address.octets()),
            IpAddr::V6(address) => has(&address.octets()),
        }
    }
}

impl FromStr for Source {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        Refusal::check_limit(text.len(), TEXT_BYTES_MAX, "bytes in an address pattern")?;
        let text = text.trim();
        let (stem, list) =
            text.strip_suffix('}').and_then(|rest| rest.split_once('{')).unwrap_or(("", text));
        let blocks: Option<_> =
            list.split(',').map(|item| block(&format!("{stem}{}", item.trim()))).collect();
        let blocks = blocks.ok_or_else(|| {
            invalid(format!("{text:?} is no address pattern; use the likes of 10.0.0.1, 10.0.0.0/8 or 10.0.1-9.*"))
        })?;
        Ok(Self { text: text.into(), blocks })
    }
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

fn block(text: &str) -> Option<Block> {
    if matches!(text, "*" | "*.*.*.*" | "*:*:*:*:*:*:*:*") {
        return Some(Block::new());
    }
    let (address, prefix) =
        text.split_once('/').map_or((text, None), |(address, bits)| (address, Some(bits)));
    let bytes = match address.parse() {
        Ok(IpAddr::V4(address)) => address.octets().to_vec(),
        Ok(IpAddr::V6(address)) => address.octets().to_vec(),
        Err(_) => {
            return text
                .split('.')
                .map(range)
                .collect::<Option<Block>>()
                .filter(|block| block.len() == 4);
        }
    };
    let width = bytes.len() * 8;
    let bits =
        prefix.map_or(Some(width), |bits| bits.parse().ok()).filter(|bits| *bits <= width)?;
    let bounds = bytes.iter().enumerate().map(|(index, byte)| {
        let free = (0xFF_u16 >> bits.saturating_sub(index * 8).min(8)) as u8;
        (byte & !free, byte | free)
    });
    Some(bounds.collect())
}

fn range(text: &str) -> Option<(u8, u8)> {
    let (low, high) =
        if text == "*" { ("0", "255") } else { text.split_once('-').unwrap_or((text, text)) };
    Some((low.parse().ok()?, high.parse().ok()?)).filter(|(low, high)| low <= high)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_every_spelling() {
        for (pattern, inside, outside) in [
            ("10.0.0.1", "10.0.0.1", "10.0.0.2"),
            ("10.0.0.1", "::ffff:10.0.0.1", "a00:1::"),
            ("10.16.0.0/12", "10.31.255.255", "10.32.0.0"),
            ("0.0.0.0/0", "200.1.2.3", "::1"),
            ("fd00::/8", "fdff::1", "fe00::"),
            ("10.10.103.*", "10.10.103.255", "10.10.104.0"),
            ("10.0.1-9.*", "10.0.9.7", "10.0.10.7"),
            ("10.0.0.{1,20}", "10.0.0.20", "10.0.0.2"),
            ("10.0.0.1, 10.0.0.3", "10.0.0.3", "10.0.0.2"),
        ] {
            let source: Source = pattern.parse().unwrap();
            assert!(source.contains(inside.parse().unwrap()), "{inside} in {pattern}");
            assert!(!source.contains(outside.parse().unwrap()), "{outside} in {pattern}");
        }
        assert!("*".parse::<Source>().unwrap().contains("::1".parse().unwrap()));
        for pattern in ["", "10.*", "10.0.0.256", "10.0.0.0/33", "10.0.0.9-1", "host", "10.0.0.{1"]
        {
            assert!(pattern.parse::<Source>().is_err(), "{pattern}");
        }
    }
}
