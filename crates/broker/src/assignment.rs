//! Divides a topic's queues among a group's members, for consumers that leave that to the broker.

use std::collections::BTreeSet;

use apogee_protocol::body::MessageQueue;

use crate::{PopMode, Refusal};

/// The queue id that stands for all queues of a broker.
const ANY_QUEUE: i32 = -1;

/// The share of member number `index` of `members`. The queues must be sorted.
pub fn assign(
    queues: &[MessageQueue],
    strategy: &str,
    index: usize,
    members: usize,
    pop_mode: Option<PopMode>,
) -> Result<BTreeSet<MessageQueue>, Refusal> {
    let (base, extra) = (queues.len() / members, queues.len() % members);
    let owns: &dyn Fn(usize, usize) -> bool = match strategy {
        "AVG" => &|member, place| {
            let start = |member: usize| member * base + member.min(extra);
            (start(member)..start(member + 1)).contains(&place)
        },
        "AVG_BY_CIRCLE" => &|member, place| place % members == member,
        _ => {
            return Err(Refusal::Invalid(
                "the broker assigns queues only by AVG and AVG_BY_CIRCLE".into(),
            ));
        }
    };
    let is_mine: &dyn Fn(usize) -> bool = match pop_mode.map(|mode| mode.share as usize) {
        None => &|place| owns(index, place),
        Some(share) if share == 0 || share + 1 >= members => {
            return Ok(queues
                .iter()
                .map(|queue| MessageQueue { queue_id: ANY_QUEUE, ..queue.clone() })
                .collect());
        }
        Some(_) if members > queues.len() => &|place| place == index % queues.len(),
        Some(share) => {
            &move |place| (index..=index + share).any(|member| owns(member % members, place))
        }
    };
    Ok(queues
        .iter()
        .enumerate()
        .filter(|(place, _)| is_mine(*place))
        .map(|(_, queue)| queue.clone())
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(strategy: &str, members: usize, share: Option<u32>) -> Vec<Vec<i32>> {
        let queues: Vec<_> =
            (0..8).map(|queue_id| MessageQueue { queue_id, ..Default::default() }).collect();
        let mode = share.map(|share| PopMode { share });
        let share_of = |index| assign(&queues, strategy, index, members, mode).unwrap();
        (0..members)
            .map(|index| share_of(index).iter().map(|queue| queue.queue_id).collect())
            .collect()
    }

    #[test]
    fn pulling_members_divide_the_queues() {
        assert_eq!(shares("AVG", 3, None), [vec![0, 1, 2], vec![3, 4, 5], vec![6, 7]]);
        assert_eq!(shares("AVG_BY_CIRCLE", 3, None), [vec![0, 3, 6], vec![1, 4, 7], vec![2, 5]]);
        assert!(shares("AVG", 9, None)[8].is_empty());
    }

    #[test]
    fn popping_members_share_them() {
        assert_eq!(shares("AVG", 2, Some(0)), [[-1], [-1]]);
        assert_eq!(shares("AVG", 4, Some(1))[3], [0, 1, 6, 7]);
        assert_eq!(shares("AVG", 10, Some(1))[9], [1]);
    }
}
