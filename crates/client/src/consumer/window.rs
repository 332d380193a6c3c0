//! The messages of one queue that have been pulled and are not yet finished.

use std::collections::VecDeque;

use crate::Received;

/// When a queue has pulled enough.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub messages: usize,
    pub bytes: usize,
    pub span: u64,
}

/// Names the time between two resets. What was pulled or taken in an earlier one is void.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Epoch(u64);

#[derive(Default)]
pub(super) struct Window {
    /// Where the next pull starts, once that is known.
    next: Option<u64>,
    epoch: Epoch,
    waiting: VecDeque<Received>,
    /// Offsets from the oldest unfinished message on, with the sizes of those unfinished.
    open: VecDeque<(u64, Option<usize>)>,
    pub messages: usize,
    pub bytes: usize,
}

impl Window {
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn next(&self) -> Option<u64> {
        self.next
    }

    /// The offset that is safe to save: everything before it is finished.
    pub fn committable(&self) -> Option<u64> {
        self.open.front().map(|(offset, _)| *offset).or(self.next)
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn has_room(&self, limits: Limits) -> bool {
        let span = self.next.unwrap_or(0).saturating_sub(self.committable().unwrap_or(0));
        self.messages < limits.messages && self.bytes < limits.bytes && span < limits.span
    }

    pub fn reset(&mut self, offset: u64) {
        *self = Self { next: Some(offset), epoch: Epoch(self.epoch.0 + 1), ..Self::default() };
    }

    /// Adds what a pull brought. Messages that are not past the previous ones are left out.
    pub fn extend(&mut self, epoch: Epoch, messages: Vec<Received>, next: u64) {
        let Some(mut least) = self.next.filter(|_| epoch == self.epoch) else { return };
        for message in messages {
            if message.offset() >= least {
                least = message.offset().saturating_add(1);
                self.messages += 1;
                self.bytes += message.bytes();
                self.open.push_back((message.offset(), Some(message.bytes())));
                self.waiting.push_back(message);
            }
        }
        self.next = Some(next.max(least));
    }

    pub fn take(&mut self, count: usize) -> impl Iterator<Item = Received> {
        self.waiting.drain(..count.min(self.waiting.len()))
    }

    pub fn finish(&mut self, epoch: Epoch, offset: u64) {
        if epoch == self.epoch
            && let Ok(index) = self.open.binary_search_by_key(&offset, |(offset, _)| *offset)
            && let Some(bytes) = self.open[index].1.take()
        {
            self.messages -= 1;
            self.bytes -= bytes;
            while self.open.pop_front_if(|(_, bytes)| bytes.is_none()).is_some() {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::proptest;

    use super::*;
    use crate::Message;

    fn at(offset: u64) -> Received {
        Received::builder(Message::new("t", "body")).offset(offset).build()
    }

    proptest! {
        /// Mixes pulls with gaps, takes, finishes in any order, and resets with work in flight.
        #[test]
        fn the_committable_offset_is_the_oldest_unfinished(seed: u64) {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut window, mut unfinished, mut taken) = (Window::default(), BTreeSet::new(), vec![]);
            window.reset(0);
            for _ in 0..200 {
                let (epoch, next) = (window.epoch(), window.next().unwrap());
                match random.u8(..20) {
                    0 => {
                        window.reset(random.u64(..30));
                        window.extend(epoch, vec![at(next)], next + 1);
                        unfinished.clear();
                    }
                    1..5 => {
                        let offsets: Vec<_> = (next..next + 4).filter(|_| random.bool()).collect();
                        window.extend(epoch, offsets.iter().copied().map(at).collect(), next + 4);
                        unfinished.extend(offsets);
                    }
                    5..10 => taken.extend(window.take(3).map(|message| (epoch, message.offset()))),
                    _ if taken.is_empty() => {}
                    _ => {
                        let (taken_in, offset) = taken.swap_remove(random.usize(..taken.len()));
                        window.finish(taken_in, offset);
                        if taken_in == epoch {
                            assert!(unfinished.remove(&offset));
                        }
                    }
                }
                assert_eq!(window.committable(), unfinished.first().copied().or(window.next()));
                assert_eq!(window.messages, unfinished.len());
                assert_eq!(window.bytes, unfinished.len() * at(0).bytes());
            }
        }
    }

    #[test]
    fn each_limit_stops_pulling() {
        let mut window = Window::default();
        window.reset(0);
        window.extend(window.epoch(), (0..10).map(at).collect(), 10);
        (1..9).for_each(|offset| window.finish(window.epoch(), offset));
        let wide = Limits { messages: 3, bytes: 2 * at(0).bytes() + 1, span: 11 };
        assert!(window.has_room(wide));
        assert!(!window.has_room(Limits { messages: 2, ..wide }));
        assert!(!window.has_room(Limits { bytes: wide.bytes - 1, ..wide }));
        assert!(!window.has_room(Limits { span: 10, ..wide }));
    }
}
