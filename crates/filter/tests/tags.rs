use apogee_filter::{Filter, FilterError};
use apogee_protocol::{Properties, java_hash};

fn matches(filter: &Filter, tag: &str) -> bool {
    filter.matches(Properties(&format!("KEYS\u{1}k\u{2}TAGS\u{1}{tag}\u{2}")))
}

#[test]
fn a_star_or_nothing_matches_every_message() {
    for (kind, expression) in [("TAG", "*"), ("TAG", ""), ("", "*"), ("", "")] {
        let filter = Filter::parse(kind, expression).unwrap();
        assert!(filter.matches_all() && filter.may_match(7) && filter.matches(Properties("")));
    }
    assert!(Filter::all().matches_all());
}

#[test]
fn a_list_matches_its_trimmed_tags_only() {
    let filter = Filter::parse("TAG", " paid ||\t退款|| || * ").unwrap();
    assert!(!filter.matches_all());
    for tag in ["paid", "退款", "*"] {
        assert!(filter.may_match(java_hash(tag)) && matches(&filter, tag), "{tag}");
    }
    for tag in ["Paid", " paid", "other", ""] {
        assert!(!filter.may_match(java_hash(tag)) && !matches(&filter, tag), "{tag}");
    }
}

#[test]
fn tags_with_one_hash_are_told_apart() {
    let filter = Filter::parse("TAG", "Aa").unwrap();
    assert!(filter.may_match(java_hash("BB")));
    assert!(!matches(&filter, "BB"));
}

#[test]
fn bad_lists_and_types_are_refused() {
    assert!(matches!(Filter::parse("TAG", "||"), Err(FilterError::Invalid { position: 1, .. })));
    assert_eq!(Filter::parse("tag", "a").unwrap_err(), FilterError::UnknownType("tag".into()));
    let long = "a||".repeat(100_000);
    assert_eq!(Filter::parse("TAG", &long).unwrap_err(), FilterError::TooLong { bytes: 300_000 });
}
