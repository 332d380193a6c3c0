//! Runs each check on its seeds and on mutations of them, the same ones every time.

#![cfg(test)]

use std::panic;

use apogee_fuzz::Target;
use fastrand::Rng;

fn holds(target: &Target, mutations: usize) {
    let seeds = (target.seeds)();
    let mut random = Rng::with_seed(1);
    let mutated = (0..mutations).map(|_| mutate(&seeds, &mut random));
    for input in seeds.iter().cloned().chain(mutated) {
        let outcome = panic::catch_unwind(|| (target.check)(&input));
        assert!(outcome.is_ok(), "{} fails on b\"{}\"", target.name, input.escape_ascii());
    }
}

/// Few and small changes, so that many inputs get past the first bytes of a parser.
fn mutate(seeds: &[Vec<u8>], random: &mut Rng) -> Vec<u8> {
    let mut input = seeds[random.usize(..seeds.len())].clone();
    for _ in 0..random.usize(1..=3) {
        let start = random.usize(..=input.len());
        let end = input.len().min(start + random.usize(..=8));
        let donor = &seeds[random.usize(..seeds.len())];
        let piece = donor.iter().skip(random.usize(..=donor.len())).take(random.usize(..=16));
        match random.u8(..6) {
            0 => input[start..end].fill(if random.bool() { 0 } else { 0xFF }),
            1 => drop(input.splice(start..end, piece.copied())),
            2 => drop(input.drain(start..end)),
            3 => input.extend(donor),
            _ => input[start..].iter_mut().take(1).for_each(|byte| *byte = random.u8(..)),
        }
    }
    input
}

macro_rules! properties {
    ($($target:ident: $mutations:literal,)*) => {$(
        #[test]
        fn $target() {
            holds(&apogee_fuzz::$target::TARGET, $mutations);
        }
    )*};
}

properties! {
    frames: 5000,
    headers: 5000,
    json: 2000,
    records: 5000,
    sql: 5000,
    segments: 300,
}
