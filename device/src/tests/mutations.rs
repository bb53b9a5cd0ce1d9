//! A quick, seeded run of the fuzzer's target. `make fuzz` is the long one.

use prost::Message;

use super::vectors::{bytes, list, load};
use crate::fold::Fold;
use crate::fuzz::{PIN, parse_all};
use crate::pin::Pin;
use crate::proto::device::State;
use crate::randomness::Randomness;
use crate::{Answer, Answers};

/// Marsaglia's xorshift64.
struct Seeded(u64);

impl Randomness for Seeded {
    fn bits(&mut self) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        self.0
    }
}

fn corpus() -> Vec<Vec<u8>> {
    let (mut state, fold) = (State::fresh(), Fold::new(&Pin::parse(PIN).unwrap().questions));
    let event = Answers::from([("member".into(), Answer::Flag(true))]);
    state.add_event("ask-all", None, 1_800_000_000_000, fold.event(&event, 0));
    state.add_mark("ask-all", None, 1_800_000_000_000, fold.mark(&event, 0));
    let mut corpus = vec![State { secret: vec![0; 32], ..state }.encode_to_vec()];
    corpus.extend(list(&load("protocol")["tasks"]).iter().map(|each| bytes(&each["invitation"])));
    corpus.extend(list(&load("questions")["tasks"]).iter().map(|each| bytes(&each["task"])));
    corpus.extend(list(&load("refused")["accepted"]).iter().map(bytes));
    corpus.push(PIN.into());
    corpus.retain(|input| input.len() < 2_000);
    corpus
}

#[test]
fn no_mutation_of_a_valid_input_makes_a_parser_panic() {
    let (corpus, mut random) = (corpus(), Seeded(1));
    for original in corpus.iter().cycle().take(10_000) {
        let mut input = original.clone();
        for _ in 0..=random.below(3) {
            let at = random.below(input.len() as u64) as usize;
            match random.below(8) {
                0 => input.insert(at, random.bits() as u8),
                1 => _ = input.remove(at),
                2..=4 => input[at] ^= 1 << random.below(8),
                _ => input[at] = [0, 1, 2, 0x7f, 0x80, 0xff][random.below(6) as usize],
            }
        }
        parse_all(&input);
    }
}

#[test]
#[ignore = "`make fuzz` runs it"]
fn write_the_fuzzers_corpus() {
    let directory = std::env::var("CORPUS").unwrap();
    std::fs::create_dir_all(&directory).unwrap();
    for (position, input) in corpus().iter().enumerate() {
        std::fs::write(format!("{directory}/{position}"), input).unwrap();
    }
}
