//! The mechanism for a row of bits and a group, which favours the rows near the input.

use super::{Mechanism, Parameters, bytes_of, log_odds};
use crate::error::{Result, require};
use crate::proto::v1;
use crate::randomness::{CERTAIN, Randomness};

pub struct Ball {
    bits: usize,
    groups: u128,
    radius: usize,
    weight: u64,
    /// Entry [n][r] counts the rows of n bits that have at most r ones.
    sizes: Vec<Vec<u128>>,
}

impl Ball {
    /// Needs 2 to 66 bits, and 1 to 2,000,000 groups.
    pub fn new(wire: &v1::Mechanism, bits: u64, groups: u64) -> Result<Self> {
        Parameters::read(wire, |given| {
            given.exactly("bits", bits)?;
            given.exactly("groups", groups)?;
            let radius = given.one("radius", 0..=(bits - 1) / 2)? as usize;
            let weight = given.one("truth_weight", 1..=CERTAIN - 1)?;
            let bits = bits as usize;
            let ball = Self { bits, groups: groups.into(), radius, weight, sizes: sizes(bits) };
            require(ball.outputs() <= ball.near() << 30, "a ball's radius is too small")?;
            require(ball.near() <= 1 << 64, "a ball's radius is too large")?;
            Ok(ball)
        })
    }

    pub fn randomize(&self, group: u64, row: u128, random: &mut impl Randomness) -> Vec<u8> {
        let rows = 1 << self.bits;
        let rank = if random.chance(self.weight) {
            random.below_wide(self.near())
        } else {
            self.near() + random.below_wide(self.outputs() - self.near())
        };
        // The ranks run through the group's near rows, its far rows, and then the other groups.
        let flips = if rank < self.near() {
            self.row_of(rank, self.radius)
        } else if rank < rows {
            self.row_of(rank - self.near(), self.bits - self.radius - 1) ^ (rows - 1)
        } else {
            rank % rows
        };
        let sent = (u128::from(group) + rank / rows) % self.groups * rows + (row ^ flips);
        sent.to_be_bytes()[16 - self.width()..].to_vec()
    }

    /// Numbers the rows that have at most so many ones, from 0.
    fn row_of(&self, mut rank: u128, mut ones: usize) -> u128 {
        let mut row = 0;
        for bit in 0..self.bits {
            let without_it = self.sizes[self.bits - 1 - bit][ones];
            if rank >= without_it {
                row |= 1 << bit;
                rank -= without_it;
                ones -= 1;
            }
        }
        row
    }

    fn near(&self) -> u128 {
        self.sizes[self.bits][self.radius]
    }

    fn outputs(&self) -> u128 {
        self.groups << self.bits
    }
}

impl Mechanism for Ball {
    fn width(&self) -> usize {
        bytes_of(u64::from((self.outputs() - 1).ilog2()) + 1)
    }

    fn local_epsilon(&self) -> f64 {
        log_odds(self.weight, self.near(), self.outputs())
    }
}

/// Pascal's rule: a row's last bit is 0 or 1.
fn sizes(bits: usize) -> Vec<Vec<u128>> {
    let longer = |shorter: &Vec<u128>| {
        Some([1].into_iter().chain(shorter.windows(2).map(|pair| pair[0] + pair[1])).collect())
    };
    std::iter::successors(Some(vec![1; bits + 1]), longer).take(bits + 1).collect()
}
