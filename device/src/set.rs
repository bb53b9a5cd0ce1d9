//! Questions whose answer is any number of a list of values.

use std::collections::BTreeSet;

use crate::answer::{Answer, Found, Vocabulary};
use crate::error::{Result, require};
use crate::mechanisms::{Ball, Frequency, MAX_DOMAIN_SIZE, Mechanism};
use crate::proto::v1;
use crate::randomness::Randomness;

pub struct Set {
    values: Vocabulary,
    optional: bool,
    sent: Sent,
}

enum Sent {
    AllBits(Ball),
    /// Of a set that is padded or cut to `max_items` (Wang, Li and Jha, 2018).
    OneItem {
        max_items: u64,
        mechanism: Frequency,
    },
}

impl Set {
    pub fn new(
        wire: &v1::Set,
        mechanism: &v1::Mechanism,
        groups: u64,
        optional: bool,
    ) -> Result<Self> {
        let (size, max_items) = (wire.values.len() as u64, u64::from(wire.max_items));
        let inputs = groups * (size + 1 + u64::from(optional));
        require(inputs <= MAX_DOMAIN_SIZE, "a set has too many values and groups")?;
        require(max_items <= size, "a set's max_items is above its number of values")?;
        let values = Vocabulary::new(&wire.values, "")?;
        let sent = if mechanism.name == "ball" {
            require(size <= 64, "a set has too many values for its mechanism")?;
            Sent::AllBits(Ball::new(mechanism, size + u64::from(optional), groups)?)
        } else {
            require(
                max_items > 0 && mechanism.name != "matrix",
                "a mechanism cannot send its set",
            )?;
            Sent::OneItem { max_items, mechanism: Frequency::new(mechanism, inputs)? }
        };
        Ok(Self { values, optional, sent })
    }

    pub fn mechanism(&self) -> &dyn Mechanism {
        match &self.sent {
            Sent::AllBits(mechanism) => mechanism,
            Sent::OneItem { mechanism, .. } => mechanism,
        }
    }

    /// Returns the report, and whether the answer was bad: absent, partly unlisted, or too large.
    pub fn randomize(
        &self,
        group: u64,
        answer: Option<&Answer>,
        random: &mut impl Randomness,
    ) -> (Vec<u8>, bool) {
        let items = answer.and_then(Answer::items);
        let (mut held, mut bad) = (BTreeSet::new(), items.is_none());
        for item in items.iter().flatten() {
            match self.values.find_text(item) {
                Found::At(position) => _ = held.insert(position),
                Found::Unlisted => bad = true,
                Found::Blank => {}
            }
        }
        bad &= !self.optional;
        let size = self.values.size;
        match &self.sent {
            Sent::AllBits(mechanism) => {
                let answered = (self.optional && items.is_some()).then_some(size);
                let row = held.into_iter().chain(answered).map(|bit| 1 << bit).sum();
                (mechanism.randomize(group, row, random), bad)
            }
            Sent::OneItem { max_items, mechanism } => {
                let padded = (held.len() as u64).max(*max_items);
                let filler = size + u64::from(self.optional && items.is_none());
                let cell = held.into_iter().nth(random.below(padded) as usize).unwrap_or(filler);
                let input = group * (size + 1 + u64::from(self.optional)) + cell;
                (mechanism.randomize(input, random), bad || padded > *max_items)
            }
        }
    }
}
