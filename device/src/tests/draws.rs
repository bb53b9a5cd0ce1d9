//! Stand-ins for the system's generator.

use std::collections::BTreeMap;

use num_rational::Ratio;

use super::services::mechanism;
use crate::mechanisms::Ball;
use crate::randomness::{Randomness, System};

/// Every 32-bit word is this one, so the order of the draws does not matter.
pub struct Constant(pub u64);

impl Randomness for Constant {
    fn bits(&mut self) -> u64 {
        self.0 << 32 | self.0
    }

    fn below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.0) * u128::from(bound)) >> 32) as u64
    }
}

/// Follows one path through the tree of draws, and notes the branches that it passes.
pub struct Path {
    seed: u64,
    choices: Vec<usize>,
    depth: usize,
    chance: Ratio<u128>,
    branches: Vec<Vec<usize>>,
}

impl Randomness for &mut Path {
    fn bits(&mut self) -> u64 {
        self.seed
    }

    fn below(&mut self, bound: u64) -> u64 {
        self.weighted(&vec![1; bound as usize]) as u64
    }

    fn weighted(&mut self, weights: &[u64]) -> usize {
        if self.depth == self.choices.len() {
            let mut possible = (0..weights.len()).filter(|&choice| weights[choice] > 0);
            let first = possible.next().unwrap();
            self.branches.extend(possible.map(|other| [&self.choices[..], &[other]].concat()));
            self.choices.push(first);
        }
        let choice = self.choices[self.depth];
        self.depth += 1;
        let total: u128 = weights.iter().copied().map(u128::from).sum();
        self.chance *= Ratio::new(weights[choice].into(), total);
        choice
    }
}

/// The probability of each result of `draw`, given that 64 raw bits are always `seed`.
pub fn exact_law(seed: u64, draw: impl Fn(&mut Path) -> String) -> BTreeMap<String, Ratio<u128>> {
    let (mut law, mut pending) = (BTreeMap::new(), vec![Vec::new()]);
    while let Some(choices) = pending.pop() {
        let mut path = Path { seed, choices, depth: 0, chance: 1.into(), branches: Vec::new() };
        *law.entry(draw(&mut path)).or_default() += path.chance;
        pending.append(&mut path.branches);
    }
    law
}

/// Gives these raw bits in turn. `Path` takes the place of the draws that this tests.
struct Listed(Vec<u64>);

impl Randomness for Listed {
    fn bits(&mut self) -> u64 {
        self.0.remove(0)
    }
}

#[test]
fn a_uniform_draw_skips_the_last_incomplete_run() {
    // 2^64 - 6 is a multiple of 10.
    assert_eq!(Listed(vec![u64::MAX - 6]).below(10), 9);
    assert_eq!(Listed(vec![u64::MAX - 5, u64::MAX, 13]).below(10), 3);
    // 2^128 - 2^64 is a multiple of 3 × 2^64.
    let bits = vec![u64::MAX, 0, u64::MAX - 1, u64::MAX];
    assert_eq!(Listed(bits).below_wide(3 << 64), (3 << 64) - 1);
}

#[test]
fn a_weighted_draw_gives_each_entry_exactly_its_weight() {
    let drawn: Vec<_> = (0..6).map(|bits| Listed(vec![bits]).weighted(&[2, 0, 1, 3])).collect();
    assert_eq!(drawn, [0, 0, 2, 3, 3, 3]);
}

#[test]
fn the_systems_bits_never_repeat() {
    let mut generators = [System::default(), System::default()];
    let mut drawn: Vec<_> = (0..200).map(|at| generators[at % 2].bits()).collect();
    drawn.sort();
    assert!(drawn.is_sorted_by(|low, high| low < high));
}

#[test]
fn the_widest_ball_favours_just_the_rows_within_its_radius() {
    let parameters = [("bits", 65), ("groups", 3), ("radius", 20), ("truth_weight", 1 << 31)];
    let ball = Ball::new(&mechanism("ball", &parameters), 65, 3).unwrap();
    let near = 48_448_100_867_813_978; // the binomial coefficients of 65 over 0 to 20
    let sent = |bits| {
        let report = ball.randomize(2, 0, &mut Listed(bits));
        let number = report.iter().fold(0, |number, &byte| number << 8 | u128::from(byte));
        (number >> 65, (number % (1 << 65)).count_ones())
    };
    let far = |rank: u128| sent(vec![1 << 31, (rank >> 64) as u64, rank as u64]);
    assert_eq!([0, near - 1, near].map(|rank| sent(vec![0, rank])), [(2, 0), (2, 20), (2, 0)]);
    let others = (1 << 65) - u128::from(near);
    assert_eq!([0, others - 1, others].map(far), [(2, 65), (2, 21), (0, 0)]);
}
