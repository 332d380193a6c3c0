#![cfg(test)]

use apogee_filter::{Filter, FilterError};
use apogee_protocol::{Properties, property};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    True,
    False,
    Unknown,
    Failed,
}
use Outcome::*;

fn parse(expression: &str) -> Result<Filter, FilterError> {
    Filter::parse("SQL92", expression)
}

fn matches(expression: &str, pairs: &[(&str, &str)]) -> bool {
    let mut encoded = String::new();
    pairs.iter().for_each(|(name, value)| property::push(&mut encoded, name, value));
    parse(expression).unwrap().matches(Properties(&encoded))
}

/// Tells the three ways of not matching apart, by what they do to an enclosing operator.
fn outcome(expression: &str, pairs: &[(&str, &str)]) -> Outcome {
    let forms = [("(", ")", True), ("NOT (", ")", False), ("(", ") OR TRUE", Unknown)];
    let holds = |form: &(_, _, _)| matches(&format!("{}{expression}{}", form.0, form.1), pairs);
    forms.into_iter().find(holds).map_or(Failed, |form| form.2)
}

#[test]
fn nulls_and_types_follow_apache() {
    let pairs = [
        ("n", "5"),
        ("f", "1.5"),
        ("big", "3000000000"),
        ("s", "it's"),
        ("t", "tRUE"),
        ("m", "10"),
    ];
    for (expression, expected) in [
        ("n = 5 and n between 5 AND 6 AND n NOT BETWEEN 6 AND 1", True),
        ("n > -1 AND n = --5 AND n = +5L AND n < .6e1", True),
        ("s = 'it''s' AND s IN ('x', 'it''s') AND s NOT IN ('it')", True),
        ("s CONTAINS 't' AND s STARTSWITH 'it' AND s NOT ENDSWITH 'it'", True),
        ("FALSE AND FALSE OR TRUE", True),
        ("N IS NULL AND n IS NOT NULL", True),
        ("none > 1", Unknown),
        ("none NOT IN ('a')", Unknown),
        ("none = n", Unknown),
        ("n = none", False),
        ("none = other", True),
        ("none > 1 AND FALSE", False),
        ("none > 1 OR FALSE", Unknown),
        ("f > 1", Failed),
        ("big > 1", Failed),
        ("f > 1.0 AND big > 1.0 AND big > 2147483648", True),
        ("f > 1 OR TRUE", Failed),
        ("TRUE OR f > 1", True),
        ("t = TRUE AND s = FALSE", True),
        ("TRUE = t", Failed),
        ("n < m", True),
        ("n < s", Failed),
        ("none CONTAINS 'a' OR none NOT CONTAINS 'a' OR s NOT CONTAINS ''", False),
        ("t", False),
        ("none", Unknown),
        ("-n < 0", Unknown),
        ("NOT n = 6", False),
        ("n /* or */ = -- six\n 5", True),
    ] {
        assert_eq!(outcome(expression, &pairs), expected, "{expression}");
    }
    assert!(matches("n = 5 -- it's the last line", &pairs));
}

#[test]
fn text_becomes_a_number_as_in_java() {
    for (text, expression, expected) in [
        ("+007", "a = 7", True),
        ("１２", "a = 12", True),
        (" 7", "a = 7", Failed),
        (" 7d\n", "a = 7.0", True),
        ("0x1.8p1", "a = 3.0", True),
        ("0x1p-1074", "a = 4.9e-324", True),
        ("0x1.00000000000008p0", "a = 1.0", True),
        ("0x1.000000000000080000000001p0", "a > 1.0", True),
        ("0x1p99999999999", "a > 1e308", True),
        ("-NaN", "a > 1e308", True),
        ("-Infinity", "a < -1e308", True),
        ("inf", "a > 1.0", Failed),
    ] {
        assert_eq!(outcome(expression, &[("a", text)]), expected, "{text}");
    }
}

#[test]
fn an_error_gives_its_position() {
    for (expression, position) in [
        ("", 1),
        ("a = 1 ADN b = 2", 7),
        ("a = '退款' AND b != 2", 16),
        ("a = 'open", 5),
        ("a = 1 /* open", 7),
        ("(a = 1", 7),
        ("a = NULL", 5),
        ("a > 'b'", 5),
        ("a > 0.0", 5),
        ("a = 9223372036854775808", 5),
        ("a BETWEEN 2 AND 1", 11),
        ("a IN (1)", 7),
        ("'a' IN ('a')", 1),
        ("a NOT LIKE 'b'", 7),
        ("a AND 5", 7),
        ("TRUE = 1", 8),
    ] {
        let text = parse(expression).unwrap_err().to_string();
        assert!(text.starts_with(&format!("at position {position}: ")), "{expression}: {text}");
    }
}

#[test]
fn long_flat_expressions_work() {
    let join = |item: fn(u32) -> String, separator| {
        (0..10_000).map(item).collect::<Vec<_>>().join(separator)
    };
    let any = join(|n| format!("p{n} = {n}"), " OR ");
    let all = join(|n| format!("a <> {n}"), " AND ");
    let list = format!("a IN ({})", join(|n| format!("'{n}'"), ","));
    assert!(matches(&any, &[("p9999", "9999")]) && !matches(&any, &[("p9999", "1")]));
    assert!(matches(&all, &[("a", "10000")]) && !matches(&all, &[("a", "9999")]));
    assert!(matches(&list, &[("a", "9999")]) && !matches(&list, &[("a", "10000")]));
}

#[test]
fn every_way_to_nest_stops_at_the_limit() {
    for (before, after) in [
        ("(", ")"),
        ("NOT ", ""),
        ("+", ""),
        ("(TRUE AND ", ")"),
        ("(FALSE <> ", ")"),
        ("", " <> FALSE"),
        ("", " IS NOT NULL"),
    ] {
        let nested = |depth| format!("{}TRUE{}", before.repeat(depth), after.repeat(depth));
        assert!(matches(&nested(128), &[]), "{before}{after}");
        for depth in [129, 20_000] {
            assert!(matches!(parse(&nested(depth)), Err(FilterError::TooDeep { .. })));
        }
    }
    for expression in ["-".repeat(200_000), format!("a{}", " CONTAINS 'a'".repeat(10_000))] {
        assert!(matches!(parse(&expression), Err(FilterError::TooDeep { .. })));
    }
}

/// Conditions with the outcome that three-valued logic gives them when `a` is `x`.
fn conditions() -> impl Strategy<Value = (String, Outcome)> {
    let leaves = vec![("a = 'x'", True), ("a = 'y'", False), ("b > 1", Unknown), ("a > 1", Failed)];
    let leaf = prop::sample::select(leaves).prop_map(|(text, outcome)| (text.to_owned(), outcome));
    leaf.prop_recursive(5, 32, 2, |inner| {
        (inner.clone(), inner, 0..3).prop_map(|((left, first), (right, second), operator)| {
            let join = |decisive| match (first, second) {
                _ if first == decisive || first == Failed => first,
                (Unknown, _) if second != decisive && second != Failed => Unknown,
                _ => second,
            };
            match (operator, first) {
                (0, _) => (format!("({left}) AND ({right})"), join(False)),
                (1, _) => (format!("({left}) OR ({right})"), join(True)),
                (_, True) => (format!("NOT ({left})"), False),
                (_, False) => (format!("NOT ({left})"), True),
                _ => (format!("NOT ({left})"), first),
            }
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(92),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn logic_has_three_values((expression, expected) in conditions()) {
        prop_assert_eq!(outcome(&expression, &[("a", "x")]), expected);
    }

    #[test]
    fn any_text_can_be_quoted(text in "[ -~é退😀\n]{1,20}") {
        let expression = format!("a = '{}'", text.replace('\'', "''"));
        let longer = format!("{text}'");
        prop_assert!(matches(&expression, &[("a", &text)]));
        prop_assert!(!matches(&expression, &[("a", &longer)]));
    }

    #[test]
    fn integers_keep_their_order(value: i32, bound in -i32::MAX..=i32::MAX) {
        let expected = if value < bound { True } else { False };
        prop_assert_eq!(outcome(&format!("a < {bound}"), &[("a", &value.to_string())]), expected);
    }

    #[test]
    fn an_error_points_inside_the_text(text in "([-+()'=<>,.*/ \n01eLa退]|NOT|AND|IN|IS){0,12}") {
        if let Err(FilterError::Unexpected { position, .. } | FilterError::Invalid { position, .. }) =
            parse(&text)
        {
            prop_assert!((1..=text.chars().count() + 1).contains(&position));
        }
    }
}
