//! The tree of a selector, and its value for one message.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use super::number::Number;
use super::value::{Mismatch, Value};

#[derive(Debug)]
pub(super) enum Expression {
    Null,
    Boolean(bool),
    Number(Number),
    Text(Box<str>),
    Property {
        slot: usize,
    },
    Minus(Box<Self>),
    Not(Box<Self>),
    Chain(Connective, Vec<Self>),
    IsNull(Box<Self>),
    Equal(Box<[Self; 2]>),
    Order(Relation, Box<[Self; 2]>),
    /// The subject, then its lower and upper bounds.
    Between(Box<[Self; 3]>),
    In {
        slot: usize,
        items: BTreeSet<Box<str>>,
    },
    /// Holds its own negation, because a missing subject fails both forms.
    Search {
        subject: Box<Self>,
        place: Place,
        pattern: Box<str>,
        negated: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Connective {
    And,
    Or,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Relation {
    Less,
    AtMost,
    AtLeast,
    Greater,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Place {
    Start,
    Anywhere,
    End,
}

/// True, false or unknown, unless evaluation failed.
type Truth = Result<Option<bool>, Mismatch>;

impl Expression {
    /// `properties` holds the message's value for each slot.
    pub(super) fn test(&self, properties: &[Option<&str>]) -> Truth {
        Ok(match self.evaluate(properties)? {
            Value::Null => None,
            Value::Boolean(truth) => Some(truth),
            Value::Number(_) | Value::Text(_) => Some(false),
        })
    }

    fn evaluate<'a>(&'a self, properties: &[Option<&'a str>]) -> Result<Value<'a>, Mismatch> {
        let truth = match self {
            Self::Number(number) => return Ok(Value::Number(*number)),
            Self::Text(text) => return Ok(Value::Text(text)),
            Self::Property { slot } => {
                return Ok(properties[*slot].map_or(Value::Null, Value::Text));
            }
            Self::Minus(operand) => match operand.evaluate(properties)? {
                Value::Number(number) => return Ok(Value::Number(number.negated())),
                _ => None,
            },
            Self::Null => None,
            Self::Boolean(truth) => Some(*truth),
            Self::Not(operand) => operand.test(properties)?.map(|truth| !truth),
            Self::Chain(connective, operands) => {
                connective.join(operands.iter().map(|operand| operand.test(properties)))?
            }
            Self::IsNull(operand) => Some(matches!(operand.evaluate(properties)?, Value::Null)),
            Self::Equal(operands) => {
                let [left, right] = &**operands;
                left.evaluate(properties)?.equals(right.evaluate(properties)?)?
            }
            Self::Order(relation, operands) => {
                let [left, right] = &**operands;
                relation.test(left.evaluate(properties)?, right, properties)?
            }
            Self::Between(operands) => {
                let [subject, low, high] = &**operands;
                let subject = subject.evaluate(properties)?;
                let bounds = [(Relation::AtLeast, low), (Relation::AtMost, high)].into_iter();
                Connective::And.join(
                    bounds.map(|(relation, bound)| relation.test(subject, bound, properties)),
                )?
            }
            Self::In { slot, items } => properties[*slot].map(|text| items.contains(text)),
            Self::Search { pattern, .. } if pattern.is_empty() => Some(false),
            Self::Search { subject, place, pattern, negated } => {
                Some(match subject.evaluate(properties)? {
                    Value::Text(text) => place.finds(pattern, text) != *negated,
                    _ => false,
                })
            }
        };
        Ok(truth.map_or(Value::Null, Value::Boolean))
    }
}

impl Connective {
    /// Stops at the first operand that settles the result, so a later mismatch does not count.
    fn join(self, operands: impl Iterator<Item = Truth>) -> Truth {
        let decisive = self == Self::Or;
        let mut result = Some(!decisive);
        for operand in operands {
            match operand? {
                Some(truth) if truth == decisive => return Ok(Some(decisive)),
                Some(_) => {}
                None => result = None,
            }
        }
        Ok(result)
    }
}

impl Relation {
    /// A null on the left hides a mismatch inside the right operand.
    fn test<'a>(self, left: Value<'a>, right: &'a Expression, values: &[Option<&'a str>]) -> Truth {
        if matches!(left, Value::Null) {
            return Ok(None);
        }
        Ok(left.compare(right.evaluate(values)?)?.map(match self {
            Self::Less => Ordering::is_lt,
            Self::AtMost => Ordering::is_le,
            Self::AtLeast => Ordering::is_ge,
            Self::Greater => Ordering::is_gt,
        }))
    }
}

impl Place {
    fn finds(self, pattern: &str, text: &str) -> bool {
        match self {
            Self::Start => text.starts_with(pattern),
            Self::Anywhere => text.contains(pattern),
            Self::End => text.ends_with(pattern),
        }
    }
}
