//! What peers say to each other: requests, and their answers in the same order. A message is two
//! lengths, a head in CBOR and a body. Releases differ during an upgrade, so numbers are never
//! reused, new fields are optional, and a new kind goes only to a peer whose format level has it.

use std::collections::BTreeSet;
use std::io::{self, IoSlice};
use std::net::SocketAddr;

use apogee_store::replication::Parcel;
use apogee_store::{Live, Position, QueueKey, TimerKey, TopicId, encode_cbor};
use minicbor::{Decode, Encode};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use crate::identity::{Ballot, GroupId};
use crate::mend::Ask;
use crate::roster::{Anchor, BatchId, MemberId};
use crate::{NodeId, Stream};

/// Room for the list of a million files.
const HEAD_BYTES_MAX: usize = 64 << 20;
/// Above what a leader lets wait for the log.
const BODY_BYTES_MAX: usize = 1 << 30;
const READ_BUFFER_BYTES: usize = 16 << 10;

/// The format level of the first release, which names none in its requests. It knows no call after
/// `Install`, and no answer after `Held`.
pub const FIRST_LEVEL: u32 = 1;

/// `format` is the highest level that the caller reads.
#[derive(Encode, Decode)]
#[rustfmt::skip]
pub enum Request {
    /// Answered once there is news, or after a short while.
    #[n(0)] Status { #[n(0)] waits: bool, #[n(1)] format: Option<u32> },
    #[n(1)] ToMember { #[n(0)] group: GroupId, #[n(1)] member: MemberId, #[n(2)] call: Call, #[n(3)] format: Option<u32> },
    /// After the answer, the connection carries a client's requests in the classic protocol.
    #[n(2)] Relay { #[n(0)] group: GroupId, #[n(1)] client: Relayed },
    #[n(3)] Mend { #[n(0)] group: GroupId, #[n(1)] ask: Ask },
}

#[derive(Encode, Decode)]
#[rustfmt::skip]
pub enum Call {
    /// The body holds the batches.
    #[n(0)] Append { #[n(0)] vote: Ballot, #[n(1)] previous: Option<BatchId>, #[n(2)] committed: Option<BatchId> },
    /// `heir_of` is the leader that has handed over to this candidate.
    #[n(1)] Vote { #[n(0)] vote: Ballot, #[n(1)] last: Option<BatchId>, #[n(2)] heir_of: Option<Ballot> },
    /// What the first release has in place of `HandOver`.
    #[n(2)] Stand,
    #[n(3)] Offer { #[n(0)] vote: Ballot, #[n(1)] last: BatchId, #[n(2)] parcels: Vec<Parcel> },
    /// The body holds the bytes.
    #[n(4)] Piece { #[n(0)] vote: Ballot, #[n(1)] parcel: Parcel, #[n(2)] offset: u64 },
    #[n(5)] Install { #[n(0)] vote: Ballot, #[n(1)] anchor: Anchor, #[n(2)] parcels: Vec<Parcel> },
    /// Asks whether it would vote, and changes nothing.
    #[n(6)] PreVote { #[n(0)] vote: Ballot, #[n(1)] last: Option<BatchId> },
    #[n(7)] HandOver { #[n(0)] vote: Ballot, #[n(1)] to: MemberId, #[n(2)] last: Option<BatchId> },
    /// Asks the leader what has not expired.
    #[n(8)] Unexpired,
}

#[derive(Encode, Decode)]
#[rustfmt::skip]
pub enum Answer {
    #[n(0)] Done,
    #[n(1)] Refused(#[n(0)] String),
    #[n(2)] Status(#[n(0)] Status),
    #[n(3)] Conflict,
    #[n(4)] HigherVote(#[n(0)] Ballot),
    #[n(5)] Voted { #[n(0)] vote: Ballot, #[n(1)] is_granted: bool, #[n(2)] last: Option<BatchId> },
    /// How many bytes of each parcel are there already.
    #[n(6)] Held(#[n(0)] Vec<u64>),
    /// A conflict, with some of the follower's batches up to its last, which spare a search.
    #[n(7)] ConflictAmong(#[n(0)] Vec<BatchId>),
    #[n(8)] Unexpired(#[n(0)] Unexpired),
}

#[derive(Encode, Decode)]
pub struct Unexpired {
    #[n(0)]
    position: Position,
    #[n(1)]
    min_offsets: Vec<(TopicId, Vec<u64>)>,
    #[n(2)]
    timer_cursors: Vec<TimerKey>,
    #[n(3)]
    undecided: Vec<Position>,
    #[n(4)]
    #[cbor(default)]
    leased: BTreeSet<(QueueKey, u64)>,
    #[n(5)]
    #[cbor(default)]
    deferred: Vec<TimerKey>,
}

impl From<Live> for Unexpired {
    fn from(
        Live { position, min_offsets, timer_cursors, undecided, leased, deferred }: Live,
    ) -> Self {
        Self {
            position,
            min_offsets: min_offsets.into_iter().collect(),
            timer_cursors,
            undecided,
            leased,
            deferred,
        }
    }
}

impl From<Unexpired> for Live {
    fn from(
        Unexpired { position, min_offsets, timer_cursors, undecided, leased, deferred }: Unexpired,
    ) -> Self {
        Self {
            position,
            min_offsets: min_offsets.into_iter().collect(),
            timer_cursors,
            undecided,
            leased,
            deferred,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Status {
    #[n(0)]
    pub node: NodeId,
    /// `None` until it has found its group.
    #[n(1)]
    pub group: Option<GroupId>,
    #[n(2)]
    pub member: Option<MemberId>,
    /// It has a log, or had one.
    #[n(3)]
    pub has_past: bool,
    #[n(4)]
    pub broker_address: String,
    #[n(5)]
    pub term: u64,
    /// It is in a tenure.
    #[n(6)]
    pub leads: bool,
    /// It sees no need for an election.
    #[n(7)]
    pub has_leader: bool,
    #[n(8)]
    pub last: Option<BatchId>,
    #[n(9)]
    pub end: Position,
    /// The highest format level that it reads.
    #[n(10)]
    pub format: u32,
    /// Its operator wants the log to stay at its level.
    #[cbor(n(11), default)]
    pub holds_format: bool,
    /// Its disk has too little room to take sends.
    #[cbor(n(12), default)]
    pub is_full: bool,
    /// Its disk has no room at all.
    #[cbor(n(13), default)]
    pub is_stuck: bool,
    /// It is about to stop.
    #[cbor(n(14), default)]
    pub is_leaving: bool,
    /// Those in its roster.
    #[n(15)]
    pub nodes: Option<Vec<NodeId>>,
    /// It leads, and sends no heartbeats only because the kernel holds up a write.
    #[cbor(n(16), default)]
    pub is_held_up: bool,
}

impl Status {
    /// Whether peers should hear of the difference at once.
    pub fn is_news_since(&self, earlier: &Self) -> bool {
        let headline = |it: &Self| (it.member, it.term, it.leads, it.has_leader, it.is_fit());
        headline(self) != headline(earlier)
    }

    /// Whether it would make a good leader.
    pub fn is_fit(&self) -> bool {
        !(self.is_full || self.is_stuck || self.is_leaving)
    }
}

/// A client whose connection is to another member.
#[derive(Clone, Copy, Debug, Encode, Decode)]
pub struct Relayed {
    #[n(0)]
    pub address: SocketAddr,
    /// The broker's address as that client knows it.
    #[n(1)]
    pub store_host: SocketAddr,
    #[n(2)]
    pub is_encrypted: bool,
}

/// A connection between peers that have proved themselves.
pub struct Line(BufReader<Stream>);

impl Line {
    pub fn new(stream: Stream) -> Self {
        Self(BufReader::with_capacity(READ_BUFFER_BYTES, stream))
    }

    pub fn into_stream(self) -> Stream {
        match self.0.buffer() {
            [] => self.0.into_inner(),
            _ => Box::new(self.0),
        }
    }

    pub fn split(self) -> (impl AsyncRead + Unpin, impl AsyncWrite + Unpin) {
        tokio::io::split(self.0)
    }

    pub async fn call(&mut self, request: &Request, body: &[u8]) -> io::Result<Answer> {
        self.send(request, body).await?;
        Ok(self.answer().await?.0)
    }

    pub async fn answer(&mut self) -> io::Result<(Answer, Vec<u8>)> {
        match self.receive().await? {
            (Answer::Refused(reason), _) => Err(io::Error::other(reason)),
            answer => Ok(answer),
        }
    }

    pub async fn send(&mut self, head: &impl Encode<()>, body: &[u8]) -> io::Result<()> {
        self.send_pieces(head, &[body]).await
    }

    pub async fn send_pieces(&mut self, head: &impl Encode<()>, body: &[&[u8]]) -> io::Result<()> {
        send(&mut self.0, head, body).await
    }

    pub async fn receive<T: for<'a> Decode<'a, ()>>(&mut self) -> io::Result<(T, Vec<u8>)> {
        receive(&mut self.0).await
    }

    /// Resolves when something has arrived, or the connection has ended. Dropping it loses nothing.
    pub async fn readable(&mut self) -> io::Result<()> {
        self.0.fill_buf().await.map(drop)
    }
}

pub async fn send(
    to: &mut (impl AsyncWrite + Unpin),
    head: &impl Encode<()>,
    body: &[&[u8]],
) -> io::Result<()> {
    let (head, body_bytes) = (encode_cbor(head), body.iter().map(|piece| piece.len()).sum());
    let lengths = [head.len(), body_bytes].map(|length| (length as u32).to_be_bytes());
    let pieces = [lengths.as_flattened(), &head].into_iter().chain(body.iter().copied());
    let mut slices: Vec<_> = pieces.map(IoSlice::new).collect();
    let mut rest = &mut slices[..];
    while !rest.is_empty() {
        match to.write_vectored(rest).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => IoSlice::advance_slices(&mut rest, written),
        }
    }
    to.flush().await
}

pub async fn receive<T: for<'a> Decode<'a, ()>>(
    from: &mut (impl AsyncRead + Unpin),
) -> io::Result<(T, Vec<u8>)> {
    let lengths = (from.read_u32().await? as usize, from.read_u32().await? as usize);
    if lengths.0 > HEAD_BYTES_MAX || lengths.1 > BODY_BYTES_MAX {
        return Err(io::Error::other("a peer's message is too large"));
    }
    let head = minicbor::decode(&take(from, lengths.0).await?).map_err(io::Error::other)?;
    Ok((head, take(from, lengths.1).await?))
}

async fn take(from: &mut (impl AsyncRead + Unpin), length: usize) -> io::Result<Vec<u8>> {
    let (mut bytes, mut rest) = (Vec::with_capacity(length), from.take(length as u64));
    while bytes.len() < length {
        if rest.read_buf(&mut bytes).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(bytes)
}

pub fn unexpected() -> io::Error {
    io::Error::other("the peer's answer does not fit the request")
}
