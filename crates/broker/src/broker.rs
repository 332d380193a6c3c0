use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use apogee_store::{
    Batch, Entry, Message, Millis, Placement, Position, QueueKey, TopicId, encode_cbor,
};

use crate::cohorts::Audiences;
use crate::figures::Figures;
use crate::lite::Listeners;
use crate::pages::SortedMap;
use crate::quotas::Paces;
use crate::resize::Resizes;
use crate::retirement::Lull;
use crate::space::Space;
use crate::state::{Attendee, Change, GroupChange};
use crate::{Actor, Role, Settings, State, Stored};

/// The time at which an operation is decided.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// The wall clock, which may jump. All that is logged uses it.
    pub time: Millis,
    /// Since the node started. It never jumps.
    pub uptime: Millis,
}

/// Something that the world may hear of, now that it is committed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// The queue's visible end has moved to this offset.
    Arrived(QueueKey, u64),
    /// Consumers that wait on this queue should look again, though nothing arrived.
    Released(QueueKey),
    /// A timer is due at this time.
    Scheduled(Millis),
    TopicChanged(TopicId),
    TopicDeleted(TopicId, Box<str>),
    Recorded(Box<apogee_protocol::audit::Record>),
}

/// The state of one log, and what only its leader needs to know.
pub struct Broker {
    pub(crate) settings: Settings,
    pub(crate) state: State,
    pub(crate) role: Role,
    pub(crate) batch: Batch,
    /// Each with the position that has to be committed first.
    pub(crate) events: VecDeque<(Position, Event)>,
    /// Offsets that came with pulls or oneway, by group. They count at once, and are logged later.
    /// The group has a place in each of these queues.
    pub(crate) unlogged_offsets: SortedMap<String, SortedMap<QueueKey, u64>>,
    /// The same for the places of broadcasting members, by queue.
    pub(crate) unlogged_places: BTreeMap<Attendee, BTreeMap<u32, u64>>,
    /// When to look at a half message next. Decided ones are dropped when their time comes.
    pub(crate) check_schedule: BTreeSet<(Millis, Position)>,
    /// Timers due by this time are being read for firing, so it is too late to recall them.
    pub(crate) firing_through: Millis,
    /// How many lanes there were when that round of firing began.
    pub(crate) firing_lanes: u32,
    pub(crate) stuck_lanes: BTreeSet<u32>,
    /// Spreads the sends that name no queue, and the pops that read all queues.
    pub(crate) rotation: u32,
    pub(crate) is_disk_full: bool,
    pub(crate) space: Space,
    pub(crate) paces: Paces,
    /// Whose operation is being decided, and at what time.
    pub(crate) acting: Option<(Arc<Actor>, Millis)>,
    /// By the wall clock. Zero where there is none, as in an import.
    pub(crate) time: Millis,
    pub(crate) figures: Figures,
    pub(crate) audiences: Audiences,
    pub(crate) resizes: Resizes,
    pub(crate) listeners: Listeners,
    pub(crate) pulls: crate::lite::Pulls,
    pub(crate) lulls: BTreeMap<TopicId, Lull>,
}

impl Broker {
    /// Takes over a state that is committed up to `end`, as its leader.
    pub fn new(settings: Settings, state: State, end: Position) -> Self {
        let mut broker = Self::follower(settings, state, end);
        broker.lead(end, Now::default());
        broker
    }

    pub fn follower(settings: Settings, mut state: State, end: Position) -> Self {
        for queue in state.topics.iter_mut().flat_map(|(_, topic)| &mut topic.queues) {
            queue.visible_end = queue.end;
        }
        Self::with_state(settings, state, end)
    }

    pub(crate) fn with_state(settings: Settings, state: State, end: Position) -> Self {
        Self {
            settings,
            role: Role::Follower,
            state,
            batch: Batch::starting_at(end),
            events: VecDeque::new(),
            unlogged_offsets: SortedMap::new(),
            unlogged_places: BTreeMap::new(),
            check_schedule: BTreeSet::new(),
            firing_through: 0,
            firing_lanes: 0,
            stuck_lanes: BTreeSet::new(),
            rotation: 0,
            is_disk_full: false,
            space: Space::default(),
            paces: Paces::default(),
            acting: None,
            time: 0,
            figures: Figures::default(),
            audiences: Audiences::default(),
            resizes: Resizes::default(),
            listeners: Listeners::default(),
            pulls: SortedMap::new(),
            lulls: BTreeMap::new(),
        }
    }

    /// The end of everything decided so far. A reply waits until this is committed.
    #[inline]
    pub fn appended(&self) -> Position {
        self.batch.end()
    }

    /// Moves the open batch into `spare`, for the log.
    pub fn hand_over(&mut self, spare: &mut Batch) {
        self.batch.hand_over(spare);
    }

    /// Makes what lies before `position` visible, and reports it.
    pub fn commit(&mut self, position: Position, mut report: impl FnMut(Event)) {
        while let Some((_, event)) = self.events.pop_front_if(|(end, _)| *end <= position) {
            if let Event::Arrived(key, end) = event
                && let Some(queue) = self.state.queue_mut(key)
            {
                queue.visible_end = end;
            }
            report(event);
        }
    }

    /// While the disk is full producers are refused, and consumers' writes go on.
    pub fn set_disk_full(&mut self, is_full: bool) {
        self.is_disk_full = is_full;
    }

    #[inline]
    pub(crate) fn log_message(&mut self, message: &Message) -> Stored {
        let position = self.batch.push(&Entry::Message(*message));
        self.figures.note_message(&self.state, message);
        self.state.apply_message(position, message);
        match message.placement {
            Placement::Queued { offset } => {
                self.resizes.note_message(position, message);
                self.announce(Event::Arrived(message.queue, offset + 1))
            }
            Placement::Scheduled { due, .. } => self.announce(Event::Scheduled(due)),
            Placement::Half { .. } => self.schedule_first_check(position),
        }
        Stored::of(position, message)
    }

    /// What somebody has asked for goes into the audit trail too.
    pub(crate) fn log(&mut self, change: Change) {
        let account = self.acting.as_ref().and_then(|_| self.account_of(&change));
        self.log_unrecorded(change);
        account.into_iter().for_each(|account| self.settle_account(account));
    }

    pub(crate) fn log_unrecorded(&mut self, change: Change) {
        self.batch.push(&Entry::Change(&encode_cbor(&change)));
        self.figures.note_change(&self.state, &change);
        self.state.apply_change(change);
    }

    pub(crate) fn log_for_group(&mut self, group: &str, change: GroupChange) {
        self.date(group, &change);
        self.log(Change::Group { name: group.into(), change });
    }

    pub(crate) fn log_cancellation(&mut self, timer: apogee_store::TimerKey) -> Position {
        self.batch.push(&Entry::Cancellation(timer))
    }

    #[inline]
    pub(crate) fn announce(&mut self, event: Event) {
        self.events.push_back((self.batch.end(), event));
    }
}
