//! What a device has reported to under each name, whichever task or series asked. No claim is deleted.

use crate::proto::device::{Claim, State};
use crate::task::Task;

impl State {
    /// Rule 19: a name gets one report for a period, and none for two periods that overlap.
    pub fn has_claimed(&self, task: &Task, number: u32) -> bool {
        task.span_ms(number).is_some_and(|span_ms| self.is_claimed(&task.name, span_ms))
    }

    pub fn is_claimed(&self, name: &str, (start_ms, end_ms): (i64, i64)) -> bool {
        let mut claims = self.claims.iter().filter(|claim| claim.task_name == name);
        claims.any(|claim| claim.start_ms < end_ms && start_ms < claim.end_ms)
    }

    /// The end of the latest period that has had a report.
    pub fn claimed_until_ms(&self, name: &str) -> i64 {
        let claims = self.claims.iter().filter(|claim| claim.task_name == name);
        claims.map(|claim| claim.end_ms).max().unwrap_or(0)
    }

    /// Rule 27: a promise without `per` is for one signed task.
    pub fn is_successor(&self, task: &Task) -> bool {
        !task.is_standing() && self.first_tasks.get(&task.name).is_some_and(|id| *id != task.id)
    }

    pub fn claim(&mut self, task: &Task, number: u32) {
        if !task.is_standing() {
            self.first_tasks.entry(task.name.clone()).or_insert(task.id.into());
        }
        let Some((start_ms, end_ms)) = task.span_ms(number) else { return };
        let meets = |claim: &&mut Claim| claim.task_name == task.name && claim.end_ms == start_ms;
        match self.claims.iter_mut().find(meets) {
            Some(claim) => claim.end_ms = end_ms,
            None => self.claims.push(Claim { task_name: task.name.clone(), start_ms, end_ms }),
        }
    }

    /// Makes the claims of a state of version 0, whose draws name their rounds only by a digest.
    pub fn claim_for_draws(&mut self) {
        let stored = self.tasks.iter().filter_map(|known| known.signed.as_ref());
        let tasks: Vec<_> = stored.filter_map(|signed| Task::parse(&signed.task).ok()).collect();
        for task in &tasks {
            for number in 0..task.rounds() {
                if self.has_drawn(task.round_digest(number)) {
                    self.claim(task, number);
                }
            }
        }
    }
}
