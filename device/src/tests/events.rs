//! Summaries reach the round of their own period while that is open.

use prost::Message;

use super::reports::{Phone, crashed, standing};
use super::services::{DAY_MS, NAME, START_MS, invitation, policy_for, sign, task};
use crate::proto::v1;
use crate::reporter::Outcome;
use crate::{Answer, Answers, Policy};

pub fn events_task() -> v1::Task {
    let mut task = task(10);
    task.questions[0].aggregate = v1::Aggregate::Any.into();
    task
}

pub fn policy(reports: u32) -> Policy {
    policy_for(&events_task(), reports)
}

impl Phone {
    pub fn on(&mut self, day: f64) -> &mut Self {
        self.now_ms = START_MS + (day * DAY_MS as f64) as i64;
        self
    }

    /// As an app that marks whenever it is used.
    pub fn record(&mut self, event: Answers) {
        self.record_alone(Answers::new());
        self.record_alone(event);
    }

    pub fn record_alone(&mut self, event: Answers) {
        self.record_with(event, Answers::new(), None);
    }

    pub fn record_with(&mut self, event: Answers, context: Answers, at_ms: Option<i64>) {
        self.reporter
            .record(&mut self.state, self.now_ms, NAME, (&event, &context), at_ms)
            .unwrap();
    }

    pub fn sync(&mut self, invitation: &v1::Invitation) -> Outcome {
        let bytes = self.fetch(invitation);
        self.call(|reporter, state, now_ms| reporter.seal_summaries(state, now_ms, NAME, &bytes))
            .unwrap()
    }
}

#[test]
fn days_offline_are_counted_in_their_rounds_or_in_the_oldest() {
    for knows_the_task in [false, true] {
        let mut phone = Phone::new(policy(9));
        phone.record(Answers::new());
        if knows_the_task {
            phone.sync(&invitation(&events_task(), &[0]));
        }
        phone.on(0.5).record(crashed(true));
        phone.on(2.0).record(crashed(false));
        phone.on(2.9).record(crashed(false));
        phone.on(4.0).record(Answers::new());
        phone.on(5.1).record(crashed(true));
        let outcome = phone.on(5.5).sync(&invitation(&events_task(), &[2, 3, 4, 5]));
        assert_eq!(outcome, Outcome { sealed: 2, merged: 1, ..Outcome::default() });
        assert_eq!(phone.sent(), [(2, 1), (4, 0)]);
        assert_eq!((phone.state.draws.len(), phone.state.summaries.len()), (2, 1));

        phone.on(6.0).sync(&invitation(&events_task(), &[3, 4, 5, 6]));
        assert_eq!(phone.sent()[2..], [(5, 1)]);
        assert!(phone.state.summaries.is_empty());
    }
}

#[test]
fn a_round_that_is_about_to_close_by_either_clock_gets_nothing() {
    let closes_at_ms = START_MS + 4 * DAY_MS;
    for (by_device_ms, by_shuffler_ms, sealed) in
        [(60_001, 60_001, 1), (60_000, 90_000, 0), (90_000, 60_000, 0), (60_000, 60_000, 0)]
    {
        let mut phone = Phone::new(policy(9));
        phone.record(crashed(true));
        phone.now_ms = closes_at_ms - by_device_ms;
        let issued_at_ms = closes_at_ms - by_shuffler_ms;
        let outcome =
            phone.sync(&v1::Invitation { issued_at_ms, ..invitation(&events_task(), &[0, 3]) });
        assert_eq!((outcome.sealed, outcome.dropped), (sealed, 0));
    }
}

#[test]
fn an_invitations_clock_deletes_no_events() {
    let mut phone = Phone::new(policy(9));
    phone.record(crashed(true));
    phone.sync(&v1::Invitation { issued_at_ms: i64::MAX, ..invitation(&events_task(), &[0]) });
    phone.on(0.5).record(crashed(false));
    phone.on(1.0).sync(&invitation(&events_task(), &[0, 1]));
    assert_eq!(phone.sent(), [(0, 1)]);
}

#[test]
fn a_wrong_outer_key_skips_an_earlier_round_and_refuses_the_newest() {
    let (mut phone, mut invited) = (Phone::new(policy(9)), invitation(&events_task(), &[0, 1, 2]));
    phone.on(0.0).record(crashed(true));
    phone.on(1.0).record(crashed(false));
    invited.earlier[0].outer_key.as_mut().unwrap().identity[0] ^= 1;
    phone.on(2.0).sync(&invited);
    assert_eq!((phone.sent(), phone.state.summaries.len()), (vec![(1, 0)], 1));

    invited.round.as_mut().unwrap().outer_key.as_mut().unwrap().identity[0] ^= 1;
    let bytes = invited.encode_to_vec();
    let refusal = phone.reporter.seal_summaries(&mut phone.state, phone.now_ms, NAME, &bytes);
    assert!(refusal.unwrap_err().to_string().contains("not pinned"));
}

#[test]
fn an_event_takes_no_more_room_than_the_pin_gives_it() {
    let mut phone = Phone::new(policy(9));
    phone
        .record((0..2_000).map(|name| (name.to_string(), Answer::Text("€".repeat(999)))).collect());
    assert!(phone.state.encoded_len() < 200);
}

#[test]
fn no_invitation_gets_a_summary_before_its_period_ends() {
    let mut phone = Phone::new(policy(9));
    phone.record(crashed(true));
    let mut invited = invitation(&events_task(), &[0, 1]);
    invited.issued_at_ms = START_MS + 2 * DAY_MS;
    invited.earlier[0].period_end_ms = START_MS;
    assert_eq!(phone.on(0.99).sync(&invited), Outcome::default());
    assert!(phone.seal(&invited, crashed(true)).unwrap_err().to_string().contains("takes events"));
}

#[test]
fn two_clocks_that_go_back_get_no_second_report() {
    let (mut phone, invited) = (Phone::new(policy(9)), invitation(&events_task(), &[0, 1]));
    for sealed in [1, 0] {
        phone.on(0.4).sync(&invited);
        phone.on(0.5).record(crashed(true));
        assert_eq!(phone.on(1.5).sync(&invited).sealed, sealed);
    }
    assert_eq!(phone.on(2.5).sync(&invitation(&events_task(), &[0, 1, 2])).sealed, 0);
}

#[test]
fn an_earlier_round_is_answered_under_its_own_revision() {
    let (old, new) = (standing(events_task(), 0), standing(events_task(), 1));
    let earlier = invitation(&old, &[0]).round.unwrap();
    let mut phone = Phone::new(policy_for(&old, 9));
    phone.record(crashed(true));
    let mut invited = invitation(&new, &[1]);
    (invited.earlier, invited.earlier_tasks) = (vec![earlier.clone()], vec![sign(&old)]);
    assert_eq!(phone.on(1.5).sync(&invited).sealed, 1);
    let payload = v1::RelayedContribution::decode(&phone.state.pending(NAME)[0][..]).unwrap();
    assert_eq!(payload.task_id, earlier.task_id);

    assert_eq!(phone.reporter.known_tasks(&phone.state, NAME).len(), 2);
    phone.sync(&invitation(&new, &[1]));
    assert_eq!(phone.reporter.known_tasks(&phone.state, NAME).len(), 1);
}

#[test]
fn a_summary_past_the_cap_is_never_drawn() {
    let mut phone = Phone::new(policy(1));
    phone.on(0.0).record(crashed(false));
    phone.on(1.0).record(crashed(true));
    let outcome = phone.on(2.0).sync(&invitation(&events_task(), &[0, 1, 2]));
    assert_eq!(outcome, Outcome { sealed: 1, over_cap: 1, ..Outcome::default() });
    assert_eq!(phone.on(5.0).sync(&invitation(&events_task(), &[4, 5])).over_cap, 1);
    assert_eq!(phone.sent(), [(0, 0)]);
}

#[test]
fn a_flood_of_events_pushes_no_summary_out() {
    let mut phone = Phone::new(policy(9));
    phone.record(crashed(true));
    (0..2_000).for_each(|at| phone.on(1.0 + f64::from(at) / 2_000.0).record(Answers::new()));
    phone.on(2.0).sync(&invitation(&events_task(), &[0, 1, 2]));
    assert_eq!(phone.sent(), [(0, 1), (1, 0)]);
}

#[test]
fn turning_reporting_off_deletes_summaries_and_records_nothing() {
    let mut phone = Phone::new(policy(9));
    phone.record(crashed(true));
    phone.state.set_enabled(false);
    phone.record(crashed(true));
    phone.reporter.open(&mut phone.state, phone.now_ms);
    assert!(phone.state.summaries.is_empty() && phone.state.marks.is_empty());
}
