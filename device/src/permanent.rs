//! Permanent noise: k-ary randomized response that is drawn once for each device and answer, as in
//! RAPPOR (Erlingsson, Pihur and Korolova, 2014).

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

use crate::error::{Result, require, untrusted};
use crate::mechanisms::Odds;
use crate::proto::v1::{self, question::Type};
use crate::randomness::CERTAIN;

pub struct Permanent {
    /// All that decides the draw, but for the secret and the answer.
    context: Vec<u8>,
    /// The question's values, and "no answer" if it is optional.
    positions: u64,
    weight: u64,
    /// Whether "unreadable" follows the positions. It is in no draw's message or digest.
    pub unreadable: bool,
}

impl Permanent {
    /// The noise of a question whose values were validated, if it has any.
    pub fn new(task_name: &str, question: &v1::Question, aggregate: &str) -> Result<Option<Self>> {
        let (kind, values, other) = match &question.r#type {
            _ if question.permanent_weight == 0 => return Ok(None),
            Some(Type::Boolean(_)) => ("boolean", &["false".into(), "true".into()][..], ""),
            Some(Type::Category(list)) => ("category", &list.values[..], &list.other[..]),
            _ => return Err(untrusted("only a boolean or a category can have permanent noise")),
        };
        let weight = question.permanent_weight;
        let positions = values.len() as u64 + u64::from(question.optional);
        require(
            Odds::is_usable(weight, positions),
            "a permanent_weight does not give an epsilon above 0 and at most 20",
        )?;
        let fallback = values.iter().position(|value| value == other).unwrap_or(values.len());

        let mut context = b"rrproto/v1/permanent".to_vec();
        context.extend([task_name, &question.name, kind, aggregate].map(with_length).concat());
        context.extend((values.len() as u32).to_be_bytes());
        context.extend(values.iter().flat_map(|value| with_length(value)));
        context.extend((positions as u32).to_be_bytes());
        context.extend((fallback as u32).to_be_bytes());
        context.extend(weight.to_be_bytes());
        Ok(Some(Self { context, positions, weight, unreadable: question.unreadable }))
    }

    /// What an app pins, so that no revision can make the device draw again.
    pub fn pin(&self) -> [u8; 32] {
        Sha256::digest(&self.context).into()
    }

    /// The position that always stands for this true one, or for an answer that has no place.
    pub fn apply(&self, secret: &[u8], truth: Option<u64>) -> u64 {
        // Rule 22: nothing but the secret, the pinned context and the answer goes in.
        let digest = Hmac::<Sha256>::new_from_slice(secret)
            .expect("HMAC takes a key of any length")
            .chain_update(&self.context)
            .chain_update(with_length("")) // a device has no user id
            .chain_update((truth.unwrap_or(self.positions) as u32).to_be_bytes())
            .finalize()
            .into_bytes();
        if self.unreadable && self.is_unreadable(truth, &digest[20..]) {
            return self.positions;
        }
        let coin = u32::from_be_bytes(digest.as_chunks().0[0]);
        let pick = u128::from_be_bytes(digest[4..].as_chunks().0[0]);
        let below = |bound: u64| (pick % u128::from(bound)) as u64;
        match truth {
            None => below(self.positions),
            Some(truth) if u64::from(coin) < self.weight => truth,
            Some(truth) => {
                let lie = below(self.positions - 1);
                lie + u64::from(lie >= truth)
            }
        }
    }

    /// Widens the draw to randomized response over one more position, at the same epsilon.
    fn is_unreadable(&self, truth: Option<u64>, bytes: &[u8]) -> bool {
        let bits = bytes.iter().fold(0, |bits, &byte| bits << 8 | u128::from(byte));
        let coin = (bits % u128::from(self.positions * CERTAIN - self.weight)) as u64;
        // For a readable answer this coin ignores the answer, so it tells nothing beyond the draw.
        coin < truth.map_or(self.weight * (self.positions - 1), |_| CERTAIN - self.weight)
    }
}

fn with_length(text: &str) -> Vec<u8> {
    [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat()
}
