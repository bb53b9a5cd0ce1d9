//! The mechanisms for one of k values.

use super::{MAX_DOMAIN_SIZE, Mechanism, Odds, Parameters};
use super::{big_endian, bit_mask, bits_below, bytes_of, unfit};
use crate::error::{Result, require};
use crate::proto::v1;
use crate::randomness::{CERTAIN, Randomness};

pub enum Frequency {
    Krr(Odds),
    Subset(Odds),
    AffineSubset(Odds),
    Hashing { input_bits: u64, hash_bits: u64, odds: Odds },
    Unary { size: u64, symmetric: bool, odds: Odds },
    Matrix { rows: Vec<Vec<u64>> },
}

impl Frequency {
    /// The mechanism for a question with `size` inputs.
    pub fn new(wire: &v1::Mechanism, size: u64) -> Result<Self> {
        let largest = match wire.name.as_str() {
            "subset" | "matrix" => 64,
            "oue" | "sue" => 8_192,
            _ => MAX_DOMAIN_SIZE,
        };
        require((2..=largest).contains(&size), "a question has too many values for its mechanism")?;
        Parameters::read(wire, |given| {
            given.exactly("domain_size", size)?;
            Ok(match wire.name.as_str() {
                "krr" => Self::Krr(given.odds(1, size)?),
                "subset" => {
                    let subset_size = given.one("subset_size", 1..=size - 1)?;
                    Self::Subset(given.odds(subset_size, size)?)
                }
                "affine_subset" => {
                    let prime = given.one("prime", size..=1 << 21)?;
                    // A stride that shares a factor with it would give away the input's residue.
                    let is_prime = (2..=prime.isqrt()).all(|divisor| prime % divisor != 0);
                    require(is_prime, "a mechanism's prime is not a prime number")?;
                    let subset_size = given.one("subset_size", 1..=(prime - 1).min(4_096))?;
                    Self::AffineSubset(given.odds(subset_size, prime)?)
                }
                "hashing" => {
                    let input_bits = given.one("input_bits", bits_below(size)..=21)?;
                    let hash_bits = given.one("hash_bits", 1..=12)?;
                    Self::Hashing { input_bits, hash_bits, odds: given.odds(1, 1 << hash_bits)? }
                }
                name @ ("oue" | "sue") => {
                    Self::Unary { size, symmetric: name == "sue", odds: given.odds(1, 2)? }
                }
                "matrix" => {
                    Self::Matrix { rows: matrix_rows(given.list("weights")?, size as usize)? }
                }
                _ => return Err(unfit()),
            })
        })
    }

    /// The report for an input below the question's size.
    pub fn randomize(&self, input: u64, random: &mut impl Randomness) -> Vec<u8> {
        let width = self.width();
        match self {
            Self::Krr(odds) => big_endian((input + odds.offset(random)) % odds.total, width),
            Self::Subset(odds) => {
                let truthful = random.chance(odds.weight);
                let others = (0..odds.total).filter(|&value| value != input).collect();
                let taken = random.choose(others, odds.inside - u64::from(truthful));
                bit_mask(taken.into_iter().chain(truthful.then_some(input)), width)
            }
            Self::AffineSubset(odds) => {
                let prime = odds.total;
                let stride = 1 + random.below(prime - 1);
                let start =
                    (scatter(input, prime) + stride * (prime - odds.offset(random))) % prime;
                big_endian(stride * prime + start, width)
            }
            Self::Hashing { input_bits, hash_bits, odds } => {
                let seed = random.below(1 << (input_bits + hash_bits - 1));
                let point = scatter(input, 1 << input_bits);
                let parity = |bit: u64| u64::from(((seed >> bit) & point).count_ones() % 2);
                let hash: u64 = (0..*hash_bits).map(|bit| parity(bit) << bit).sum();
                big_endian((seed << hash_bits) | (hash ^ odds.offset(random)), width)
            }
            Self::Unary { size, symmetric, odds } => {
                let own = if *symmetric { odds.weight } else { CERTAIN / 2 };
                let weight = |bit| if bit == input { own } else { CERTAIN - odds.weight };
                bit_mask((0..*size).filter(|&bit| random.chance(weight(bit))), width)
            }
            Self::Matrix { rows } => {
                big_endian(random.weighted(&rows[input as usize]) as u64, width)
            }
        }
    }
}

impl Mechanism for Frequency {
    fn width(&self) -> usize {
        bytes_of(match self {
            Self::Krr(odds) => bits_below(odds.total),
            Self::Subset(odds) => odds.total,
            Self::AffineSubset(odds) => bits_below(odds.total * odds.total),
            Self::Hashing { input_bits, hash_bits, .. } => input_bits + 2 * hash_bits - 1,
            Self::Unary { size, .. } => *size,
            Self::Matrix { .. } => 8,
        })
    }

    fn local_epsilon(&self) -> f64 {
        match self {
            Self::Unary { symmetric: true, odds, .. } => 2.0 * odds.epsilon(),
            Self::Krr(odds)
            | Self::Subset(odds)
            | Self::AffineSubset(odds)
            | Self::Hashing { odds, .. }
            | Self::Unary { odds, .. } => odds.epsilon(),
            Self::Matrix { rows } => {
                let of_column = |column: usize| {
                    let entries = rows.iter().map(|row| row[column]);
                    let least = entries.clone().fold(CERTAIN, u64::min);
                    ((entries.fold(0, u64::max) - least) as f64 / least as f64).ln_1p()
                };
                (0..rows.len()).map(of_column).fold(0.0, f64::max)
            }
        }
    }
}

fn matrix_rows(weights: &[u64], size: usize) -> Result<Vec<Vec<u64>>> {
    require(
        weights.len() == size * size
            && weights.iter().all(|weight| (1..CERTAIN).contains(weight))
            && weights.chunks(size).all(|row| row.iter().sum::<u64>() == CERTAIN),
        "a matrix is not square, with weights above 0 that sum to 2^32 in each row",
    )?;
    Ok(weights.chunks(size).map(<[u64]>::to_vec).collect())
}

/// A fixed permutation of the integers below `size`. It has no part in privacy.
fn scatter(mut point: u64, size: u64) -> u64 {
    let bits = bits_below(size);
    loop {
        for multiplier in [0x9E37_79B1, 0x85EB_CA6B, 0xC2B2_AE35] {
            point = (point * multiplier + 1) % (1 << bits);
            point ^= point >> bits.div_ceil(2);
        }
        if point < size {
            return point;
        }
    }
}
