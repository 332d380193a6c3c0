//! Checks this crate against verdicts on standard input. `interop/filter/run` feeds it Apache's.
//!
//! Text is in hexadecimal. `messages PROPERTIES...` sets the messages for the lines that follow.
//! `TYPE EXPRESSION VERDICT` is a case, whose verdict is a 0 or 1 for each message, `refused`, or
//! `trailing` if Apache ignores the end of the expression, which this crate must refuse.

use std::collections::BTreeMap;
use std::error::Error;
use std::process::ExitCode;

use apogee_filter::Filter;
use apogee_protocol::{Properties, java_hash, property};

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let mut messages = Vec::new();
    let mut tally = BTreeMap::<_, usize>::new();
    let (mut passed, mut failed) = (0, 0);
    for line in std::io::stdin().lines() {
        match line?.split(' ').collect::<Vec<_>>()[..] {
            ["messages", ref encoded @ ..] => {
                messages = encoded.iter().copied().map(decode).collect::<Result<_, _>>()?;
            }
            [kind, expression, expected] => {
                let expression = decode(expression)?;
                if let Some(difference) = difference(kind, &expression, expected, &messages) {
                    println!("FAILED {kind} {expression:?}: {difference}");
                    failed += 1;
                } else {
                    passed += 1;
                }
                let mut count = |name, amount| *tally.entry(name).or_default() += amount;
                match expected {
                    "refused" => count("expressions that Apache refuses", 1),
                    "trailing" => count("expressions whose end Apache ignores", 1),
                    _ => {
                        count("expressions that Apache accepts", 1);
                        count("messages matched", expected.matches('1').count());
                        count("messages rejected", expected.matches('0').count());
                    }
                }
            }
            _ => return Err("a line is neither messages nor a case".into()),
        }
    }
    tally.iter().for_each(|(name, count)| println!("{count:>8} {name}"));
    println!("{passed} passed, {failed} failed");
    Ok(if passed > 0 && failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn difference(kind: &str, expression: &str, expected: &str, messages: &[String]) -> Option<String> {
    match (Filter::parse(kind, expression), expected) {
        (Err(_), "refused" | "trailing") => None,
        (Ok(_), "refused" | "trailing") => Some(format!("accepted, but should be {expected}")),
        (Err(error), _) => Some(format!("refused {error}")),
        (Ok(filter), _) => messages.iter().zip(expected.chars()).find_map(|(message, verdict)| {
            let properties = Properties(message);
            let tag_hash = properties.get(property::TAGS).map_or(0, java_hash);
            let matched = filter.may_match(tag_hash) && filter.matches(properties);
            (matched != (verdict == '1')).then(|| format!("{matched} for {message:?}"))
        }),
    }
}

fn decode(hexadecimal: &str) -> Result<String, Box<dyn Error>> {
    Ok(String::from_utf8(const_hex::decode(hexadecimal)?)?)
}
