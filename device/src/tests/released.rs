//! What a released version stored opens whole. tests/released/README.md says how to add one.

use std::{env, fs};

use prost::Message;
use serde_json::json;

use super::courier::manifest;
use super::events::{events_task, policy};
use super::pins::added_again;
use super::reports::{Phone, crashed, standing};
use super::services::{COST, DAY_MS, NAME, invitation, policy_for, task};
use crate::consent::erased;
use crate::manifest::Manifest;
use crate::proto::device::State;
use crate::{Answer, Answers};

const RELEASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/released");
const STATE: &str = "phone.state";
/// From format 3 on: a manifest, and the states of an app that started with it.
const MANIFEST: &str = "rust/manifest.json";
const STARTED: &str = "rust/started.state";
const WITHDRAWN: &str = "rust/withdrawn.state";
const DAMAGED: &str = "rust/damaged.state";

/// The file, from each release that has it.
fn released(name: &str) -> Vec<Vec<u8>> {
    let paths = fs::read_dir(RELEASES).unwrap().map(|entry| entry.unwrap().path().join(name));
    let mut paths: Vec<_> = paths.filter(|path| path.exists()).collect();
    assert!(!paths.is_empty(), "{name}");
    paths.sort();
    paths.iter().map(|path| fs::read(path).unwrap()).collect()
}

fn started(manifest: &[u8], state: State) -> Phone {
    let (mut parsed, faults) = Manifest::parse_all(&[String::from_utf8_lossy(manifest).into()]);
    assert!(faults.is_empty(), "{}", faults[0]);
    Phone { reporter: parsed.remove(0).reporter, state, now_ms: 0 }
}

fn released_phones(name: &str) -> Vec<Phone> {
    let pairs = released(MANIFEST).into_iter().zip(released(name));
    pairs.map(|(manifest, stored)| started(&manifest, State::load(&stored).unwrap())).collect()
}

/// It has a cap of three reports, and a question for each kind of value that a state holds.
fn manifest_of_every_kind() -> String {
    let mut manifest = manifest(3);
    let questions = [
        ("crashed", "boolean", "any", json!(null)),
        ("features", "set", "union", json!(["search", "share"])),
        ("checkout", "funnel", "union", json!(["cart", "address", "paid"])),
        ("crash", "signature", "last", json!(null)),
        ("startup_ms", "number", "sample", json!(null)),
        ("searches", "number", "count", json!(null)),
        ("minutes", "number", "mean", json!(null)),
        ("theme", "category", "first", json!(["dark", "light"])),
        ("font", "category", "last", json!(["serif"])),
    ];
    manifest["pin"]["questions"] = json!(questions.map(|(name, kind, aggregate, items)| json!({
        "name": name, "type": kind, "aggregate": aggregate, "items": items, "permanent": null,
        "by": ["version"],
    })));
    manifest.to_string()
}

/// Day 0 has a pending report. Day 1 has context and events, and day 2 only a mark.
fn state_of_every_kind(manifest: &str) -> State {
    let mut phone = started(manifest.as_bytes(), State::fresh());
    let text = |text: &str| Answer::Text(text.into());
    phone.on(0.5).record(crashed(true));
    phone.on(1.5).sync(&invitation(&events_task(), &[0, 1]));
    phone.record_with(Answers::new(), [("version".into(), text("5.1"))].into(), None);
    for (name, value) in [
        ("crashed", Answer::Flag(true)),
        ("features", text("share")),
        ("checkout", text("address")),
        ("checkout", text("cart")),
        ("crash", text("abc")),
        ("startup_ms", Answer::Number(412.0)),
        ("searches", Answer::Flag(true)),
        ("minutes", Answer::Number(1.0)),
        ("minutes", Answer::Number(2.0)),
        ("theme", text("light")),
        ("font", text("mono")),
    ] {
        phone.record([(name.into(), value)].into());
    }
    phone.on(2.5).record(Answers::new());
    phone.state
}

#[test]
#[ignore = "it writes a new release's fixture"]
fn write_released_state() {
    let mut phone = Phone::new(policy(2));
    phone.on(0.5).record(crashed(true));
    phone.on(1.5).record(crashed(true));
    phone.sync(&invitation(&events_task(), &[0, 1]));
    let manifest = manifest_of_every_kind();
    let whole = state_of_every_kind(&manifest).encode_to_vec();
    let folder = format!("{RELEASES}/{}", env::var("RELEASE").unwrap());
    fs::create_dir(format!("{folder}/rust")).unwrap();
    for (name, bytes) in [
        (STATE, phone.state.encode_to_vec()),
        (MANIFEST, manifest.into()),
        (WITHDRAWN, erased(&whole)),
        (DAMAGED, erased(&whole[..whole.len() - 1])),
        (STARTED, whole),
    ] {
        fs::write(format!("{folder}/{name}"), bytes).unwrap();
    }
}

#[test]
fn a_released_state_keeps_its_report_its_events_and_its_cost() {
    for stored in released(STATE) {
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
fn a_started_app_keeps_every_kind_of_value_its_context_and_its_account() {
    for mut phone in released_phones(STARTED) {
        assert_eq!(phone.sent(), [(0, 1)]);
        assert_eq!(phone.reporter.known_tasks(&phone.state, NAME).len(), 1);
        // These come out right only if the stored counts and times are read too.
        phone.on(1.6).record([("minutes".into(), Answer::Number(9.0))].into());
        phone.record([("searches".into(), Answer::Flag(true))].into());
        phone.record([("theme".into(), Answer::Text("dark".into()))].into());
        phone.on(3.5).record(Answers::new());

        phone.reporter.shown = Some(Vec::new());
        let outcome = phone.on(4.5).sync(&invitation(&events_task(), &[1, 2, 3, 4]));
        assert_eq!((outcome.sealed, outcome.over_cap), (2, 1));
        assert_eq!(phone.sent(), [(0, 1), (1, 1), (2, 0)]);
        let used = "daily, sealed: checkout = [address, cart], crash = ba781, crashed = true, \
            features = [share], font = mono, minutes = 4, searches = 2, startup_ms = 412, \
            theme = light, version = 5.1";
        let idle = "daily, sealed: checkout = [], crashed = false, features = [], searches = 0, \
            version = 5.1";
        assert_eq!(phone.reporter.shown.unwrap(), [used, idle]);
    }
}

#[test]
fn withdrawn_consent_holds_and_so_do_the_ledger_and_the_secret() {
    let before = released_phones(STARTED);
    for (mut phone, before) in released_phones(WITHDRAWN).into_iter().zip(before) {
        phone.on(1.5).record(crashed(true));
        assert!(phone.state.summaries.is_empty() && phone.sent().is_empty());
        assert!(phone.state.secret == before.state.secret);
        assert!((phone.state.spent(&policy(3), None, phone.now_ms) - COST).abs() < 0.01);

        phone.state.set_enabled(true);
        phone.record_with(Answers::new(), Answers::new(), Some(phone.now_ms - DAY_MS));
        phone.record(crashed(false));
        phone.on(2.5).sync(&invitation(&events_task(), &[0, 1, 2]));
        assert_eq!(phone.sent(), [(1, 0)]);
    }
}

#[test]
fn a_damaged_state_that_was_erased_stays_refused() {
    for stored in released(DAMAGED) {
        assert!(State::load(&stored).is_err() && erased(&stored) == stored);
    }
}

#[test]
fn a_generated_manifest_is_read() {
    for manifest in released("app/daily.json") {
        let reporter = started(&manifest, State::fresh()).reporter;
        assert_eq!((&*reporter.only_pin().name, reporter.only_pin().questions.len()), (NAME, 8));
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
