//! The input is a subscription's expression, a zero byte, and a message's properties.

use apogee_filter::{Filter, FilterError};
use apogee_protocol::{Properties, java_hash, property};

use crate::Target;

pub const TARGET: Target = Target { name: "sql", check, seeds };

fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (expression, properties) = text.split_once('\0').unwrap_or((&text, ""));
    check_tags(expression, Properties(properties));
    match Filter::parse("SQL92", expression) {
        Ok(filter) => check_logic(expression, &filter, Properties(properties)),
        Err(error) => check_refusal(expression, &error),
    }
}

fn check_tags(expression: &str, properties: Properties) {
    let Ok(filter) = Filter::parse("TAG", expression) else { return };
    let tag = properties.get(property::TAGS);
    let mut listed = expression.split("||").map(|tag| tag.trim_matches(|blank| blank <= ' '));
    let expected = matches!(expression, "" | "*") || listed.any(|listed| Some(listed) == tag);
    assert_eq!(filter.matches(properties), expected);
    assert!(!expected || filter.may_match(tag.map_or(0, java_hash)), "the index skips a match");
}

fn check_refusal(expression: &str, error: &FilterError) {
    assert!(error.to_string().len() < 512, "the refusal is too long for a reply: {error}");
    if let FilterError::TooDeep { position }
    | FilterError::Unexpected { position, .. }
    | FilterError::Invalid { position, .. } = error
    {
        assert!((1..=expression.chars().count() + 1).contains(position), "{error}");
    }
}

/// Laws that hold in three-valued logic, and when an evaluation fails.
fn check_logic(expression: &str, filter: &Filter, properties: Properties) {
    let matches = filter.matches(properties);
    let mut extended = properties.0.to_owned();
    property::push(&mut extended, "no expression can name this", "1");
    assert_eq!(filter.matches(Properties(&extended)), matches);

    // A comment on the last line would swallow what is put after it.
    if expression.contains("--") {
        return;
    }
    let evaluate = |derived: String| match Filter::parse("SQL92", &derived) {
        Ok(filter) => Some(filter.matches(properties)),
        Err(FilterError::TooDeep { .. } | FilterError::TooLong { .. }) => None,
        Err(error) => panic!("{derived:?} is refused: {error}"),
    };
    for equivalent in [
        format!("/* é */ ({expression})"),
        format!("NOT (NOT ({expression}))"),
        format!("({expression}) AND TRUE"),
        format!("FALSE OR ({expression}) OR ({expression})"),
    ] {
        assert_ne!(evaluate(equivalent), Some(!matches));
    }
    assert_ne!(evaluate(format!("({expression}) AND NOT ({expression})")), Some(true));
}

fn seeds() -> Vec<Vec<u8>> {
    let properties = "TAGS\u{1}paid\u{2}a\u{1}3\u{2}b\u{1}it's é\u{2}c\u{1}-1.5e3\u{2}d\u{1}true";
    [
        "a BETWEEN 1 AND 5L AND (b = 'it''s é' OR c <= -.5e+2)",
        "TAGS IS NOT NULL AND TAGS NOT IN ('late', 'lost') AND e IS NULL",
        "b CONTAINS 's' OR b NOT STARTSWITH 'i' OR b ENDSWITH 'é' /* why */",
        "NOT (d = TRUE) OR a <> +9223372036854775807 -- why\n OR c > a",
        "a NOT BETWEEN c AND 2147483648 = FALSE",
        "paid || late",
    ]
    .map(|expression| format!("{expression}\0{properties}").into())
    .into()
}
