//! Lite consumers, and their choice of children.

use std::sync::Arc;

use apogee_broker::Refusal;
use apogee_protocol::lite::{Action, Start, Subscription, check_child};

use super::{done, group_name, topic_name};
use crate::broker::GroupRules;
use crate::call::Call;
use crate::client::Client;
use crate::failure::{Failure, Result};
use crate::wire::{Code, OffsetOption, StatusResponse, SyncRequest};

/// Room for the most children that a client may hold, with the longest names.
pub const REQUEST_BYTES_MAX: usize = 2 << 20;

pub async fn sync(_: &Call, client: &Arc<Client>, request: SyncRequest) -> Result<StatusResponse> {
    let (group, topic) = (group_name(&request.group)?, topic_name(&request.topic)?);
    let actions = [Action::Add, Action::Remove, Action::Replace, Action::Leave];
    let action = usize::try_from(request.action).ok().and_then(|number| actions.get(number));
    let action =
        *action.ok_or_else(|| Failure::new(Code::BadRequest, "the action is not known"))?;
    request.children.iter().try_for_each(|child| check_child(child)).map_err(Refusal::from)?;
    let mut layout = client.layout(topic).await?;
    let parent = client.manner(group, &mut layout).await.map_err(no_lite_group)?.parent;
    check_parent((group, &parent.ok_or_else(|| unbound(group))?), topic)?;
    let subscription = Subscription {
        action,
        client_id: client.id().into(),
        group: group.into(),
        topic: topic.into(),
        children: request.children,
        start: request.start.filter(|_| action == Action::Add).map(start_of).transpose()?.flatten(),
    };
    client.follow(&mut layout, |layout| client.sync_children(layout, subscription.clone())).await?;
    done()
}

/// A lite consumer needs a group that is bound to its topic, and no other may use such a group.
pub fn check_consumer(
    is_lite: bool,
    (group, topics): (&str, &[&str]),
    rules: Result<GroupRules>,
) -> Result<GroupRules> {
    let rules = if is_lite { rules.map_err(no_lite_group) } else { rules }?;
    match (&rules.parent, is_lite) {
        (None, false) => {}
        (None, true) => return Err(unbound(group)),
        (Some(parent), true) => {
            topics.iter().try_for_each(|it| check_parent((group, parent), it))?
        }
        (Some(_), false) => {
            let cause =
                format!("the consumerGroup {group} is a lite group, and takes lite consumers");
            return Err(Failure::new(Code::IllegalGroup, cause));
        }
    }
    Ok(rules)
}

pub fn check_parent((group, parent): (&str, &str), topic: &str) -> Result<()> {
    if parent == topic {
        return Ok(());
    }
    let cause = format!("group {group} is bound to the topic {parent}, and not to {topic}");
    Err(Failure::new(Code::IllegalTopic, cause))
}

fn unbound(group: &str) -> Failure {
    let cause = format!("the consumerGroup {group} is no lite group; set its lite.bind.topic");
    Failure::new(Code::IllegalGroup, cause)
}

fn no_lite_group(mut failure: Failure) -> Failure {
    if failure.code == Code::GroupNotFound {
        failure.code = Code::IllegalGroup;
    }
    failure
}

fn start_of(OffsetOption { policy, offset, tail, time }: OffsetOption) -> Result<Option<Start>> {
    let count = |number: Option<i64>| {
        let negative = |_| Failure::new(Code::BadRequest, "the offsetOption cannot be negative");
        number.map(|number| u64::try_from(number).map_err(negative)).transpose()
    };
    let starts = [
        policy.map(|policy| Start::Policy(policy.into())),
        count(offset)?.map(Start::Offset),
        count(tail)?.map(Start::TailN),
        time.map(Start::Timestamp),
    ];
    Ok(starts.into_iter().flatten().next())
}
