//! What a device does, as changes to its state.
//!
//! A platform loads the state, makes one call, and stores the state durably before it lets the app
//! see any result. After an error it stores nothing. So a report exists only once its round is in
//! the ledger and paid for, and its summary is gone.

use std::sync::Arc;

use crate::answer::Answers;
use crate::clocks::Clocks;
use crate::error::{DeviceError, Result, require, untrusted};
use crate::invitation;
use crate::period::{MAX_TIME_MS, Periods};
use crate::pin::Pin;
use crate::policy::Policy;
use crate::proto::device::{KnownTask, Pending, State, Summary};
use crate::proto::v1;
use crate::question::Respondent;
use crate::randomness::System;
use crate::seal;
use crate::task::Task;

/// Of one task's pending reports, and of its summaries. Beyond it the oldest go.
const MAX_WAITING: usize = 1_000;
/// Events are folded by this long until a task's periods are known. Midnight in every time zone
/// falls on a multiple of it.
const QUARTER_HOUR_MS: i64 = 15 * 60_000;

/// What became of the answers or summaries in one call.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(feature = "mobile", derive(uniffi::Record))]
pub struct Outcome {
    /// Reports that were drawn, and are now pending.
    pub sealed: u32,
    /// Those among them in which a random answer stood in for one that had no place.
    pub bad_answers: u32,
    /// Reports that were not drawn, since they would have passed the cap.
    pub over_cap: u32,
    /// Periods whose summary was deleted at no cost, since no round can take it any more.
    pub dropped: u32,
    /// Reports that were not drawn, since the device's clock or the shuffler's is wrong.
    pub untimely: u32,
}

/// A round, and its task as the policy accepted it.
type Listed = (v1::Round, Arc<Task>);

pub struct Reporter {
    pub policy: Policy,
    pins: Vec<Pin>,
    /// Saves checking a task at every call.
    accepted: Vec<Arc<Task>>,
}

impl Reporter {
    pub fn new(policy: Policy) -> Result<Self> {
        Ok(Self { pins: policy.validate()?, policy, accepted: Vec::new() })
    }

    /// Draws the newest round's report from these answers, unless that round has had one.
    pub fn seal(
        &mut self,
        state: &mut State,
        now_ms: i64,
        name: &str,
        invitation: &[u8],
        answers: &Answers,
    ) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        if state.disabled {
            return Ok(outcome);
        }
        let (_, newest, clocks) = self.read(state, now_ms, name, invitation)?;
        if newest.1.summary_periods().is_some() {
            let fault = "this task takes events: record them, and seal the summaries";
            return Err(DeviceError::Usage(fault.into()));
        }
        let outer_key = self.policy.outer_key(&newest.0)?;
        if newest.0.opens_in_ms <= 0 {
            self.draw(state, clocks, &newest, outer_key, answers, &mut outcome)?;
        }
        Ok(outcome)
    }

    /// Folds an event into the summary of the present period.
    pub fn record(
        &mut self,
        state: &mut State,
        now_ms: i64,
        name: &str,
        event: &Answers,
    ) -> Result<()> {
        self.pin(name)?;
        let newest = state.tasks.iter().rfind(|known| known.name == name);
        let task = newest.and_then(|known| self.accept(known).ok());
        let periods = task.as_ref().and_then(|task| task.summary_periods());
        if state.disabled || (task.is_some() && periods.is_none()) {
            return Ok(());
        }
        // Rule 30: a clock that jumps back puts no event in a period that both clocks saw end.
        let now_ms = now_ms.max(state.reached_ms.min(MAX_TIME_MS));
        let is_current = |summary: &Summary| match periods {
            Some(periods) => period_of(summary, &periods) == periods.at(now_ms),
            None => summary.at_ms / QUARTER_HOUR_MS == now_ms / QUARTER_HOUR_MS,
        };
        let event = Summary::of_event(name, now_ms, event);
        match state.summaries.iter_mut().rfind(|summary| summary.task_name == name) {
            Some(latest) if is_current(latest) => latest.absorb(event),
            _ => push_within_limit(&mut state.summaries, event, |each| each.task_name == name),
        }
        Ok(())
    }

    /// The ids of the tasks that an invitation can leave out, in hexadecimal.
    pub fn known_tasks(&mut self, state: &State, name: &str) -> Vec<String> {
        // One that a new policy refuses may come again under another signature.
        let usable = |known: &&KnownTask| known.name == name && self.accept(known).is_ok();
        state.tasks.iter().filter(usable).map(|known| hex::encode(&known.id)).collect()
    }

    /// Draws a report from each summary whose period is over and whose round can still take it.
    pub fn seal_summaries(
        &mut self,
        state: &mut State,
        now_ms: i64,
        name: &str,
        invitation: &[u8],
    ) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        if state.disabled {
            return Ok(outcome);
        }
        let (earlier, newest, clocks) = self.read(state, now_ms, name, invitation)?;
        let Some(newest_periods) = newest.1.summary_periods() else {
            let fault = "this task takes no events by period: seal its answers";
            return Err(DeviceError::Usage(fault.into()));
        };
        // Even with nothing to seal, so that a wrong identity shows before a summary is lost to it.
        self.policy.outer_key(&newest.0)?;

        for listed @ (round, task) in earlier.iter().chain([&newest]) {
            let Some(periods) = task.summary_periods() else { continue };
            let number = i64::from(round.number);
            let closes_at_ms = round.closes_at_ms.min(periods.closes_at_ms(number));
            // Rule 23: a summary is sealed once, after its period. The backend could have altered
            // the shuffler's clock, so that only ever keeps a report from being drawn.
            let is_over = periods.at(clocks.earlier_ms) > number;
            if !is_over || closes_at_ms <= clocks.later_ms + periods.margin_ms() {
                continue;
            }
            // An earlier round that the policy refuses does not hold up the later ones.
            let Ok(outer_key) = self.policy.outer_key(round) else { continue };
            let covered = |summary: &mut Summary| {
                summary.task_name == name && period_of(summary, &periods) == number
            };
            let mut parts = state.summaries.extract_if(.., covered);
            let Some(mut summary) = parts.next() else { continue };
            parts.for_each(|later| summary.absorb(later));
            let answers = summary.answers(task);
            if !self.draw(state, clocks, listed, outer_key, &answers, &mut outcome)? {
                state.summaries.insert(0, summary); // it may yet be drawn before the round closes
            }
        }

        let periods = newest_periods;
        // Rule 30: one clock's word alone deletes nothing.
        let too_late = |summary: &mut Summary| {
            let closes_at_ms = periods.closes_at_ms(period_of(summary, &periods));
            summary.task_name == name && closes_at_ms <= clocks.earlier_ms + periods.margin_ms()
        };
        let dropped = state.summaries.extract_if(.., too_late);
        let mut dropped: Vec<_> = dropped.map(|summary| period_of(&summary, &periods)).collect();
        dropped.sort_unstable();
        dropped.dedup();
        outcome.dropped = dropped.len() as u32;
        Ok(outcome)
    }

    /// The one place where answers become a report. Returns whether the round has its report.
    fn draw(
        &self,
        state: &mut State,
        clocks: Clocks,
        (round, task): &Listed,
        outer_key: &[u8],
        answers: &Answers,
        outcome: &mut Outcome,
    ) -> Result<bool> {
        let round_key = task.round_key(round.number)?;
        // Rules 19 and 25: a round gets one draw, whoever asks again, and none past the cap.
        let digest = task.round_digest(round.number);
        if state.has_drawn(digest) {
            return Ok(true);
        }
        if state.has_claimed(task, round.number) {
            return Ok(false);
        }
        let misdated =
            task.summary_periods().is_some_and(|each| !clocks.are_within_a_period(&each));
        if misdated || !task.is_timely(round.number, clocks.own_ms) {
            outcome.untimely += 1;
            return Ok(false);
        }
        if !state.charge(digest, task.local_epsilon(), &self.policy, clocks) {
            outcome.over_cap += 1;
            return Ok(false);
        }
        state.claim(task, round.number);
        let random = System::default();
        let mut person = Respondent { answers, secret: &state.secret, random, replaced: false };
        let payload = seal::contribution(task.randomize(&mut person), round, round_key, outer_key)?;
        outcome.sealed += 1;
        outcome.bad_answers += u32::from(person.replaced);
        let pending = Pending { task_name: task.name.clone(), payload };
        push_within_limit(&mut state.pending, pending, |each| each.task_name == task.name);
        Ok(true)
    }

    /// Returns the earlier rounds, the newest and the clocks. Their tasks replace the name's others.
    fn read(
        &mut self,
        state: &mut State,
        now_ms: i64,
        name: &str,
        invitation: &[u8],
    ) -> Result<(Vec<Listed>, Listed, Clocks)> {
        self.pin(name)?;
        let invitation = invitation::parse(invitation)?;
        let clocks = Clocks::new(now_ms, invitation.issued_at_ms);
        state.correct_dates(clocks);
        let given = invitation.task.into_iter().chain(invitation.earlier_tasks);
        let mut on_hand: Vec<_> = given.map(|signed| KnownTask::new(name, signed)).collect();
        on_hand.extend(state.tasks.extract_if(.., |known| known.name == name));

        let mut with_task = |round: v1::Round| -> Result<Listed> {
            let known = on_hand.iter().find(|known| known.id == round.task_id);
            let task = self.accept(known.ok_or_else(|| untrusted("it lacks a round's task"))?)?;
            task.round_key(round.number)?;
            Ok((round, task))
        };
        let newest = with_task(invitation.round.unwrap_or_default())?;
        require(
            !state.is_successor(&newest.1),
            "this device has reported to another task of that name, and a pin without `per` is \
             for one task; give the new one a new name",
        )?;
        // An earlier revision that the policy refuses does not hold up the later ones.
        let earlier = invitation.earlier.into_iter().filter_map(|round| with_task(round).ok());
        let earlier: Vec<_> =
            earlier.filter(|(_, task)| task.is_standing() || task.id == newest.1.id).collect();

        let older = earlier.iter().filter(|(_, task)| task.id != newest.1.id);
        for (_, task) in older.chain([&newest]) {
            let copies: Vec<_> = on_hand.extract_if(.., |known| known.id == task.id).collect();
            state.tasks.extend(copies.into_iter().next());
        }
        self.accepted.retain(|task| state.tasks.iter().any(|known| known.id == task.id));
        Ok((earlier, newest, clocks))
    }

    /// Rule 27: a device records and reports only under a name that the app has pinned.
    fn pin(&self, name: &str) -> Result<&Pin> {
        self.pins.iter().find(|pin| pin.name == name).ok_or_else(|| {
            DeviceError::Usage(format!("the policy has no pin for a task named '{name}'"))
        })
    }

    fn accept(&mut self, known: &KnownTask) -> Result<Arc<Task>> {
        let is_known = |task: &&Arc<Task>| known.id == task.id && known.name == task.name;
        if let Some(task) = self.accepted.iter().find(is_known) {
            return Ok(task.clone());
        }
        let signed = known.signed.clone().unwrap_or_default();
        let task = Arc::new(self.policy.accept(self.pin(&known.name)?, &signed)?);
        require(known.id == task.id, "a stored task is damaged")?;
        self.accepted.push(task.clone());
        Ok(task)
    }
}

impl KnownTask {
    fn new(name: &str, signed: v1::SignedTask) -> Self {
        Self { name: name.into(), id: Task::id_of(&signed.task).into(), signed: Some(signed) }
    }
}

impl State {
    pub fn pending(&self, name: &str) -> Vec<Vec<u8>> {
        let pending = self.pending.iter().filter(|pending| pending.task_name == name);
        pending.map(|pending| pending.payload.clone()).collect()
    }

    pub fn forget(&mut self, payload: &[u8]) {
        self.pending.retain(|pending| pending.payload != payload);
    }

    /// The ledger and the secret stay, so that turning reporting on again draws nothing anew.
    pub fn set_enabled(&mut self, enabled: bool) {
        self.disabled = !enabled;
        if self.disabled {
            self.pending.clear();
            self.summaries.clear();
        }
    }
}

fn period_of(summary: &Summary, periods: &Periods) -> i64 {
    periods.at(summary.at_ms.clamp(0, MAX_TIME_MS))
}

fn push_within_limit<T>(list: &mut Vec<T>, item: T, of_its_task: impl Fn(&T) -> bool) {
    list.push(item);
    let mut newest_first = (0..list.len()).rev().filter(|&at| of_its_task(&list[at]));
    if let Some(oldest) = newest_first.nth(MAX_WAITING) {
        list.remove(oldest);
    }
}
