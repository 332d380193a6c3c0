//! What the brokers of a cluster ask each other, as CBOR. Any question may be asked twice.

use std::sync::Arc;

use apogee_broker::access::User;
use apogee_broker::lite::{Orphan, Scion};
use apogee_broker::retirement::{Heritage, Opening, Parcel, Shipped, Testament};
use apogee_broker::shifts::Notice;
use apogee_broker::{Actor, Bookmark, DecreeText, Item, ItemName, Json, Listener};
use apogee_protocol::audit::Record;
use apogee_protocol::roll::{Founding, Part, Roll};
use apogee_store::Millis;
use minicbor::{Decode, Encode};

#[derive(Encode, Decode)]
#[rustfmt::skip]
pub enum Question {
    /// Answered with a [`Greeting`].
    #[n(0)] Hello,
    /// Answered with [`News`].
    #[n(1)] Follow(#[n(0)] Follow),
    /// Answered with a page of items.
    #[n(2)] Share { #[n(0)] after: ItemName },
    #[n(3)] Offer { #[n(0)] items: Vec<Item> },
    /// A retiring broker asks the keeper whether it may close, or says that it is done.
    #[n(4)] Advance { #[n(0)] broker: String, #[n(1)] is_done: bool },
    #[n(5)] Inherit { #[n(0)] from: String, #[n(1)] topic: String, #[n(2)] attempt: u64, #[n(3)] step: Step, #[n(4)] version: u64 },
    #[n(6)] Ship { #[n(0)] from: String, #[n(1)] number: u64, #[n(2)] items: Vec<Shipped>, #[n(3)] version: u64 },
    /// Answered with whether there was such a timer.
    #[n(7)] Recall { #[n(0)] topic: String, #[n(1)] unique_key: String, #[n(2)] actor: Option<Actor> },
    #[n(8)] Shift { #[n(0)] notices: Vec<Notice> },
    /// Answered with some of the notices that this broker has missed.
    #[n(9)] Missed { #[n(0)] broker: String },
    #[n(10)] Told { #[n(0)] broker: String, #[n(1)] topics: Vec<String> },
    #[n(11)] Time,
    /// Answered with the store time of the oldest message that the group has yet to finish.
    #[n(12)] Oldest { #[n(0)] topic: String, #[n(1)] group: Option<String>, #[n(2)] known: Option<Millis> },
    /// All timers and transactions of these topics have been shipped.
    #[n(13)] Shipped { #[n(0)] from: String, #[n(1)] topics: Vec<String> },
    /// Answered with the members of broadcasting groups that read it.
    #[n(14)] Audience { #[n(0)] topic: String },
    /// Answered with the store time of the group's next message in each child.
    #[n(15)] Fronts { #[n(0)] topic: String, #[n(1)] group: String, #[n(2)] children: Vec<String> },
    /// A part of a retiring broker's audit trail. Answered with the number of the next record.
    #[n(20)] Trail { #[n(0)] from: String, #[n(1)] records: Json<Vec<(u64, Record)>> },
}

/// Each is answered with how far the heir's queues reach, or with nothing once they are open.
#[derive(Encode, Decode)]
#[rustfmt::skip]
pub enum Step {
    #[n(0)] Begin(#[n(0)] Testament),
    #[n(1)] Messages(#[n(0)] Vec<(u64, Parcel)>),
    #[n(2)] Groups(#[n(0)] Vec<Heritage>),
    #[n(3)] Open(#[n(0)] Opening),
    #[n(4)] Listeners(#[n(0)] Vec<(Listener, Bookmark)>),
    /// This one is answered with the indexes of the children that the heir has too.
    #[n(5)] Namesakes(#[n(0)] Vec<String>),
    #[n(6)] Children(#[n(0)] Vec<Piece>),
}

#[derive(Encode, Decode)]
#[rustfmt::skip]
pub enum Piece {
    #[n(0)] Child(#[n(0)] Orphan),
    #[n(1)] Scion(#[n(0)] Scion),
    /// It follows its scions.
    #[n(2)] Namesake(#[n(0)] Orphan),
}

#[derive(Encode, Decode)]
#[rustfmt::skip]
pub struct Greeting {
    #[n(0)] pub roll: Option<Json<Arc<Roll>>>,
    #[n(1)] pub version: u64,
    /// Of brokers that have no cluster yet, the heaviest founds one.
    #[n(2)] pub weight: u64,
}

/// It also says that all up to `version` is carried out.
#[derive(Encode, Decode)]
#[rustfmt::skip]
pub struct Follow {
    #[n(0)] pub broker: String,
    /// `None` from a broker that is in no cluster.
    #[n(1)] pub founding: Option<Founding>,
    #[n(2)] pub part: Json<Part>,
    #[n(3)] pub version: u64,
    /// Of its roll.
    #[n(4)] pub revision: u64,
    #[n(5)] pub refusals: Vec<(u64, String)>,
    #[n(6)] pub has_replicas: bool,
    /// The answer may be held until there is something new.
    #[n(7)] pub waits: bool,
}

#[derive(Encode, Decode)]
#[rustfmt::skip]
pub struct News {
    /// Unless the asker has it.
    #[n(0)] pub roll: Option<Json<Arc<Roll>>>,
    #[n(1)] pub version: u64,
    #[n(2)] pub floor: u64,
    #[n(3)] pub decrees: Vec<Dispatch>,
    #[n(4)] pub is_last: bool,
}

#[derive(Encode, Decode)]
#[rustfmt::skip]
pub struct Dispatch {
    #[n(0)] pub number: u64,
    #[n(1)] pub decree: DecreeText,
    /// The one that the decree names, as it is now. So the cluster's log holds no secret.
    #[n(2)] pub user: Option<User>,
    /// How long ago it was declared. So the two clocks need not agree.
    #[n(4)] pub age: Millis,
    #[n(3)] pub actor: Option<Actor>,
}
