//! The mechanism for text: one byte of a string, shifted by a fresh hash of the bytes before it.

use sha2::{Digest, Sha256};

use super::{Mechanism, Odds, Parameters, big_endian, unfit};
use crate::error::Result;
use crate::proto::v1;
use crate::randomness::Randomness;

/// Follows a string without end. UTF-8 never holds this byte.
const PADDING: u8 = 0xFF;

pub struct Prefix {
    pub max_bytes: usize,
    symbol_bits: u64,
    odds: Odds,
}

impl Prefix {
    pub fn new(wire: &v1::Mechanism, max_bytes: u32) -> Result<Self> {
        if wire.name != "prefix" || !(1..=64).contains(&max_bytes) {
            return Err(unfit());
        }
        Parameters::read(wire, |given| {
            given.exactly("max_bytes", max_bytes.into())?;
            let symbol_bits = given.one("symbol_bits", 8..=16)?;
            let odds = given.odds(1, 1 << symbol_bits)?;
            Ok(Self { max_bytes: max_bytes as usize, symbol_bits, odds })
        })
    }

    /// The report for a string of at most `max_bytes`.
    pub fn randomize(&self, mut string: Vec<u8>, random: &mut impl Randomness) -> Vec<u8> {
        let positions = self.max_bytes + 2 * self.max_bytes.div_ceil(8);
        string.resize(positions, PADDING);
        let position = random.below(positions as u64) as usize;
        let seed = random.bits();
        let digest = Sha256::digest(&string[..position]);
        let fingerprint = u64::from_be_bytes(digest.as_chunks().0[0]);
        let hash = (seed | 1).wrapping_mul(fingerprint) >> (64 - self.symbol_bits);
        let symbol =
            (hash + u64::from(string[position]) + self.odds.offset(random)) % self.odds.total;
        [vec![position as u8], big_endian(seed, 8), big_endian(symbol, 2)].concat()
    }
}

impl Mechanism for Prefix {
    fn width(&self) -> usize {
        11
    }

    fn local_epsilon(&self) -> f64 {
        self.odds.epsilon()
    }
}
