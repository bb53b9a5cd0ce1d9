//! The mechanism for the mean of a bounded number.

use super::{MAX_DOMAIN_SIZE, Mechanism, Odds, Parameters};
use super::{big_endian, bits_below, bytes_of, unfit};
use crate::error::{Result, require};
use crate::proto::v1;
use crate::randomness::Randomness;

pub struct Window {
    levels: u64,
    /// The outputs of each group.
    run: u64,
    odds: Odds,
}

impl Window {
    pub fn new(wire: &v1::Mechanism, groups: u64, optional: bool) -> Result<Self> {
        if wire.name != "window" {
            return Err(unfit());
        }
        Parameters::read(wire, |given| {
            given.exactly("groups", groups)?;
            given.exactly("optional", optional.into())?;
            let levels = given.one("levels", 2..=MAX_DOMAIN_SIZE)?;
            let window = given.one("window", 1..=MAX_DOMAIN_SIZE)?;
            let run = levels + window - 1 + u64::from(optional) * window;
            require(
                groups <= MAX_DOMAIN_SIZE / 3 && groups * run <= MAX_DOMAIN_SIZE,
                "a window mechanism has too many outputs",
            )?;
            Ok(Self { levels, run, odds: given.odds(window, groups * run)? })
        })
    }

    /// The report for a fraction from 0 to 1, or for "no answer" if the question is optional.
    pub fn randomize(
        &self,
        group: u64,
        fraction: Option<f64>,
        random: &mut impl Randomness,
    ) -> Vec<u8> {
        let level = match fraction {
            Some(fraction) => random.round_randomly(fraction * (self.levels - 1) as f64),
            None => self.levels + self.odds.inside - 1,
        };
        let sent = (group * self.run + level + self.odds.offset(random)) % self.odds.total;
        big_endian(sent, self.width())
    }
}

impl Mechanism for Window {
    fn width(&self) -> usize {
        bytes_of(bits_below(self.odds.total))
    }

    fn local_epsilon(&self) -> f64 {
        self.odds.epsilon()
    }
}
