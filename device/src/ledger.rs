//! What a device has revealed: the rounds that it drew for, and what they cost.

use prost::Message;

use crate::error::{DeviceError, Result};
use crate::policy::Policy;
use crate::proto::device::{Draw, State};
use crate::randomness::random_bytes;

const SECRET_BYTES: usize = 32;
const DAY_MS: i64 = 86_400_000;

impl State {
    /// The state of a device that has never stored one.
    pub fn fresh() -> Self {
        Self { secret: random_bytes::<SECRET_BYTES>().into(), ..Self::default() }
    }

    /// Rule 25: a device keeps its state or refuses to work.
    pub fn load(stored: &[u8]) -> Result<Self> {
        let state = Self::decode(stored).ok().filter(|state| {
            state.secret.len() == SECRET_BYTES
                && state.draws.iter().all(|draw| draw.local_epsilon > 0.0)
        });
        state.ok_or_else(|| DeviceError::Storage("it is damaged".into()))
    }

    pub fn has_drawn(&self, round: u64) -> bool {
        self.draws.iter().any(|draw| draw.round == round)
    }

    /// The sum of the local epsilons that count towards the cap. Those dated after now count too.
    pub fn spent(&self, policy: &Policy, now_ms: i64) -> f64 {
        let since_ms = policy.per_days.map_or(i64::MIN, |days| now_ms - i64::from(days) * DAY_MS);
        let counted = self.draws.iter().filter(|draw| draw.at_ms > since_ms);
        counted.fold(0.0, |sum, draw| sum + draw.local_epsilon)
    }

    /// Pays for a round's one report, unless that would pass the cap.
    pub fn charge(&mut self, round: u64, local_epsilon: f64, policy: &Policy, now_ms: i64) -> bool {
        let affordable = self.spent(policy, now_ms) + local_epsilon <= policy.max_total_epsilon;
        if affordable {
            // A clock that was set back must not make a charge look older than it is.
            let at_ms = self.draws.last().map_or(now_ms, |latest| latest.at_ms.max(now_ms));
            self.draws.push(Draw { round, at_ms, local_epsilon });
        }
        affordable
    }
}
