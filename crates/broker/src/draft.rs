//! All of a send that needs no state: it is checked before the broker's lock is taken.

use apogee_protocol::{Properties, RecallHandle, body_crc, name, property};
use apogee_store::Millis;

use crate::{Refusal, Settings, Stored};

/// Leaves room for what timers, checks and retries add to a message.
const PROPERTY_BYTES_MAX: usize = property::BYTES_MAX - 512;

/// A message as its producer wants it stored.
pub struct Draft<'a> {
    pub flag: i32,
    pub body: &'a [u8],
    pub body_crc: u32,
    pub(crate) properties: String,
    pub(crate) delay: Delay,
    pub(crate) priority: Option<u32>,
    pub unique_key: Option<&'a str>,
    /// The producer group, if this is a half message.
    pub transaction_group: Option<&'a str>,
    /// If set, this is no message: it recalls the timer with this key.
    pub recalled_key: Option<&'a str>,
    /// It is a request message, or the reply to one.
    pub names_requester: bool,
    /// It names a child or other light queues.
    pub is_light: bool,
    pub(crate) child: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Delay {
    None,
    Level(usize),
    For(Millis),
    Until(Millis),
}

/// The properties that ask something of the broker.
#[derive(Default)]
struct Wishes<'a> {
    level: Option<&'a str>,
    seconds: Option<&'a str>,
    millis: Option<&'a str>,
    time: Option<&'a str>,
    priority: Option<&'a str>,
    is_ordered: bool,
    was_delayed: bool,
    is_transactional: bool,
    is_relayed: bool,
    child: Option<&'a str>,
    light_queues: Option<&'a str>,
    names_requester: bool,
    producer_group: Option<&'a str>,
    unique_key: Option<&'a str>,
    recalled_key: Option<&'a str>,
}

impl<'a> Draft<'a> {
    pub fn new(
        flag: i32,
        body: &'a [u8],
        sent: Properties<'a>,
        settings: &Settings,
    ) -> Result<Self, Refusal> {
        let illegal = |cause: String| Err(Refusal::IllegalMessage(cause));
        Self::check_body(body, settings)?;
        let wishes = Wishes::read(sent);
        let is_light = wishes.child.is_some() || wishes.light_queues.is_some();
        let mut properties = String::with_capacity(sent.0.len() + 96);
        match wishes.is_relayed {
            true => {
                properties += &sent.without(&[
                    property::CLUSTER,
                    property::REGION,
                    property::POP_RECEIPT,
                    property::SENDER,
                ])
            }
            false => properties += sent.0,
        }
        // Whoever answers a request message finds the reply topic through this.
        property::push(&mut properties, property::CLUSTER, &settings.cluster);
        // Without a region, 5.x consumers write no trace.
        property::push(&mut properties, property::REGION, name::DEFAULT_REGION);
        if wishes.unique_key.is_none() {
            property::push(
                &mut properties,
                property::UNIQUE_KEY,
                &format!("{:032X}", fastrand::u128(..)),
            );
        }
        let dispatch =
            is_light.then(|| crate::lite::check_wishes(wishes.child, wishes.light_queues));
        check_size(properties.len() + dispatch.transpose()?.unwrap_or(0))?;
        if wishes.is_transactional && wishes.producer_group.is_none_or(|group| group.len() > 255) {
            return illegal("a transactional message needs its producer group in PGROUP".into());
        }
        Ok(Self {
            flag,
            body,
            body_crc: body_crc(body),
            properties,
            delay: wishes.delay()?,
            // An order key has chosen the queue.
            priority: wishes
                .priority
                .filter(|_| !wishes.is_ordered)
                .and_then(|text| text.parse().ok()),
            unique_key: wishes.unique_key,
            transaction_group: wishes.producer_group.filter(|_| wishes.is_transactional),
            recalled_key: wishes.recalled_key,
            names_requester: wishes.names_requester,
            is_light,
            child: wishes.child,
        })
    }

    /// A consumer that forwards a committed message leaves the transaction's marks on it. Nobody
    /// would ever decide that one, whereas a producer that begins a transaction names its own group.
    #[inline]
    pub fn sent_by(mut self, producer_group: Option<&str>) -> Self {
        if self.transaction_group.zip(producer_group).is_some_and(|(named, own)| named != own)
            && self.properties().get(property::TRANSACTION_ID).is_some()
        {
            self.transaction_group = None;
        }
        self
    }

    #[inline]
    pub fn signed_by(mut self, user: Option<&str>) -> Result<Self, Refusal> {
        if let Some(user) = user {
            property::push(&mut self.properties, property::SENDER, user);
            check_size(self.properties.len())?;
        }
        Ok(self)
    }

    /// For a message that was stored as a timer. Delay levels give no handle.
    #[inline]
    pub fn recall_handle(
        &self,
        topic: &str,
        stored: &Stored,
        settings: &Settings,
    ) -> Option<String> {
        let handle = RecallHandle {
            due_time: stored
                .due
                .filter(|_| matches!(self.delay, Delay::For(_) | Delay::Until(_)))?,
            topic: topic.into(),
            broker_name: settings.broker_name.clone(),
            unique_key: self.properties().get(property::UNIQUE_KEY)?.into(),
        };
        Some(handle.to_string())
    }

    /// A send checks this too. It is for a door that has a status of its own for the refusal.
    #[inline]
    pub fn check_body(body: &[u8], settings: &Settings) -> Result<(), Refusal> {
        if body.is_empty() || body.len() > settings.body_bytes_max {
            return Err(Refusal::BodySize { bytes: body.len(), limit: settings.body_bytes_max });
        }
        Ok(())
    }

    /// Likewise.
    pub fn check_due(due: Millis, now: Millis, settings: &Settings) -> Result<(), Refusal> {
        Delay::Until(due).check(now, settings)
    }

    pub fn properties(&self) -> Properties<'_> {
        Properties(&self.properties)
    }
}

#[inline]
fn check_size(bytes: usize) -> Result<(), Refusal> {
    match bytes {
        ..=PROPERTY_BYTES_MAX => Ok(()),
        bytes => Err(Refusal::IllegalMessage(format!(
            "the properties have {bytes} bytes, over the limit of {PROPERTY_BYTES_MAX}"
        ))),
    }
}

impl<'a> Wishes<'a> {
    #[inline]
    fn read(properties: Properties<'a>) -> Self {
        let mut wishes = Self::default();
        for (name, value) in properties.iter() {
            match name {
                property::DELAY_LEVEL => wishes.level = Some(value),
                property::DELAY_SECONDS => wishes.seconds = Some(value),
                property::DELAY_MILLIS => wishes.millis = Some(value),
                property::DELIVER_AT => wishes.time = Some(value),
                property::PRIORITY => wishes.priority = Some(value),
                property::ORDER_KEY => wishes.is_ordered = true,
                property::DELIVERED_AT => wishes.was_delayed = true,
                property::TRANSACTION => {
                    wishes.is_transactional = value.eq_ignore_ascii_case("true")
                }
                property::CLUSTER | property::REGION | property::POP_RECEIPT | property::SENDER => {
                    wishes.is_relayed = true
                }
                property::PRODUCER_GROUP => wishes.producer_group = Some(value),
                property::UNIQUE_KEY => wishes.unique_key = Some(value),
                property::REPLY_TO_CLIENT => wishes.names_requester = true,
                property::CANCEL_TIMER => wishes.recalled_key = Some(value),
                property::LITE_TOPIC => wishes.child = Some(value),
                property::MULTI_DISPATCH => wishes.light_queues = Some(value),
                _ => {}
            }
        }
        wishes
    }

    #[inline]
    fn delay(&self) -> Result<Delay, Refusal> {
        let number = |name: &str, text: Option<&str>| {
            let illegal =
                |_| Refusal::IllegalMessage(format!("the property {name} is not a whole number"));
            text.map(|text| text.parse::<i64>().map_err(illegal)).transpose()
        };
        Ok(if let Some(level @ 1..) = number(property::DELAY_LEVEL, self.level)? {
            Delay::Level(level as usize)
        } else if self.was_delayed {
            Delay::None
        } else if let Some(seconds) = number(property::DELAY_SECONDS, self.seconds)? {
            Delay::For(seconds.saturating_mul(1000))
        } else if let Some(millis) = number(property::DELAY_MILLIS, self.millis)? {
            Delay::For(millis)
        } else {
            number(property::DELIVER_AT, self.time)?.map_or(Delay::None, Delay::Until)
        })
    }
}

impl Delay {
    /// The delay that a stored half message asks for. It was checked when it was sent.
    pub fn of(properties: Properties) -> Self {
        Wishes::read(properties).delay().unwrap_or(Self::None)
    }

    /// `None` means at once.
    #[inline]
    pub fn due(self, now: Millis, settings: &Settings) -> Option<Millis> {
        let due = match self {
            Self::None => return None,
            Self::Level(level) => now.saturating_add(settings.delay_of_level(level)),
            Self::For(delay) => now.saturating_add(delay),
            Self::Until(time) => time,
        };
        (due > now).then_some(due)
    }

    #[inline]
    pub fn check(self, now: Millis, settings: &Settings) -> Result<(), Refusal> {
        match self.due(now, settings) {
            Some(due) if due - now > settings.delay_max && !matches!(self, Self::Level(_)) => {
                Err(Refusal::DelayTooLong { limit: settings.delay_max })
            }
            _ => Ok(()),
        }
    }
}
