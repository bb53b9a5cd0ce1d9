//! The state on disk, against processes that die, race or find it damaged.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use prost::Message;

use super::reports::crashed;
use super::services::{COST, NAME, invitation, policy, task};
use crate::proto::v1;
use crate::{Device, DeviceError};

const ROUNDS: u32 = 12;
const AFFORDABLE: u32 = 8;

fn open(directory: &Path) -> Result<Device, DeviceError> {
    Device::new(directory.to_str().unwrap().into(), policy(AFFORDABLE))
}

/// Tries every round, as a backend that wants second draws would have it, and prints each report.
#[test]
#[ignore = "the next test runs it as a process of its own"]
fn an_app() {
    let (directory, task) = (env::var("DEVICE_DIRECTORY").unwrap(), task(ROUNDS));
    let invitations: Vec<_> = (0..ROUNDS).map(|round| invitation(&task, &[round])).collect();
    println!("\nready");
    let device = open(directory.as_ref()).unwrap();
    for invitation in invitations {
        device.seal(NAME, invitation.encode_to_vec(), crashed(true)).unwrap();
        for payload in device.pending(NAME).unwrap() {
            println!("report {}", hex::encode(&payload));
            device.forget(payload).unwrap();
        }
    }
}

/// Runs the app, kills it after any delay, and returns the reports that it gave out.
fn run_app(directory: &Path, delay: Option<Duration>) -> Vec<Vec<u8>> {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["an_app", "--ignored", "--nocapture"]).env("DEVICE_DIRECTORY", directory);
    let mut app = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(app.stdout.take().unwrap()).lines().map(Result::unwrap);
    lines.find(|line| line == "ready").unwrap();
    if let Some(delay) = delay {
        thread::sleep(delay);
        app.kill().unwrap();
    }
    let reports =
        lines.filter_map(|line| hex::decode(line.strip_prefix("report ")?).ok()).collect();
    assert!(matches!(app.wait().unwrap().code(), Some(0) | None), "the app failed");
    reports
}

#[test]
fn apps_that_race_and_are_killed_never_draw_twice_or_pass_the_cap() {
    for trial in 0..4 {
        let directory = tempfile::tempdir().unwrap();
        let restarts = |app: u64| {
            let delays = (0..8)
                .map(|run| Some(Duration::from_micros(run * run * 900 + trial * 370 + app * 190)));
            delays
                .chain([None])
                .flat_map(|delay| run_app(directory.path(), delay))
                .collect::<Vec<_>>()
        };
        let given = thread::scope(|scope| {
            let other = scope.spawn(|| restarts(1));
            [restarts(0), other.join().unwrap()].concat()
        });
        let mut by_round = BTreeMap::new();
        for payload in given {
            let round = v1::RelayedContribution::decode(&payload[..]).unwrap().round;
            assert_eq!(*by_round.entry(round).or_insert(payload.clone()), payload);
        }
        assert!(by_round.into_keys().eq(0..AFFORDABLE), "a report was lost, or passed the cap");
        let spent = open(directory.path()).unwrap().spent_epsilon().unwrap();
        assert_eq!((spent / COST).round(), f64::from(AFFORDABLE));
    }
}

#[test]
fn a_state_that_is_cut_short_or_gone_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let (device, path) = (open(directory.path()).unwrap(), directory.path().join("state"));
    device.seal(NAME, invitation(&task(1), &[0]).encode_to_vec(), crashed(true)).unwrap();
    let whole = fs::read(&path).unwrap();
    for length in 0..whole.len() {
        fs::write(&path, &whole[..length]).unwrap();
        assert!(matches!(device.pending(NAME), Err(DeviceError::Storage(_))));
    }
    assert!(matches!(open(directory.path()), Err(DeviceError::Storage(_))));
    fs::remove_file(path).unwrap();
    assert!(matches!(device.pending(NAME), Err(DeviceError::Storage(_))));
}

#[test]
fn a_report_that_cannot_be_stored_is_never_seen() {
    let directory = tempfile::tempdir().unwrap();
    let (device, draft) = (open(directory.path()).unwrap(), directory.path().join("state.new"));
    let seal = || device.seal(NAME, invitation(&task(1), &[0]).encode_to_vec(), crashed(true));
    fs::create_dir(&draft).unwrap();
    assert!(matches!(seal(), Err(DeviceError::Storage(_))));
    assert_eq!((device.pending(NAME).unwrap().len(), device.spent_epsilon().unwrap()), (0, 0.0));

    fs::remove_dir(&draft).unwrap();
    fs::write(draft, vec![1; 10_000]).unwrap(); // what a killed writer leaves
    assert_eq!(seal().unwrap().sealed, 1);
    assert_eq!(device.pending(NAME).unwrap().len(), 1);
}
