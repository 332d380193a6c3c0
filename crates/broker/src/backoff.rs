//! How long a group's gRPC push consumers let a failed message wait. They are told, and apply it.

use apogee_protocol::pop::{RetryCurve, RetryPolicy, RetryPolicyType, RetrySteps};
use apogee_store::Millis;
use minicbor::{Decode, Encode};

use crate::Refusal;

const STEPS_MAX: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub enum Backoff {
    /// The wait after the first failure, the second, and so on. The last one repeats.
    #[n(0)] Steps(#[n(0)] Vec<Millis>),
    #[n(1)] Exponential { #[n(0)] initial: Millis, #[n(1)] max: Millis, #[n(2)] multiplier: u32 },
}

impl Default for Backoff {
    fn default() -> Self {
        let minutes = (1..=10).chain([20, 30, 60, 120]).map(|minutes| minutes * 60);
        Self::Steps(
            [1, 5, 10, 30].into_iter().chain(minutes).map(|seconds| seconds * 1000).collect(),
        )
    }
}

impl Backoff {
    /// The longest invisible time that gRPC consumers may ask for.
    pub const WAIT_MAX: Millis = 12 * 3_600_000;

    /// `None` if the policy leaves the default.
    pub fn from_policy(policy: RetryPolicy) -> Result<Option<Self>, Refusal> {
        let backoff = match policy.r#type {
            RetryPolicyType::Customized => {
                policy.customized_retry_policy.map(|steps| Self::Steps(steps.next))
            }
            RetryPolicyType::Exponential => {
                policy.exponential_retry_policy.map(|RetryCurve { initial, max, multiplier }| {
                    Self::Exponential { initial, max, multiplier }
                })
            }
        };
        match backoff {
            Some(backoff) if !backoff.is_valid() => Err(Refusal::Invalid(format!(
                "a retry policy has 1 to {STEPS_MAX} steps or a multiplier from 1, and waits of up to 12 h"
            ))),
            backoff => Ok(backoff),
        }
    }

    pub fn into_policy(self) -> RetryPolicy {
        match self {
            Self::Steps(next) => RetryPolicy {
                customized_retry_policy: Some(RetrySteps { next }),
                ..RetryPolicy::default()
            },
            Self::Exponential { initial, max, multiplier } => RetryPolicy {
                r#type: RetryPolicyType::Exponential,
                exponential_retry_policy: Some(RetryCurve { initial, max, multiplier }),
                ..RetryPolicy::default()
            },
        }
    }

    fn is_valid(&self) -> bool {
        let is_wait = |wait: &Millis| (0..=Self::WAIT_MAX).contains(wait);
        match self {
            Self::Steps(steps) => {
                (1..=STEPS_MAX).contains(&steps.len()) && steps.iter().all(is_wait)
            }
            Self::Exponential { initial, max, multiplier } => {
                is_wait(initial) && is_wait(max) && *multiplier >= 1
            }
        }
    }
}
