//! Whatever the analyzer signs, stops or adds again, a name costs no more than its pin says.

use prost::Message;

use super::events::events_task;
use super::reports::{Phone, crashed, refusal, standing};
use super::services::{DAY_MS, NAME, invitation, mechanism, policy, policy_for, sign, task};
use crate::proto::v1;
use crate::reporter::{Outcome, Reporter};
use crate::{DeviceError, Policy};

/// The task as it is signed when its name was stopped and is added again.
pub fn added_again(mut task: v1::Task, later_by_ms: i64) -> v1::Task {
    let standing = task.standing.as_mut().unwrap();
    standing.series[0] += 1;
    standing.window_end_ms += later_by_ms;
    task.schedule.as_mut().unwrap().start_ms += later_by_ms;
    task
}

#[test]
fn no_series_gets_a_period_that_overlaps_one_that_has_had_its_report() {
    let first = standing(task(4), 0);
    let (same, shifted) = (added_again(first.clone(), 0), added_again(first.clone(), DAY_MS / 2));
    let mut phone = Phone::new(policy_for(&first, 9));
    let offers = [(&first, 1), (&same, 1), (&shifted, 0), (&shifted, 1), (&shifted, 2), (&same, 0)];
    let sealed = offers.map(|(task, round)| {
        phone.on(3.0).seal(&invitation(task, &[round]), crashed(true)).unwrap().sealed
    });
    assert_eq!(sealed, [1, 0, 0, 0, 1, 1]);
}

#[test]
fn a_claim_outlasts_its_task_and_periods_that_meet_share_one() {
    let first = standing(task(4), 0);
    let mut phone = Phone::new(policy_for(&first, 9));
    let mut seal = |task, round| phone.on(4.0).seal(&invitation(task, &[round]), crashed(true));
    let (next, again) = (added_again(first.clone(), 4 * DAY_MS), added_again(first.clone(), 0));
    let sealed = [(&first, 2), (&first, 3), (&next, 0), (&again, 3)];
    assert_eq!(sealed.map(|(task, round)| seal(task, round).unwrap().sealed), [1, 1, 1, 0]);
    assert_eq!(phone.state.claims.len(), 1);
}

#[test]
fn a_pin_without_per_is_for_the_first_task_that_was_reported_to() {
    let mut phone = Phone::new(policy(9));
    let mut unopened = invitation(&task(3), &[0]);
    unopened.round.as_mut().unwrap().opens_in_ms = 1;
    assert_eq!(phone.seal(&unopened, crashed(true)).unwrap().sealed, 0);
    assert_eq!(phone.seal(&invitation(&task(2), &[0]), crashed(true)).unwrap().sealed, 1);
    let said = phone.seal(&invitation(&task(3), &[2]), crashed(true)).unwrap_err().to_string();
    assert!(said.contains("a new name"), "{said}");
    assert_eq!(phone.seal(&invitation(&task(2), &[1]), crashed(true)).unwrap().sealed, 1);
}

#[test]
fn one_invitation_gets_no_reports_for_two_tasks_without_per() {
    let mut other = events_task();
    other.round_keys.pop();
    let mut invited = invitation(&events_task(), &[1]);
    invited.earlier = vec![invitation(&other, &[0]).round.unwrap()];
    invited.earlier_tasks = vec![sign(&other)];
    let mut phone = Phone::new(policy_for(&events_task(), 9));
    phone.on(0.5).record(crashed(true));
    phone.on(1.5).record(crashed(false));
    phone.on(2.5).sync(&invited);
    assert_eq!(phone.sent(), [(1, 0)]);
}

#[test]
fn a_window_with_too_few_rounds_for_its_promise_is_refused() {
    let whole = standing(task(7), 0);
    let short = v1::Task { round_keys: task(1).round_keys, ..whole.clone() };
    assert!(refusal(policy_for(&whole, 9), &invitation(&short, &[0])).contains("each period"));
}

#[test]
fn nothing_is_recorded_or_sealed_under_a_name_that_is_not_pinned() {
    let Phone { mut reporter, mut state, now_ms } = Phone::new(policy(9));
    let before = state.clone();
    let invited = invitation(&v1::Task { name: "other".into(), ..task(1) }, &[0]).encode_to_vec();
    let results = [
        reporter.record(&mut state, now_ms, "other", (&crashed(true), &crashed(true)), None).err(),
        reporter.seal(&mut state, now_ms, "other", &invited, &crashed(true)).err(),
        reporter.seal_summaries(&mut state, now_ms, "other", &invited).err(),
    ];
    assert!(results.iter().all(|result| matches!(result, Some(DeviceError::Usage(_)))));
    assert!(state == before);
}

#[test]
fn a_question_that_is_not_pinned_as_it_is_asked_is_sent_as_missing() {
    let mut asked = events_task();
    asked.questions[0].optional = true;
    let parameters = [("domain_size", 3), ("truth_weight", (1 << 32) - 32)];
    asked.questions[0].mechanism = Some(mechanism("krr", &parameters));
    let as_asked = policy_for(&events_task(), 9);
    let changed =
        |from, to| Policy { pins: vec![as_asked.pins[0].replace(from, to)], ..as_asked.clone() };
    let pins = [(NAME, NAME, 1), ("crashed", "old", 2), ("any", "last", 2), ("boolean", "set", 2)];
    for (from, to, sent) in pins {
        let mut phone = Phone::new(changed(from, to));
        phone.record(crashed(true));
        let outcome = phone.on(1.5).sync(&invitation(&asked, &[0, 1]));
        // The event is bad only under a pin that cannot read it.
        let bad_answers = u32::from(matches!(to, "old" | "set"));
        assert_eq!(outcome, Outcome { sealed: 1, bad_answers, ..Outcome::default() });
        assert_eq!(phone.sent(), [(0, sent)]);
    }
}

#[test]
fn a_pin_that_cannot_be_read_is_refused_with_the_remedy() {
    let pin = policy(1).pins.remove(0);
    let wrong = [
        vec![],
        vec![pin.clone(), pin.clone()],
        vec!["name = \"daily\"".into()],
        vec![pin.replace("\"pin_version\":1", "\"pin_version\":2")],
        vec![pin.replace("both", "none")],
        vec![pin.replace("permanent", "permanant")],
        vec![pin.replace("\"per_ms\":0,", "")],
    ];
    for pins in wrong {
        let said = Reporter::new(Policy { pins, ..policy(1) }).err().unwrap().to_string();
        assert!(said.contains("rrproto generate"), "{said}");
    }
    assert!(
        Reporter::new(Policy { pins: vec![format!("\u{feff}{pin}\r\n")], ..policy(1) }).is_ok()
    );
}
