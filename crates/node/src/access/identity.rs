//! The two steps that every request takes: who is it from, and may they do this.

use std::net::IpAddr;
use std::sync::Arc;

use apogee_broker::access::{Action, Kind, Secret, User, Vault};
use apogee_protocol::access::{SigningKey, signer};
use apogee_protocol::insight::Permit;
use apogee_protocol::{Command, lite, name};

use super::throttle::Attempt;
use super::{Access, Mode, Proof};
use crate::tenants::{Cause, TRAIL_BYTES_PER_DAY};
use crate::{Host, Node};

/// A refusal quotes the client's names, but never at any length.
const QUOTED_BYTES_MAX: usize = 256;

#[derive(Clone, Copy, Debug)]
pub enum Resource<'a> {
    Cluster,
    Topic(&'a str),
    Group(&'a str),
}

/// Its text is fit for the client.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Denied {
    reason: String,
    is_unauthenticated: bool,
}

impl Denied {
    /// Whether the sender is unknown, rather than short of a right.
    pub fn is_unauthenticated(&self) -> bool {
        self.is_unauthenticated
    }
}

/// The sender of one request, with the rights that it had when the request came.
#[derive(Clone, Default)]
pub struct Identity(
    /// `None` if nothing is checked.
    Option<Sender>,
);

#[derive(Clone)]
struct Sender {
    access: Arc<Access>,
    address: IpAddr,
    /// Only audit mode lets a sender get this far without a user.
    user: Result<Arc<User>, Denied>,
    has_old_secret: bool,
}

impl Host {
    pub fn authenticate(&self, proof: Proof, address: IpAddr) -> Result<Identity, Denied> {
        authenticate(&self.access, self.node.as_deref(), proof, address)
    }
}

impl Node {
    #[inline]
    pub fn authenticate(&self, proof: Proof, address: IpAddr) -> Result<Identity, Denied> {
        authenticate(self.access(), Some(self), proof, address)
    }

    /// How many of these requests, which came right behind one of `who`, are surely from `who` too.
    /// It logs and counts nothing, so the next has to be authenticated as any other.
    #[inline]
    pub fn count_from_same(&self, who: &Identity, requests: &[Command]) -> usize {
        if self.access().mode == Mode::Off || requests.is_empty() {
            return requests.len();
        }
        let direct = requests.iter().take_while(|request| !Proof::Classic(request).is_relayed());
        let Some(sender) = &who.0 else { return direct.count() };
        let Ok(user) = &sender.user else { return 0 };
        let secret = user.old_secret.as_ref().filter(|_| sender.has_old_secret);
        let secret =
            secret.unwrap_or(&user.secret).reveal(&user.name, self.settings().vault.as_deref());
        let Some(key) = secret.map(SigningKey::new) else { return 0 };
        direct.take_while(|it| signer(it) == Some(&user.name) && key.has_signed(it)).count()
    }
}

#[inline]
fn authenticate(
    access: &Arc<Access>,
    node: Option<&Node>,
    proof: Proof,
    address: IpAddr,
) -> Result<Identity, Denied> {
    if access.mode == Mode::Off || access.trusts(address) && !proof.is_relayed() {
        return Ok(Identity(None));
    }
    let found = find_user(access, node, proof, address);
    let has_old_secret = matches!(found, Ok((_, true)));
    let user =
        found.map(|(user, _)| user).map_err(|reason| Denied { reason, is_unauthenticated: true });
    if let Err(denied) = &user {
        access.refuse(denied.clone(), address, access.mode)?;
    }
    Ok(Identity(Some(Sender { access: access.clone(), address, user, has_old_secret })))
}

/// With whether it was the old secret that fitted.
fn find_user(
    access: &Access,
    node: Option<&Node>,
    proof: Proof,
    address: IpAddr,
) -> Result<(Arc<User>, bool), String> {
    let name = proof.claimed_user().ok_or("the request has no credentials")?;
    let user = access.fixed_user(name).or_else(|| node?.inspect(|broker| broker.user(name)));
    // An unknown user gets the same answer after the same work, so that names cannot be probed.
    let vault = node.and_then(|node| node.settings().vault.as_deref());
    let shows = |secret: Option<&Secret>| {
        let secret = secret.and_then(|secret| secret.reveal(name, vault));
        proof.shows(secret.unwrap_or_default()) && secret.is_some()
    };
    let is_new = shows(user.as_ref().map(|user| &user.secret));
    let is_old = !is_new && shows(user.as_ref().and_then(|user| user.old_secret.as_ref()));
    let is_right = is_new || is_old;
    let is_login = matches!(proof, Proof::Password { .. }) || proof.is_relayed();
    let is_trusted = |user: &User| {
        user.trusted.as_ref().is_some_and(|source| source.contains(address)) && !proof.is_relayed()
    };
    let is_proven =
        || access.admits(Attempt { address, user: name, is_login }, is_right) && is_right;
    match user.filter(|user| is_trusted(user) || is_proven()) {
        None => Err(format!("user {:?} is unknown, or the secret is wrong", quoted(name))),
        Some(user) if user.is_disabled => Err(format!("user {name:?} is disabled")),
        Some(user) => {
            if is_old {
                access.stragglers.note(name, address);
            }
            Ok((user, is_old))
        }
    }
}

impl Identity {
    pub fn user(&self) -> Option<&str> {
        Some(&self.0.as_ref()?.user.as_ref().ok()?.name)
    }

    /// It rises when the user's sessions are to end.
    pub fn epoch(&self) -> Option<u64> {
        self.0.as_ref()?.user.as_ref().ok()?.epoch
    }

    /// Whether `user`, as it is now, is still the one who signed, and still has that secret.
    pub(crate) fn holds_for(&self, user: &User, vault: Option<&dyn Vault>) -> bool {
        let Some(Sender { user: Ok(then), has_old_secret, .. }) = &self.0 else { return false };
        let shown = then.old_secret.as_ref().filter(|_| *has_old_secret).unwrap_or(&then.secret);
        let shown = shown.reveal(&then.name, vault);
        let mut secrets = [&user.secret].into_iter().chain(&user.old_secret);
        !user.is_disabled
            && user.epoch <= then.epoch
            && secrets.any(|secret| secret.reveal(&user.name, vault) == shown)
    }

    pub(super) fn has_old_secret(&self) -> bool {
        self.0.as_ref().is_some_and(|sender| sender.has_old_secret)
    }

    /// Whether it has what nodes sign with, or needs nothing.
    pub(super) fn is_a_node(&self) -> bool {
        self.0.as_ref().is_none_or(|sender| {
            sender.access.admin.as_ref().is_some_and(|(_, admin)| self.user() == Some(&admin.name))
        })
    }

    /// For two requests from one address: whether the user, and all about it, is the same.
    #[inline]
    pub fn is_same(&self, other: &Self) -> bool {
        let key = |it: &Self| {
            it.0.as_ref().map(|it| (it.user.as_ref().ok().map(Arc::as_ptr), it.has_old_secret))
        };
        key(self) == key(other)
    }

    /// Whether lists show it: with any right on it, or the right to list the cluster.
    pub fn sees(&self) -> impl Fn(Resource) -> bool + Send + use<> {
        let (this, sees_all) = (self.clone(), self.may(Action::SURVEY, Resource::Cluster));
        move |resource| {
            sees_all
                || this.restricted().is_none_or(|(sender, user)| {
                    sender.allows(user, User::may_any, Action::ALL, resource)
                })
        }
    }

    /// Whether no question to this identity can be refused or logged, so that none need be asked.
    #[inline]
    pub fn is_unrestricted(&self) -> bool {
        self.restricted().is_none()
    }

    /// Like [`authorize`](Self::authorize), but it logs and counts nothing.
    pub fn may(&self, action: Action, resource: Resource) -> bool {
        self.restricted().is_none_or(|(sender, user)| {
            sender.access.mode == Mode::Audit || sender.allows(user, User::may, action, resource)
        })
    }

    /// What a console should offer. A name that is empty stands for any.
    pub fn permits(&self, Permit { action, kind, name }: &Permit) -> bool {
        let Ok(action) = action.parse() else { return false };
        let (kind, resource) = match kind.as_str() {
            "Topic" => (Kind::Topic, Resource::Topic(name)),
            "Group" => (Kind::Group, Resource::Group(name)),
            _ => return self.may(action, Resource::Cluster),
        };
        let somewhere =
            |(sender, user): (&Sender, &User)| user.may_somewhere(action, kind, sender.address);
        self.may(action, resource) || name.is_empty() && self.restricted().is_some_and(somewhere)
    }

    pub fn authorize(&self, action: Action, resource: Resource) -> Result<(), Denied> {
        let Some((sender, user)) = self.restricted() else { return Ok(()) };
        if sender.allows(user, User::may, action, resource) {
            return sender.check_trail(user, action, resource);
        }
        if sender.access.mode == Mode::Enforce {
            sender.access.tenants.of(Some(&user.name)).refuse(Cause::Rights);
        }
        let (action, kind, name) = sender.resolve(action, resource);
        let resource = format!("{kind:?}:{}", quoted(name));
        let reason = format!("user {:?} lacks the right {action} on {resource:?}", user.name);
        sender.access.refuse(
            Denied { reason, is_unauthenticated: false },
            sender.address,
            sender.access.mode,
        )
    }

    pub fn authorize_publishing(&self, topic: &str) -> Result<(), Denied> {
        self.authorize(Action::PUB, Resource::Topic(topic))
    }

    pub fn authorize_consuming<'a>(
        &self,
        group: &str,
        topics: impl IntoIterator<Item = &'a str>,
    ) -> Result<(), Denied> {
        self.authorize(Action::SUB, Resource::Group(group))?;
        topics.into_iter().try_for_each(|topic| self.authorize(Action::SUB, Resource::Topic(topic)))
    }

    /// For a request of which nothing is known, and which therefore takes a superuser.
    pub fn authorize_anything(&self) -> Result<(), Denied> {
        self.restricted().map_or(Ok(()), |(sender, _)| self.require_superuser(sender.access.mode))
    }

    /// This holds in audit mode too, or anybody could make a superuser for later.
    pub fn authorize_user_management(&self) -> Result<(), Denied> {
        self.require_superuser(Mode::Enforce)
    }

    fn require_superuser(&self, mode: Mode) -> Result<(), Denied> {
        let Some(Sender { access, address, user, .. }) = &self.0 else { return Ok(()) };
        let denied = match user {
            Ok(user) if user.is_super => return Ok(()),
            Ok(user) => Denied {
                reason: format!("user {:?} is no superuser", user.name),
                is_unauthenticated: false,
            },
            Err(denied) => denied.clone(),
        };
        access.refuse(denied, *address, mode)
    }

    #[inline]
    fn restricted(&self) -> Option<(&Sender, &User)> {
        let sender = self.0.as_ref()?;
        Some((sender, sender.user.as_ref().ok().filter(|user| !user.is_super)?))
    }
}

impl Sender {
    /// Refuses what only a right to make changes allows, while the user has made too many.
    #[inline]
    fn check_trail(&self, user: &User, action: Action, resource: Resource) -> Result<(), Denied> {
        if !action.overlaps(Action::CHANGE) {
            return Ok(());
        }
        let tenant = self.access.tenants.of(Some(&user.name));
        if !tenant.has_used_up_trail()
            || self.allows(user, User::may, action.without(Action::CHANGE), resource)
        {
            return Ok(());
        }
        tenant.refuse(Cause::Quota);
        let reason = format!(
            "user {:?} has made its limit of changes, {} MiB of audit records a day; wait a while",
            user.name,
            TRAIL_BYTES_PER_DAY >> 20
        );
        self.access.refuse(
            Denied { reason, is_unauthenticated: false },
            self.address,
            self.access.mode,
        )
    }

    /// Rights on a group cover its dead letters, unless a rule for such topics says no.
    #[inline]
    fn allows(
        &self,
        user: &User,
        may: fn(&User, Action, Kind, &str, IpAddr) -> bool,
        action: Action,
        resource: Resource,
    ) -> bool {
        let (action, kind, name) = self.resolve(action, resource);
        may(user, action, kind, name, self.address)
            || kind == Kind::Topic
                && name.strip_prefix(name::DEAD_LETTER_PREFIX).is_some_and(|group| {
                    may(user, action.on_dead_letters(), Kind::Group, group, self.address)
                        && !user.is_denied_by(name::DEAD_LETTER_PREFIX, action, name, self.address)
                })
    }

    fn resolve<'a>(&'a self, action: Action, resource: Resource<'a>) -> (Action, Kind, &'a str) {
        match resource {
            Resource::Cluster => (action, Kind::Cluster, &self.access.cluster),
            Resource::Group(group) => (action, Kind::Group, group),
            Resource::Topic(topic) => match topic.strip_prefix(name::RETRY_PREFIX) {
                Some(group) => (action.on_retry_topic(), Kind::Group, group),
                None => match lite::Name::parse(topic) {
                    Some(lite::Name::Child { parent, .. }) => {
                        self.resolve(action, Resource::Topic(parent))
                    }
                    _ => (action, Kind::Topic, topic),
                },
            },
        }
    }
}

impl Access {
    fn trusts(&self, address: IpAddr) -> bool {
        self.file
            .as_ref()
            .is_some_and(|file| file.get().trusted.iter().any(|source| source.contains(address)))
    }

    /// Only the log tells of this, since the answer must not show that the user exists.
    fn admits(&self, attempt: Attempt, is_right: bool) -> bool {
        let is_admitted = self.throttle.admits(attempt, is_right);
        if !is_admitted && self.complaints.admits(attempt) {
            let Attempt { address: peer, user, .. } = attempt;
            tracing::warn!(%peer, "too many wrong secrets for user {user:?}: throttling this address");
        }
        is_admitted
    }

    fn refuse(&self, denied: Denied, peer: IpAddr, mode: Mode) -> Result<(), Denied> {
        let verb = if mode == Mode::Audit { "would refuse" } else { "refused" };
        if self.complaints.admits((peer, verb, &denied.reason)) {
            tracing::warn!(%peer, "{verb}: {denied}");
        }
        if mode == Mode::Audit { Ok(()) } else { Err(denied) }
    }
}

fn quoted(name: &str) -> &str {
    &name[..name.floor_char_boundary(QUOTED_BYTES_MAX)]
}
