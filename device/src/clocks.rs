//! The device's clock and the shuffler's. Either may be wrong, so neither alone decides a loss.

use crate::period::{MAX_TIME_MS, Periods, TOLERANCE_MS};
use crate::proto::device::State;

#[derive(Clone, Copy)]
pub struct Clocks {
    pub own_ms: i64,
    /// A time that both clocks have reached.
    pub earlier_ms: i64,
    /// A time that neither has passed.
    pub later_ms: i64,
}

impl Clocks {
    pub fn new(own_ms: i64, issued_at_ms: i64) -> Self {
        let issued_at_ms = issued_at_ms.clamp(0, MAX_TIME_MS);
        Self { own_ms, earlier_ms: own_ms.min(issued_at_ms), later_ms: own_ms.max(issued_at_ms) }
    }

    /// Otherwise every event may be in another period than its own.
    pub fn are_within_a_period(&self, periods: &Periods) -> bool {
        self.later_ms - self.earlier_ms < periods.length().longest_ms().max(TOLERANCE_MS)
    }
}

impl State {
    /// Rule 30: what both clocks put in the future was dated during a jump, and is dated anew.
    pub fn correct_dates(&mut self, clocks: Clocks) {
        if clocks.earlier_ms == 0 {
            return; // the invitation shows no clock
        }
        self.reached_ms = self.reached_ms.clamp(clocks.earlier_ms, clocks.later_ms);
        for draw in &mut self.draws {
            // Rule 25: both clocks may be wrong now, so only a signed time lets a charge move back.
            if let Some(start_ms) = draw.period_start_ms {
                draw.at_ms = draw.at_ms.min(clocks.later_ms.max(start_ms));
            }
        }
        // Rule 23: each list by itself, so that no event dates a mark.
        pull_back(self.marks.iter_mut().map(|mark| &mut mark.at_ms), clocks.later_ms);
        pull_back(self.summaries.iter_mut().map(|summary| &mut summary.at_ms), clocks.later_ms);
    }
}

/// A time in the future joins the next one that was recorded, or else the present.
fn pull_back<'a>(times_ms: impl DoubleEndedIterator<Item = &'a mut i64>, now_ms: i64) {
    let mut next_ms = now_ms;
    for at_ms in times_ms.rev() {
        if *at_ms > now_ms {
            *at_ms = next_ms;
        }
        next_ms = *at_ms;
    }
}
