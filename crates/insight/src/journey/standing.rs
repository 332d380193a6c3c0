//! What has become of a message in one group.

use apogee_broker::insight::{Fate, Skip, Stage};
use apogee_node::Error;
use apogee_protocol::audit::Record;
use apogee_protocol::insight::{Cause, Namesake, Standing, Step};
use apogee_protocol::{OffsetId, Properties, name, property};
use apogee_store::{KeySpace, Millis, Origin, Placement};

use super::{Form, Tracer, deed_step, deeds, step};
use crate::ailment::{count, duration, quote};

/// A stretch of time that is shorter is told as its end.
const BLUR_MIN: Millis = 2000;

struct Verdict {
    state: &'static str,
    detail: String,
    /// For the timeline.
    event: Option<(Millis, String)>,
}

fn verdict(state: &'static str, detail: impl Into<String>) -> Verdict {
    Verdict { state, detail: detail.into(), event: None }
}

/// For a lite group. Children keep no record of how a group got past a message.
fn in_child(stage: Option<Stage>, form: &Form) -> Verdict {
    match stage {
        None if form.property(property::MULTI_OFFSET).is_none() => {
            verdict("filtered", "The group reads children, and this is in none.")
        }
        None => verdict(
            "passed",
            "It has expired from its child. No record says whether it was consumed.",
        ),
        Some(Stage::Unstarted) => verdict("waiting", "The group has not read its child yet."),
        Some(Stage::Waiting { ahead }) => {
            verdict("waiting", format!("It is behind {} in its child.", count(ahead, "message")))
        }
        Some(_) => {
            verdict("passed", "The group has acknowledged it, or a start has moved it past.")
        }
    }
}

impl Tracer<'_> {
    /// With the steps that it took there.
    pub(super) async fn in_group(
        &self,
        group: &str,
        (form, offset): (&Form, u64),
        namesakes: &[Namesake],
        records: &[Record],
    ) -> Result<(Standing, Vec<Step>), Error> {
        let (retries, dead_letters) = (name::retry_topic(group), name::dead_letter_topic(group));
        let mut copies =
            self.forms(&retries, &[KeySpace::Scheduled, KeySpace::Queued], None).await?;
        let mut dead = self.forms(&dead_letters, &[KeySpace::Queued], None).await?;
        let is_own = |copy: &Form| {
            let first = copy.property(property::ORIGIN_MESSAGE_ID).and_then(|it| it.parse().ok());
            let first = first.map(|id: OffsetId| id.physical_offset);
            // A producer may forward a message with these properties, which its copies then keep.
            let is_inherited = form.property(property::RETRY_TOPIC).is_some();
            // An heir may have taken the copies before the message.
            (copy.position > form.position || copy.time >= form.time)
                && (is_inherited
                    || copy.property(property::RETRY_TOPIC).is_none_or(|it| it == self.topic))
                && namesakes.iter().all(|other| Some(other.position) != first)
        };
        copies.retain(is_own);
        dead.retain(is_own);

        let redrives = deeds(records, ("Group", group), &dead);
        let unrecorded = copies.iter().filter(|copy| redrives.is_empty() || copy.retries > 0);
        let mut steps = Vec::from_iter(unrecorded.filter_map(|copy| retry_step(copy, group)));
        steps.extend(dead.iter().map(|letter| step(letter.time, Some(group), death(letter))));
        let recorded = deeds(records, ("Topic", &retries), &copies).into_iter().chain(redrives);
        steps.extend(recorded.filter_map(|record| deed_step(record, Some(group))));

        let letter =
            dead.last().filter(|it| copies.last().is_none_or(|copy| copy.position < it.position));
        let waiting = letter.filter(|letter| !self.was_redriven(group, letter));
        let Verdict { state, detail, event } = match (letter, copies.last()) {
            _ if waiting.is_some() => verdict("dead", "It is in the dead letter queue."),
            // The group's past tells of the first time that it was handed out.
            (Some(_), _) => Verdict { event: None, ..self.standing(group, form, offset) },
            (None, Some(copy)) => self.standing_of_retry(group, copy),
            (None, None) => self.standing(group, form, offset),
        };
        let time = event.as_ref().map(|(time, _)| *time).or(waiting.map(|letter| letter.time));
        steps.extend(event.map(|(time, text)| step(time, Some(group), text)));
        let dead_letter = waiting.map(|letter| self.offset_id(letter));
        Ok((
            Standing { group: group.into(), state: state.into(), detail, time, dead_letter },
            steps,
        ))
    }

    fn was_redriven(&self, group: &str, letter: &Form) -> bool {
        let Placement::Queued { offset } = letter.placement else { return false };
        self.view.is_redriven(group, letter.queue, offset)
    }

    fn standing(&self, group: &str, form: &Form, offset: u64) -> Verdict {
        let (view, at, properties) =
            (&self.view, (form.queue, offset), Properties(&form.properties));
        let is_taken = view.takes(group, self.topic, properties);
        let unwanted = || {
            let filter =
                view.filter_of(group, self.topic).map(|(_, text)| format!(" {}", quote(text)));
            verdict(
                "filtered",
                format!("The group's filter{} does not take it.", filter.unwrap_or_default()),
            )
        };
        let stage = match view.parent_of(group).is_ok_and(|parent| parent == self.topic) {
            true => match view.child_stage(group, (form.position, at, properties), self.node.now())
            {
                Some(leased @ Stage::Leased { .. }) => leased,
                stage => return in_child(stage, form),
            },
            false => view.stage(group, at, properties, self.node.now()),
        };
        let waiting = match stage {
            // A consumer that holds it has evidently been given it, whatever the group registered.
            Stage::Leased { deliveries: 1, is_invisible: true } => {
                return verdict("in_flight", "A consumer has it, and has yet to acknowledge it.");
            }
            Stage::Leased { deliveries, .. } => {
                let times = count(deliveries.into(), "time");
                return verdict(
                    "retrying",
                    format!("It was handed out {times}, and not acknowledged."),
                );
            }
            _ if view.is_broadcasting(group) && !is_taken => return unwanted(),
            _ if view.is_broadcasting(group) => {
                return verdict(
                    "broadcast",
                    "Each member keeps its own offset, unknown to the broker.",
                );
            }
            Stage::Passed => {
                return match view.fate(group, at, properties) {
                    Fate::Filtered(None) => unwanted(),
                    fate => self.told(group, form, fate),
                };
            }
            Stage::Unstarted => "The group has no offset in its queue yet.".into(),
            Stage::Waiting { ahead: 0 } => "It is next in its queue.".into(),
            Stage::Waiting { ahead } => format!("It is behind {}.", count(ahead, "message")),
        };
        let earlier =
            view.recorded_fate(group, at, properties).map(|it| self.told(group, form, it));
        let is_kept = self.state(form) == "stored"
            || view.frontier(group, form.queue).leased.contains(&offset);
        match earlier {
            Some(earlier) if is_taken && is_kept => {
                let event = earlier.event.filter(|_| earlier.state == "consumed");
                Verdict { event, ..verdict("waiting", waiting) }
            }
            Some(earlier) if earlier.state != "passed" => earlier,
            _ if !is_taken => unwanted(),
            _ if !is_kept => verdict("skipped", "It expired before the group got to it."),
            _ => verdict("waiting", waiting),
        }
    }

    fn told(&self, group: &str, form: &Form, fate: Fate) -> Verdict {
        let (verdict, time, event) = match fate {
            Fate::Unknown => {
                return verdict(
                    "passed",
                    "The group's offset is past it. No record says whether it was consumed.",
                );
            }
            Fate::Consumed(None) => return verdict("consumed", "A consumer has finished it."),
            Fate::Filtered(None) => return verdict("filtered", "No member's filter takes it."),
            Fate::Consumed(Some((since, until))) => {
                let is_popped = self.view.places(group, self.topic).any(|it| it.is_popped);
                let mut event = if is_popped { "Handed out" } else { "Consumed" }.to_owned();
                if let blur @ BLUR_MIN.. = until - since.max(form.time) {
                    event += &format!(", up to {} before this", duration(blur));
                }
                (verdict("consumed", "A consumer has finished it."), until, event)
            }
            Fate::Filtered(Some((filter, time))) => {
                let detail = format!(
                    "The filter that the group had then, {}, did not take it.",
                    quote(&filter)
                );
                (verdict("filtered", detail), time, "Filtered out".into())
            }
            Fate::Skipped(why, time) => {
                let why = match why {
                    Skip::Start => "the group started after it",
                    Skip::Seek => "a seek moved the group past it",
                    Skip::Expiry => "it expired before the group got to it",
                    Skip::Absence => "the members that wanted it stayed away",
                    Skip::Withdrawal => "a seek moved the group past it before it was acknowledged",
                };
                (
                    verdict("skipped", format!("It was not consumed: {why}.")),
                    time,
                    format!("Skipped: {why}"),
                )
            }
        };
        Verdict { event: Some((time.max(form.time), event)), ..verdict }
    }

    fn standing_of_retry(&self, group: &str, copy: &Form) -> Verdict {
        let number = copy.retries;
        let Placement::Queued { offset } = copy.placement else {
            return match copy.is_cancelled {
                true => verdict("cancelled", format!("Retry {number} was cancelled.")),
                false => verdict("retrying", format!("Retry {number} waits for its time.")),
            };
        };
        let (at, properties) = ((copy.queue, offset), Properties(&copy.properties));
        if self.view.stage(group, at, properties, self.node.now()) != Stage::Passed {
            return match number {
                0 => verdict("retrying", "It was redriven, and waits for a consumer."),
                _ => verdict("retrying", format!("Retry {number} waits for a consumer.")),
            };
        }
        let told = self.told(group, copy, self.view.fate(group, at, properties));
        let (state, detail) = match (told.state, number) {
            ("consumed", 0) => (told.state, "It was consumed after a redrive.".into()),
            ("consumed", _) => (told.state, format!("It was consumed at retry {number}.")),
            ("filtered", _) => {
                ("skipped", format!("It failed, and no member wanted retry {number}."))
            }
            _ => (told.state, told.detail),
        };
        Verdict { state, detail, event: told.event }
    }
}

/// A retry that waited in a timer is told of once, when it was scheduled.
fn retry_step(copy: &Form, group: &str) -> Option<Step> {
    let text = match (copy.origin, copy.retries) {
        (Origin::Timer(_), _) => return None,
        (Origin::Copy(_), 0) => "Redriven from the dead letter queue".into(),
        (_, number) => format!("Failed, and was sent back for retry {number}"),
    };
    Some(step(copy.time, Some(group), text))
}

fn death(letter: &Form) -> String {
    let why = match letter.property(property::DEAD_CAUSE).and_then(Cause::from_name) {
        Some(Cause::RetriesUsedUp) => ": its retries were used up",
        Some(Cause::Rejected) => ": a consumer rejected it",
        Some(Cause::LeaseRanOut) => ": its last lease ran out",
        Some(Cause::Unwanted) => ": no member wants it any more",
        None => "",
    };
    format!(
        "Given up after {}, and kept as a dead letter{why}",
        count(letter.retries.max(1) as u64, "failure")
    )
}
