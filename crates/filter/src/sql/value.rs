//! Values, and how two of different types compare.

use std::cmp::Ordering;

use super::number::{Number, parse_float};

/// Text that had to be of another type and was not. It rejects the message, even under `NOT`.
#[derive(Debug)]
pub(super) struct Mismatch;

#[derive(Clone, Copy, Debug)]
pub(super) enum Value<'a> {
    Null,
    Boolean(bool),
    Number(Number),
    Text(&'a str),
}

impl Value<'_> {
    /// Not symmetric, in nulls or in booleans. Subscriptions written for Apache depend on that.
    pub(super) fn equals(self, other: Self) -> Result<Option<bool>, Mismatch> {
        Ok(Some(match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Null, _) => return Ok(None),
            (Self::Text(left), Self::Text(right)) => left == right,
            (Self::Boolean(left), Self::Boolean(right)) => left == right,
            (Self::Text(left), Self::Boolean(right)) => left.eq_ignore_ascii_case("true") == right,
            (Self::Boolean(_), Self::Text(_)) => return Err(Mismatch),
            _ => self.compare(other)?.is_some_and(Ordering::is_eq),
        }))
    }

    /// The order of two values as numbers, which nulls and booleans do not have.
    pub(super) fn compare(self, other: Self) -> Result<Option<Ordering>, Mismatch> {
        let (left, right) = match (self, other) {
            (Self::Number(left), Self::Number(right)) => (Some(left), Some(right)),
            (Self::Number(left), Self::Text(right)) => (Some(left), left.parse_alike(right)),
            (Self::Text(left), Self::Number(right)) => (right.parse_alike(left), Some(right)),
            (Self::Text(left), Self::Text(right)) => {
                (parse_float(left).map(Number::Float), parse_float(right).map(Number::Float))
            }
            _ => return Ok(None),
        };
        Ok(Some(left.ok_or(Mismatch)?.compare(right.ok_or(Mismatch)?)))
    }
}
