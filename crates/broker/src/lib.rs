//! The broker's rules, with no sockets, files or clock.
//!
//! An operation of [`Broker`] *decides* against everything appended so far, and either refuses or
//! appends its outcome to the open batch. The outcome is *applied* to the [`State`] at once, by the
//! same code that replays it after a restart. The caller holds back its reply until the log has
//! committed the batch.
//!
//! This crate is internal to Apogee, and its API may change in any release.

pub mod access;
pub mod archiving;
pub mod assignment;
mod attendance;
mod attributes;
mod audit;
mod backoff;
mod broker;
mod capacity;
mod census;
mod charter;
mod cohorts;
mod draft;
pub mod figures;
mod following;
mod fronts;
mod groups;
pub mod import;
pub mod insight;
mod inventory;
mod level;
mod listeners;
pub mod lite;
mod locks;
pub mod members;
mod offsets;
mod pages;
mod permission;
mod place;
mod placement;
mod pop;
mod pull;
mod quotas;
mod refusal;
pub mod repeats;
mod resize;
mod retention;
pub mod retirement;
mod retry;
mod send;
mod settings;
pub mod shifts;
mod siblings;
mod space;
mod start;
mod state;
mod statics;
mod timers;
mod topics;
mod trail;
mod transactions;
mod view;

pub use audit::Auditor;
pub use backoff::Backoff;
pub use broker::{Broker, Event, Now};
pub use cohorts::{Interests, PassedOver, Sieve, Sweep, Ticket, Unclaimed, Verdict};
pub use draft::Draft;
pub use following::Role;
pub use fronts::{Fronts, Limit};
pub use groups::{Popping, Subscribe};
pub use inventory::{Adoption, Item, ItemName};
pub use level::FORMAT_LEVEL;
pub use listeners::{Inquiry, Puller};
pub use locks::{Claimant, Locked};
pub use offsets::Consumer;
pub use pages::pages_touched;
pub use place::{Backlog, Place};
pub use pop::{
    Claim, Hiding, Offer, Pop, PopPlan, Popper, Redelivery, Setback, Settle, Shape, Taken,
};
pub use pull::{Attempt, Directions, Hold, PullPlan, PullStatus, QueueRange, Selection};
pub use quotas::{Bucket, Quota, weight_of};
pub use refusal::Refusal;
pub use retry::SendBack;
pub use send::{Send, Template};
pub use settings::Settings;
pub use space::Load;
pub use start::{FROM_OLDEST, Start};
pub use state::{
    Bequest, Bookmark, Charter, DecreeText, Filed, GroupSettings, Horizon, Json, Key, Listener,
    PopMode, Shipment, Stage, State, Stored, TopicSettings, key_of,
};
pub use statics::Hosting;
pub use trail::Actor;
pub use transactions::{Check, Decision, HalfId};
pub use view::View;
