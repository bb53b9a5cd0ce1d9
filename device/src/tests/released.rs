//! What a released version stored opens whole. tests/released/README.md says how to add one.

use std::{env, fs};

use prost::Message;

use super::events::{events_task, policy};
use super::pins::added_again;
use super::reports::{Phone, crashed, standing};
use super::services::{NAME, invitation, policy_for, task};
use crate::proto::device::State;

const RELEASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/released");
const STATE: &str = "phone.state";

#[test]
#[ignore = "it writes a new release's fixture"]
fn write_released_state() {
    let mut phone = Phone::new(policy(2));
    phone.on(0.5).record(crashed(true));
    phone.on(1.5).record(crashed(true));
    phone.sync(&invitation(&events_task(), &[0, 1]));
    let path = format!("{RELEASES}/{}/{STATE}", env::var("RELEASE").unwrap());
    fs::write(path, phone.state.encode_to_vec()).unwrap();
}

#[test]
fn a_released_state_keeps_its_report_its_events_and_its_cost() {
    let paths = fs::read_dir(RELEASES).unwrap().map(|entry| entry.unwrap().path().join(STATE));
    let states: Vec<_> = paths.filter_map(|path| fs::read(path).ok()).collect();
    assert!(!states.is_empty());
    for stored in states {
        let mut phone = Phone { state: State::load(&stored).unwrap(), ..Phone::new(policy(2)) };
        assert_eq!(phone.sent(), [(0, 1)]);
        let mut successor = events_task();
        successor.round_keys.pop();
        let bytes = phone.on(1.5).fetch(&invitation(&successor, &[1]));
        let refused =
            phone.call(|reporter, state, now| reporter.seal_summaries(state, now, NAME, &bytes));
        assert!(refused.unwrap_err().to_string().contains("a new name"));

        phone.on(0.7).record(crashed(false));
        phone.on(2.5).record(crashed(false));
        let outcome = phone.on(3.5).sync(&invitation(&events_task(), &[0, 1, 2, 3]));
        assert_eq!((outcome.sealed, outcome.over_cap), (1, 1));
        assert_eq!(phone.sent(), [(0, 1), (1, 1)]);
    }
}

#[test]
fn a_draw_that_was_stored_with_no_claim_holds_against_a_new_series() {
    let first = standing(task(4), 0);
    let mut phone = Phone::new(policy_for(&first, 9));
    phone.on(2.5).seal(&invitation(&first, &[1]), crashed(true)).unwrap();
    phone.state = State { claims: Vec::new(), reached_ms: 0, version: 0, ..phone.state };
    let again = added_again(first, 0);
    let sealed = [1, 2].map(|round| phone.seal(&invitation(&again, &[round]), crashed(true)));
    assert_eq!(sealed.map(|outcome| outcome.unwrap().sealed), [0, 1]);
}
