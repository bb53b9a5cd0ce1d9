//! The CPU time of a report, from invitation to stored state, against that of its bare seals.
//!
//! Arguments are directories for the state. One in memory, such as /dev/shm, leaves out the disk.

use std::hint::black_box;

use hpke::{Kem, OpModeS, aead::AesGcm128, kdf::HkdfSha256, kem::X25519HkdfSha256};
use prost::Message;
use rrproto::{Answer, Answers, Device, Policy};
use rustix::time::{ClockId, clock_gettime};

#[allow(dead_code)]
#[path = "../src/tests/services.rs"]
mod services;
#[allow(dead_code, clippy::all)]
mod proto {
    pub mod v1 {
        include!("../src/proto/rrproto.v1.rs");
    }
}

const ROUNDS: u32 = 365;

fn cpu_microseconds(work: impl FnOnce()) -> f64 {
    let start = clock_gettime(ClockId::ProcessCPUTime);
    work();
    let spent = clock_gettime(ClockId::ProcessCPUTime) - start;
    spent.tv_sec as f64 * 1e6 + spent.tv_nsec as f64 / 1e3
}

/// Reports in each round of a year, and returns the mean costs of a report and of its seals.
fn measure(parent: &str, questions: usize) -> (f64, f64) {
    let mut task = services::task(ROUNDS);
    let asked = task.questions.remove(0);
    let named = |number| proto::v1::Question { name: format!("q{number}"), ..asked.clone() };
    task.questions = (0..questions).map(named).collect();
    let answers: Answers =
        task.questions.iter().map(|each| (each.name.clone(), Answer::Flag(true))).collect();

    let directory = tempfile::tempdir_in(parent).unwrap();
    let policy = services::policy_for(&task, 1_000_000);
    let device = Device::new(directory.path().to_str().unwrap().into(), policy).unwrap();
    let (_, key) = X25519HkdfSha256::derive_keypair(&[0; 32]);
    let bare = hpke::single_shot_seal::<AesGcm128, HkdfSha256, X25519HkdfSha256>;

    let (mut reports, mut seals) = (0.0, 0.0);
    for round in 0..ROUNDS {
        let mut invitation = services::invitation(&task, &[round]);
        invitation.task.take_if(|_| round > 0);
        let (invitation, answers) = (invitation.encode_to_vec(), answers.clone());
        reports += cpu_microseconds(|| {
            assert_eq!(device.seal(services::NAME, invitation, answers).unwrap().sealed, 1);
        });
        seals += cpu_microseconds(|| {
            for _ in 0..=questions {
                black_box(bare(&OpModeS::Base, &key, &[0; 57], &[0], &[]).unwrap());
            }
        });
        device.forget(device.pending(services::NAME).unwrap().remove(0)).unwrap();
    }
    (reports / f64::from(ROUNDS), seals / f64::from(ROUNDS))
}

fn main() {
    println!("questions  report µs  seals µs  ratio  state in");
    for parent in std::env::args().skip(1).filter(|argument| argument != "--bench") {
        for questions in [1, 3, 15] {
            let (report, seals) = measure(&parent, questions);
            println!("{questions:9} {report:10.0} {seals:9.0} {:6.2}  {parent}", report / seals);
        }
    }
}
