//! A clock that jumps by days and comes back may keep data back, and does no other harm.

use super::events::events_task;
use super::pins::added_again;
use super::reports::{Phone, crashed, standing};
use super::services::{DAY_MS, START_MS, invitation, policy_for, task};
use crate::proto::v1;
use crate::reporter::Outcome;
use crate::{Answers, Policy};

fn issued(day: f64, invitation: v1::Invitation) -> v1::Invitation {
    v1::Invitation { issued_at_ms: START_MS + (day * DAY_MS as f64) as i64, ..invitation }
}

/// What a shuffler lists whose clock shows this day.
pub fn listing(day: f64) -> v1::Invitation {
    let newest = day.clamp(0.0, 9.0) as u32;
    let rounds: Vec<_> = (newest.saturating_sub(3)..=newest).collect();
    issued(day, invitation(&events_task(), &rounds))
}

#[test]
fn one_moment_reaches_two_windows_whatever_the_shuffler_lists() {
    let first = standing(task(1), 0);
    let mut phone = Phone::new(policy_for(&first, 99));
    let outcomes = (0..15).map(|day| {
        let offered = invitation(&added_again(first.clone(), day * DAY_MS), &[0]);
        let outcome = phone.on(5.5).seal(&issued(day as f64, offered), crashed(true)).unwrap();
        assert_eq!(outcome.sealed + outcome.untimely, 1);
        (day, outcome.sealed)
    });
    assert_eq!(outcomes.filter(|each| each.1 == 1).collect::<Vec<_>>(), [(4, 1), (5, 1)]);
}

#[test]
fn a_jump_of_either_clock_loses_no_event_and_moves_none() {
    for jump in [-40.0, -3.0, -1.0, 0.9, 1.0, 2.0, 5.0, 400.0] {
        for (own, shufflers) in [(jump, 0.0), (0.0, jump)] {
            // The crash comes before the jump, during it, or after it.
            for crash in 0..3 {
                let mut phone = Phone::new(policy_for(&events_task(), 9));
                phone.on(3.5).record(crashed(false));
                phone.on(4.2).sync(&listing(4.2));
                phone.on(4.3).record(crashed(crash == 0));
                phone.on(4.4 + own).record(crashed(crash == 1));
                let during = phone.sync(&listing(4.4 + shufflers));
                assert_eq!((during.sealed, during.dropped), (0, 0));
                phone.on(4.5).record(crashed(crash == 2));
                for day in [4.6, 5.1, 6.1, 7.1, 8.1, 10.1] {
                    assert_eq!(phone.on(day).sync(&listing(day)).dropped, 0);
                }
                assert_eq!(phone.sent(), [(3, 0), (4, 1)], "{own} {shufflers} {crash}");
                assert!(phone.state.summaries.is_empty());
            }
        }
    }
}

#[test]
fn a_clock_that_stays_days_wrong_puts_nothing_in_another_days_round() {
    for wrong_by in [-2.0, 2.0] {
        let (mut phone, mut untimely) = (Phone::new(policy_for(&events_task(), 9)), 0);
        for day in (3..9).map(f64::from) {
            phone.on(day + 0.5 + wrong_by).record(Answers::new());
            untimely += phone.sync(&listing(day + 0.5)).untimely;
        }
        assert!(phone.sent().is_empty() && untimely > 0);
    }
}

#[test]
fn a_jump_of_either_clock_neither_frees_the_cap_nor_holds_it_for_ever() {
    let task = standing(task(9), 0);
    let offer = |day, round| issued(day, invitation(&task, &[round]));
    let drawn = Outcome { sealed: 1, ..Outcome::default() };
    for (own, shufflers) in [(5.0, 0.0), (0.0, 5.0), (0.0, -5.0), (0.0, 4_000.0)] {
        let mut phone = Phone::new(Policy { per_days: Some(3), ..policy_for(&task, 1) });
        let mut seal = |own_day, shufflers_day, round| {
            phone.on(own_day).seal(&offer(shufflers_day, round), crashed(true)).unwrap()
        };
        assert_eq!(seal(own, shufflers, 0), drawn);
        assert_eq!(seal(1.1, 1.1, 1).over_cap, 1);
        assert_eq!(seal(1.2 + own, 1.2 + shufflers, 1).over_cap, 1);
        assert_eq!(seal(2.9, 2.9, 1).over_cap, 1);
        assert_eq!(seal(4.2, 4.2, 0), Outcome::default());
        assert_eq!(seal(4.2, 4.2, 1), drawn);
    }
}

#[test]
fn two_clocks_that_go_back_date_no_charge_back() {
    for task in [task(9), standing(task(9), 0)] {
        let mut phone = Phone::new(Policy { per_days: Some(3), ..policy_for(&task, 1) });
        let mut seal = |day, round| {
            phone.on(day).seal(&issued(day, invitation(&task, &[round])), crashed(true)).unwrap()
        };
        assert_eq!(seal(5.5, 5).sealed, 1);
        assert_eq!(seal(-400.0, 5).sealed, 0);
        assert_eq!(seal(7.5, 7).over_cap, 1);
        assert_eq!(seal(8.6, 8).sealed, 1);
    }
}
