//! A message's body as JSON, text or hex.

use std::fmt::Write;

use maud::{Markup, html};
use serde::de::IgnoredAny;

const TEXT_BYTES_MAX: usize = 256 << 10;
const HEX_BYTES_MAX: usize = 32 << 10;
const INDENTS_MAX: usize = 24;

/// The views that suit a body, the best first.
pub fn views(body: &[u8]) -> &'static [&'static str] {
    match str::from_utf8(body) {
        Ok(text)
            if text.len() <= TEXT_BYTES_MAX && serde_json::from_str::<IgnoredAny>(text).is_ok() =>
        {
            &["json", "text", "hex"]
        }
        Ok(_) => &["text", "hex"],
        Err(_) => &["hex", "text"],
    }
}

/// `view` is one of those that suit the body.
pub fn show(body: &[u8], view: &str) -> Markup {
    let shown = &body[..body.len().min(if view == "hex" { HEX_BYTES_MAX } else { TEXT_BYTES_MAX })];
    html! {
        pre class={ "body " (view) } tabindex="0" aria-label="Body" { code { @match view {
            "json" => (json(&String::from_utf8_lossy(shown))),
            "hex" => (hex(shown)),
            _ => (String::from_utf8_lossy(shown)),
        } } }
        @if shown.len() < body.len() {
            footer.pager { "This is the first " (super::figure::bytes(shown.len() as f64)) ". The API has all of it." }
        }
    }
}

fn hex(bytes: &[u8]) -> String {
    let mut text = String::new();
    for (number, line) in bytes.chunks(16).enumerate() {
        let digits = Vec::from_iter(line.iter().map(|byte| format!("{byte:02x}"))).join(" ");
        let visible = |byte: &u8| if matches!(byte, b' '..=b'~') { char::from(*byte) } else { '.' };
        let characters = String::from_iter(line.iter().map(visible));
        let _ = writeln!(text, "{:08x}  {digits:<47}  {characters}", number * 16);
    }
    text
}

/// Indents valid JSON. A parser would reorder its keys and round its numbers.
fn json(mut rest: &str) -> Markup {
    let (mut tokens, mut depth) = (Vec::new(), 0_usize);
    while let Some(first) = rest.trim_start().chars().next() {
        rest = rest.trim_start();
        let mut is_escaped = true;
        let closes = |next| {
            !std::mem::replace(&mut is_escaped, false) && {
                is_escaped = next == '\\';
                next == '"'
            }
        };
        let length = match first {
            '"' => rest.find(closes).map_or(rest.len(), |end| end + 1),
            _ if rest.starts_with("{}") || rest.starts_with("[]") => 2,
            '{' | '}' | '[' | ']' | ',' | ':' => 1,
            _ => rest.find([',', '}', ']', ' ', '\n', '\r', '\t']).unwrap_or(rest.len()),
        };
        let token;
        (token, rest) = rest.split_at(length);
        let line = |depth: usize| format!("\n{}", "  ".repeat(depth.min(INDENTS_MAX)));
        tokens.push(match token {
            "{" | "[" => {
                depth += 1;
                (None, token.to_owned() + &line(depth))
            }
            "}" | "]" => {
                depth = depth.saturating_sub(1);
                (None, line(depth) + token)
            }
            "," => (None, token.to_owned() + &line(depth)),
            ":" => (None, ": ".into()),
            _ if first != '"' => (Some("literal"), token.into()),
            _ if rest.trim_start().starts_with(':') => (Some("key"), token.into()),
            _ => (Some("string"), token.into()),
        });
    }
    html! { @for (class, text) in tokens { @match class {
        Some(class) => span class=(class) { (text) },
        None => (text),
    } } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_keeps_its_order_digits_and_escapes() {
        let page = json(r#"{"z":"a\"<,\\","a":[12345678901234567890123,{}]}"#).into_string();
        let text: String =
            page.split('<').map(|part| part.split_once('>').map_or(part, |it| it.1)).collect();
        assert_eq!(
            text.replace("&quot;", "\""),
            "{\n  \"z\": \"a\\\"&lt;,\\\\\",\n  \"a\": [\n    12345678901234567890123,\n    {}\n  ]\n}"
        );
    }
}
