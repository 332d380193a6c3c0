//! Every outcome that the log records besides messages. These numbers are part of the format.

use std::collections::BTreeMap;
use std::sync::Arc;

use apogee_protocol::roll::Roll;
use apogee_protocol::values::Value;
use apogee_store::{Millis, Position, QueueKey, TimerKey, TopicId};
use minicbor::{Decode, Encode};

use super::lite::{Cut, Graft, Inherited, Namesake, Step};
use super::{
    Attendee, Bequest, Bookmark, Charter, Fence, Filed, GroupSettings, Json, Key, Ledger, Legacy,
    Listener, Places, PopMode, Progress, Recall, Repaired, Shifts, Shipment, Slot, Subscription,
    TopicSettings, Want,
};
use crate::access::{Kind, User};
use crate::siblings::Siblings;

#[derive(Encode, Decode)]
#[rustfmt::skip]
pub(crate) enum Change {
    #[n(0)] TopicPut { #[n(0)] id: TopicId, #[n(1)] name: String, #[n(2)] settings: TopicSettings },
    #[n(1)] TopicDeleted { #[n(0)] id: TopicId },
    #[n(15)] PermissionSet { #[n(0)] permission: u32 },
    #[n(2)] GroupPut { #[n(0)] name: String, #[n(1)] settings: GroupSettings },
    #[n(3)] GroupDeleted { #[n(0)] name: String, #[n(1)] keep_offsets: bool },
    #[n(4)] Group { #[n(0)] name: String, #[n(1)] change: GroupChange },
    /// The timer's time came, but it was cancelled or its topic is gone.
    #[n(5)] TimerSkipped { #[n(0)] timer: TimerKey },
    /// Its time came, but its message cannot be read. It fires later, and holds up no other.
    #[n(20)] TimerDeferred { #[n(0)] timer: TimerKey },
    #[n(6)] RolledBack { #[n(0)] half: Position },
    /// A producer answered a check with "unknown".
    #[n(7)] Checked { #[n(0)] half: Position },
    #[n(8)] Parked { #[n(0)] half: Position },
    /// A parked transaction is checked again, from the first check.
    #[n(21)] Resumed { #[n(0)] half: Position },
    #[n(9)] Expired { #[n(0)] min_offsets: BTreeMap<QueueKey, u64>, #[n(1)] time: Option<Millis> },
    #[n(10)] Repaired(#[n(0)] Repaired),
    /// A recalled message no longer counts for deduplication.
    #[n(11)] Forgotten { #[n(0)] topic: TopicId, #[n(1)] position: Position },
    #[n(18)] Recalled { #[n(0)] topic: TopicId, #[n(1)] recall: Recall },
    #[n(19)] Siblings { #[n(0)] topic: TopicId, #[n(1)] siblings: Option<Siblings> },
    /// The whole user, with its rules.
    #[n(12)] UserPut(#[n(0)] User),
    #[n(13)] UserDeleted { #[n(0)] name: String },
    /// The topic or group counts against this user's quota.
    #[n(40)] CreatedBy { #[n(0)] kind: Kind, #[n(1)] name: String, #[n(2)] user: String },
    #[n(41)] ExpiryHeld { #[n(0)] holds: bool },
    /// All before it was decided by this time.
    #[n(42)] Stamped { #[n(0)] time: Millis },
    #[n(43)] Claimed { #[n(0)] token: u64, #[n(1)] known: Option<u64> },
    #[n(44)] Disowned,
    #[n(45)] Uploaded { #[n(0)] url: String, #[n(1)] end: Position, #[n(2)] time: Millis },
    #[n(46)] Offloaded { #[n(0)] end: Position, #[n(1)] time: Millis, #[n(2)] floors: BTreeMap<QueueKey, u64> },
    #[n(16)] FormatRaised { #[n(0)] level: u32 },
    /// All of the topic's fences.
    #[n(17)] Fenced { #[n(0)] topic: TopicId, #[n(1)] fences: Vec<Fence> },
    #[n(31)] Shifted { #[n(0)] topic: TopicId, #[n(1)] shifts: Option<Shifts> },
    /// The broker joins a cluster, or with none is on its own again.
    #[n(22)] Chartered { #[n(0)] charter: Option<Charter> },
    #[n(23)] Enrolled { #[n(0)] roll: Json<Arc<Roll>>, #[n(1)] version: u64 },
    /// What carrying it out did lies before it, in the same batch.
    #[n(24)] Decreed { #[n(0)] number: u64, #[n(1)] filed: Filed, #[n(2)] floor: u64 },
    #[n(25)] ValueSet { #[n(0)] value: Json<Value> },
    #[n(26)] Bequeathed { #[n(0)] topic: TopicId, #[n(1)] bequest: Option<Bequest> },
    #[n(27)] Inherited { #[n(0)] topic: TopicId, #[n(1)] legacy: Option<Legacy> },
    /// An inherited queue has no messages from its end up to here.
    #[n(28)] Skipped { #[n(0)] queue: QueueKey, #[n(1)] to: u64 },
    /// No bookmark means that its member has found its place.
    #[n(32)] Listened { #[n(0)] topic: TopicId, #[n(1)] places: BTreeMap<Listener, Option<Bookmark>> },
    #[n(33)] Attended { #[n(0)] member: Attendee, #[n(1)] places: Places },
    /// No shipment means that the last has arrived, and its transactions are the heir's.
    #[n(29)] Shipping { #[n(0)] shipment: Option<Shipment> },
    #[n(30)] Received { #[n(0)] from: String, #[n(1)] number: u64 },
    #[n(60)] ChildStep(#[n(0)] Box<Step>),
    #[n(61)] ChildrenCut { #[n(0)] family: TopicId, #[n(1)] cuts: Vec<Cut>, #[n(2)] time: Millis, #[cbor(n(3), default)] spared: Vec<String> },
    /// A retiring broker's children are here up to this one.
    #[n(62)] ChildInherited { #[n(0)] family: TopicId, #[n(1)] child: String, #[n(2)] row: Inherited },
    #[n(63)] ChildGrafted { #[n(0)] family: TopicId, #[n(1)] child: String, #[n(2)] grafts: Vec<Graft> },
    #[n(64)] ChildMerged { #[n(0)] family: TopicId, #[n(1)] child: String, #[n(2)] namesake: Box<Namesake>, #[n(3)] time: Millis },
}

#[derive(Encode, Decode)]
#[rustfmt::skip]
pub(crate) enum GroupChange {
    #[n(0)] Subscribed { #[n(0)] subscriptions: BTreeMap<String, Subscription>, #[n(1)] broadcast: bool },
    #[n(1)] Offsets { #[n(0)] offsets: BTreeMap<QueueKey, u64> },
    /// Like `Offsets`, and the next pull of each queue is told of it.
    #[n(2)] Reset { #[n(0)] offsets: BTreeMap<QueueKey, u64> },
    #[n(3)] ResetAnnounced { #[n(0)] queue: QueueKey },
    /// No owner means unlocked.
    #[n(4)] Locked { #[n(0)] queues: Vec<QueueKey>, #[n(1)] owner: Option<String>, #[n(2)] cohort: Option<u64> },
    #[n(5)] Mode { #[n(0)] topic: String, #[n(1)] mode: Option<PopMode> },
    #[n(6)] Leased(#[n(0)] Leased),
    /// Acknowledged, or moved to the dead letter queue.
    #[n(7)] Settled { #[n(0)] queue: QueueKey, #[n(1)] offsets: Vec<u64> },
    #[n(8)] Extended {
        #[n(0)] queue: QueueKey,
        #[n(1)] offset: u64,
        #[n(2)] pop_time: Millis,
        #[n(3)] deadline: Millis,
        #[n(4)] is_given_back: Option<bool>,
    },
    /// A dead letter was given back to its group. `min` is its queue's least offset.
    #[n(9)] Redriven { #[n(0)] queue: QueueKey, #[n(1)] offset: u64, #[n(2)] min: u64 },
    #[n(10)] Started { #[n(0)] topic: String, #[n(1)] time: Millis, #[n(2)] is_whole: bool },
    /// No want frees the slot.
    #[n(11)] Wanted { #[n(0)] topic: String, #[n(1)] slot: Slot, #[n(2)] want: Option<Want> },
    /// No ledger means that the queue is divided no more.
    #[n(12)] Divided { #[n(0)] queue: QueueKey, #[n(1)] next: u64, #[n(2)] ledger: Option<Ledger> },
    #[n(13)] PassedOver { #[n(0)] count: u64, #[n(1)] time: Millis },
    #[n(14)] Used { #[n(0)] time: Millis },
    /// Its place in an inherited queue.
    #[n(15)] Placed { #[n(0)] queue: QueueKey, #[n(1)] progress: Progress },
    /// These inherited dead letters have been redriven.
    #[n(16)] Marked { #[n(0)] queue: QueueKey, #[n(1)] start: u64, #[n(2)] end: u64 },
    /// When the group's next changes happen.
    #[n(20)] Dated { #[n(0)] time: Millis },
    /// Like `Offsets`, but nobody has read what lies below: it is the group's start, or a tool's word.
    #[n(21)] Moved { #[n(0)] offsets: BTreeMap<QueueKey, u64>, #[n(1)] is_start: bool },
    /// On all brokers it has finished what is older than this. No time takes that back.
    #[n(25)] Cleared { #[n(0)] topic: String, #[n(1)] time: Option<Millis> },
}

/// What one pop took from one queue.
#[derive(Encode, Decode)]
pub(crate) struct Leased {
    #[n(0)]
    pub queue: QueueKey,
    /// The next offset to hand out. What lies below it without a lease was filtered out or settled.
    #[n(1)]
    pub next: u64,
    #[n(2)]
    pub pop_time: Millis,
    #[n(3)]
    pub deadline: Millis,
    /// Each message's offset, earlier deliveries, and failures.
    #[n(4)]
    pub messages: Vec<(u64, u32, u32)>,
    #[n(5)]
    pub attempt_id: Option<String>,
    /// For each message, if they are taken in order for the first time.
    #[n(6)]
    pub ranks: Option<Vec<(Key, Position)>>,
    #[n(7)]
    pub stand_in: Option<(QueueKey, u64)>,
}

impl Leased {
    /// Puts messages on offer that have not failed.
    pub fn waiting(queue: QueueKey, next: u64, messages: Vec<(u64, u32, u32)>) -> Self {
        let (pop_time, deadline, attempt_id, ranks, stand_in) = (0, 0, None, None, None);
        Self { queue, next, pop_time, deadline, messages, attempt_id, ranks, stand_in }
    }
}
