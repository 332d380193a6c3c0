//! How the members of a group divide a topic's queues.
//!
//! Each member works out its own share, so all members of a group must use the same strategy. Those
//! here give exactly the results of the Java client's, so Rust and Java members can be mixed.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use md5::{Digest, Md5};

use crate::Queue;

/// A rule that gives each queue to one member.
///
/// ```
/// use apogee_client::Queue;
/// use apogee_client::allocate::{Division, Strategy};
///
/// /// The first member does all the work, and the others stand by.
/// struct Standby;
///
/// impl Strategy for Standby {
///     fn name(&self) -> &str {
///         "STANDBY"
///     }
///
///     fn allocate(&self, division: &Division) -> Vec<Queue> {
///         if division.index() == Some(0) { division.queues().to_vec() } else { Vec::new() }
///     }
/// }
/// ```
pub trait Strategy: Send + Sync + 'static {
    /// The name by which a broker knows the strategy, when it does the assigning.
    fn name(&self) -> &str;

    /// Returns the share of [`Division::member`].
    fn allocate(&self, division: &Division<'_>) -> Vec<Queue>;
}

impl Strategy for Box<dyn Strategy> {
    fn name(&self) -> &str {
        (**self).name()
    }

    fn allocate(&self, division: &Division<'_>) -> Vec<Queue> {
        (**self).allocate(division)
    }
}

/// One topic's queues, to be divided among one group's members.
#[derive(Clone, Copy, Debug)]
pub struct Division<'a> {
    member: &'a str,
    members: &'a [String],
    queues: &'a [Queue],
    /// The topic with its namespace, which is part of what Java hashes.
    pub(crate) wire_topic: Option<&'a str>,
}

impl<'a> Division<'a> {
    /// A division as `member` sees it. Both lists are sorted.
    pub fn new(member: &'a str, members: &'a [String], queues: &'a [Queue]) -> Self {
        Self { member, members, queues, wire_topic: None }
    }

    /// The client id whose share is wanted.
    pub fn member(&self) -> &'a str {
        self.member
    }

    /// The client ids of all members, sorted.
    pub fn members(&self) -> &'a [String] {
        self.members
    }

    /// The queues, sorted.
    pub fn queues(&self) -> &'a [Queue] {
        self.queues
    }

    /// Where the member is in the list of members.
    pub fn index(&self) -> Option<usize> {
        self.members.iter().position(|member| member == self.member)
    }
}

/// Gives each member a run of neighbouring queues. The default, and Java's `AVG`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Average;

impl Strategy for Average {
    fn name(&self) -> &str {
        "AVG"
    }

    fn allocate(&self, division: &Division<'_>) -> Vec<Queue> {
        let Some(index) = division.index() else { return Vec::new() };
        let (queues, members) = (division.queues.len(), division.members.len());
        let start = |index: usize| index * (queues / members) + index.min(queues % members);
        division.queues[start(index)..start(index + 1)].to_vec()
    }
}

/// Deals the queues out like cards. Java's `AVG_BY_CIRCLE`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Circle;

impl Strategy for Circle {
    fn name(&self) -> &str {
        "AVG_BY_CIRCLE"
    }

    fn allocate(&self, division: &Division<'_>) -> Vec<Queue> {
        let Some(index) = division.index() else { return Vec::new() };
        division.queues.iter().skip(index).step_by(division.members.len()).cloned().collect()
    }
}

/// Moves few queues when members come and go, at the cost of uneven shares. Java's
/// `CONSISTENT_HASH`.
#[derive(Clone, Copy, Debug)]
pub struct ConsistentHash {
    points: u16,
}

impl ConsistentHash {
    /// Gives each member this many points on the ring, and at least one. The default is 10.
    pub fn with_points(points: u16) -> Self {
        Self { points: points.max(1) }
    }
}

impl Default for ConsistentHash {
    fn default() -> Self {
        Self::with_points(10)
    }
}

impl Strategy for ConsistentHash {
    fn name(&self) -> &str {
        "CONSISTENT_HASH"
    }

    fn allocate(&self, division: &Division<'_>) -> Vec<Queue> {
        let hash = |text: String| {
            let digest = Md5::digest(text);
            [digest[0], digest[1], digest[2], digest[3]]
        };
        let mut ring = BTreeMap::new();
        for member in division.members {
            ring.extend((0..self.points).map(|point| (hash(format!("{member}-{point}")), member)));
        }
        let is_mine = |queue: &&Queue| {
            let topic = division.wire_topic.unwrap_or(queue.topic());
            let (broker, id) = (queue.broker(), queue.id());
            let text = format!("MessageQueue [topic={topic}, brokerName={broker}, queueId={id}]");
            let owner = ring.range(hash(text)..).next().or(ring.first_key_value());
            owner.is_some_and(|(_, owner)| *owner == division.member)
        };
        division.queues.iter().filter(is_mine).cloned().collect()
    }
}

/// Divides only the queues of brokers named `room@name`, for some rooms. Java's `MACHINE_ROOM`.
#[derive(Clone, Debug)]
pub struct MachineRoom {
    rooms: BTreeSet<String>,
}

impl MachineRoom {
    /// Takes the queues in these rooms.
    pub fn new(rooms: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { rooms: rooms.into_iter().map(Into::into).collect() }
    }
}

impl Strategy for MachineRoom {
    fn name(&self) -> &str {
        "MACHINE_ROOM"
    }

    fn allocate(&self, division: &Division<'_>) -> Vec<Queue> {
        let Some(index) = division.index() else { return Vec::new() };
        // Java's split drops empty parts at the end.
        let is_in_a_room = |queue: &&Queue| {
            let parts = queue.broker().trim_end_matches('@').split_once('@');
            parts.is_some_and(|(room, name)| self.rooms.contains(room) && !name.contains('@'))
        };
        let queues: Vec<_> = division.queues.iter().filter(is_in_a_room).cloned().collect();
        let each = queues.len() / division.members.len();
        let extra = queues.get(each * division.members.len() + index);
        queues[each * index..][..each].iter().chain(extra).cloned().collect()
    }
}

type RoomOf<T> = Box<dyn Fn(&T) -> String + Send + Sync>;

/// Keeps each room's queues among that room's members, and shares those of a room without members
/// among all. Java's `MACHINE_ROOM_NEARBY`.
pub struct NearbyRoom {
    name: String,
    inner: Box<dyn Strategy>,
    room_of_queue: RoomOf<Queue>,
    room_of_member: RoomOf<str>,
}

impl NearbyRoom {
    /// `inner` divides the queues of one room. The functions place a queue and a client id.
    pub fn new(
        inner: impl Strategy,
        room_of_queue: impl Fn(&Queue) -> String + Send + Sync + 'static,
        room_of_member: impl Fn(&str) -> String + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: format!("MACHINE_ROOM_NEARBY-{}", inner.name()),
            inner: Box::new(inner),
            room_of_queue: Box::new(room_of_queue),
            room_of_member: Box::new(room_of_member),
        }
    }
}

impl Strategy for NearbyRoom {
    fn name(&self) -> &str {
        &self.name
    }

    fn allocate(&self, division: &Division<'_>) -> Vec<Queue> {
        let mut rooms: BTreeMap<String, (Vec<Queue>, Vec<String>)> = BTreeMap::new();
        for queue in division.queues {
            rooms.entry((self.room_of_queue)(queue)).or_default().0.push(queue.clone());
        }
        for member in division.members {
            rooms.entry((self.room_of_member)(member)).or_default().1.push(member.clone());
        }
        let share = |(queues, local): &(Vec<Queue>, Vec<String>)| {
            let members = if local.is_empty() { division.members } else { local };
            let room = Division { members, queues, ..*division };
            if room.index().is_none() || queues.is_empty() {
                Vec::new()
            } else {
                self.inner.allocate(&room)
            }
        };
        rooms.values().flat_map(share).collect()
    }
}

impl fmt::Debug for NearbyRoom {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.name)
    }
}

/// Takes a fixed list of queues, whoever else is in the group. Java's `CONFIG`.
#[derive(Clone, Debug)]
pub struct Configured {
    queues: Vec<Queue>,
}

impl Configured {
    /// Takes these queues, of any subscribed topics. To get retries, some member has to list the
    /// queues of the topic `%RETRY%group` too.
    pub fn new(queues: impl IntoIterator<Item = Queue>) -> Self {
        Self { queues: queues.into_iter().collect() }
    }
}

impl Strategy for Configured {
    fn name(&self) -> &str {
        "CONFIG"
    }

    fn allocate(&self, division: &Division<'_>) -> Vec<Queue> {
        let topic = division.queues.first().map(Queue::topic);
        self.queues.iter().filter(|queue| Some(queue.topic()) == topic).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::proptest;

    use super::*;

    proptest! {
        #[test]
        fn every_queue_has_exactly_one_owner(brokers in 1..5, each in 1..9u32, members in 1..12) {
            let queues: Vec<_> = (0..brokers)
                .flat_map(|room| (0..each).map(move |id| Queue::new("t", format!("{room}@b"), id)))
                .collect();
            let members: Vec<_> = (0..members).map(|n| format!("{}@{n}", n % 3)).collect();
            let room = |name: &str| name[..1].to_owned();
            let strategies: [Box<dyn Strategy>; 5] = [
                Box::new(Average),
                Box::new(Circle),
                Box::new(ConsistentHash::default()),
                Box::new(MachineRoom::new(["0", "1", "2", "3"])),
                Box::new(NearbyRoom::new(Circle, move |queue| room(queue.broker()), room)),
            ];
            for strategy in strategies {
                let share = |id: &String| strategy.allocate(&Division::new(id, &members, &queues));
                let mut owned: Vec<_> = members.iter().flat_map(share).collect();
                owned.sort();
                assert_eq!(owned, queues, "{}", strategy.name());
                assert_eq!(share(&"stranger".to_owned()), []);
            }
        }
    }
}
