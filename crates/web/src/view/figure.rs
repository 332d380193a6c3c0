//! Numbers and times, as people read them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use maud::{Markup, html};

/// The last second that RFC 3339 can write. A producer may claim any time.
const LATEST: Duration = Duration::from_secs(253_402_300_799);

/// Exact, with its thousands apart.
pub fn whole(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", whole(number / 1000), number % 1000),
    }
}

pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", whole(number), if number == 1 { "" } else { "s" })
}

/// To three digits.
pub fn rough(number: f64) -> String {
    scaled(number, 1000.0, ["", "k", "M", "G", "T"])
}

pub fn bytes(number: f64) -> String {
    scaled(number, 1024.0, [" B", " KiB", " MiB", " GiB", " TiB"])
}

pub fn millis(number: f64) -> String {
    scaled(number, 1000.0, [" ms", " s"])
}

fn scaled<const N: usize>(mut number: f64, step: f64, units: [&str; N]) -> String {
    let mut unit = 0;
    while number >= 999.5 && unit + 1 < N {
        (number, unit) = (number / step, unit + 1);
    }
    let decimals = [99.95, 9.995].iter().filter(|limit| number < **limit).count();
    let digits = format!("{number:.decimals$}");
    let digits =
        if decimals > 0 { digits.trim_end_matches('0').trim_end_matches('.') } else { &digits };
    format!("{digits}{}", units[unit])
}

/// In its two largest units.
pub fn span(span: Duration) -> String {
    let seconds = span.as_secs();
    let (large, small, names) = match seconds {
        ..60 => (seconds, 0, ["s", ""]),
        60..3600 => (seconds / 60, seconds % 60, ["m", "s"]),
        3600..86_400 => (seconds / 3600, seconds / 60 % 60, ["h", "m"]),
        _ => (seconds / 86_400, seconds / 3600 % 24, ["d", "h"]),
    };
    match small {
        0 => format!("{large}{}", names[0]),
        _ => format!("{large}{} {small}{}", names[0], names[1]),
    }
}

pub fn rfc3339(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time.clamp(UNIX_EPOCH, UNIX_EPOCH + LATEST)).to_string()
}

/// The page's script turns this into local time.
pub fn time(time: SystemTime) -> Markup {
    let text = rfc3339(time);
    html! { time datetime=(text) title=(text) data-local { (text) } }
}

/// Such as "3m 5s ago", or "in 2h".
pub fn relative(time: SystemTime) -> Markup {
    let text = match time.elapsed() {
        Ok(age) if age.as_secs() == 0 => "just now".into(),
        Ok(age) => format!("{} ago", span(age)),
        Err(early) => format!("in {}", span(early.duration())),
    };
    html! { time datetime=(rfc3339(time)) title=(rfc3339(time)) { (text) } }
}

/// How long something has waited, or a dash.
pub fn waited(since: Option<SystemTime>) -> Markup {
    since.map_or_else(super::dash, |since| html! { (span(since.elapsed().unwrap_or_default())) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_short_and_right() {
        assert_eq!([0, 999, 1_002_003].map(whole), ["0", "999", "1,002,003"]);
        let roughly = [0.0, 0.5, 10.0, 100.0, 999.7, 12_340.0].map(rough);
        assert_eq!(roughly, ["0", "0.5", "10", "100", "1k", "12.3k"]);
        assert_eq!([bytes(1536.0), millis(2500.0)], ["1.5 KiB", "2.5 s"]);
        let spans = [59, 60, 3725, 90_000].map(|seconds| span(Duration::from_secs(seconds)));
        assert_eq!(spans, ["59s", "1m", "1h 2m", "1d 1h"]);
    }
}
