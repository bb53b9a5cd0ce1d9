//! Folding a period's events into one answer for each question.

use std::collections::BTreeMap;

use crate::answer::{Answer, Answers, Found, MAX_MAGNITUDE, Vocabulary};
use crate::proto::device::{Items, Summary, Tally, tally::Last};
use crate::proto::v1::Aggregate;
use crate::task::Task;

// Rule 14: every size has a stated limit.
const MAX_NAMES: usize = 1_024;
const MAX_ITEMS: usize = 1_024;
const MAX_TEXT_BYTES: usize = 1_024;

impl Summary {
    pub fn of_event(task_name: &str, at_ms: i64, event: &Answers) -> Self {
        let boolean = Vocabulary::boolean();
        let tallies = event.iter().filter_map(|(name, value)| {
            let value = &within_limits(value);
            let items = value.items()?; // a blank value changes nothing
            let number = value.number().map(|number| number.clamp(-MAX_MAGNITUDE, MAX_MAGNITUDE));
            let last = match value.clone() {
                Answer::Flag(flag) => Last::Flag(flag),
                Answer::Number(number) => Last::Number(number),
                Answer::Text(text) => Last::Text(text),
                Answer::Items(values) => Last::Items(Items { values }),
            };
            let said = boolean.find(Some(value));
            let tally = Tally {
                any: said == Found::At(1),
                count: (said != Found::At(0)).into(),
                sum: number.unwrap_or(0.0),
                max: number,
                union: items,
                last: Some(last),
            };
            Some((name.clone(), tally))
        });
        let mut summary = Self { task_name: task_name.into(), at_ms, ..Self::default() };
        summary.absorb(Self { tallies: tallies.collect(), ..Self::default() });
        summary
    }

    /// Adds events that were recorded later.
    pub fn absorb(&mut self, later: Self) {
        for (name, added) in later.tallies {
            if self.tallies.len() >= MAX_NAMES && !self.tallies.contains_key(&name) {
                continue;
            }
            let tally = self.tallies.entry(name).or_default();
            tally.any |= added.any;
            tally.count = tally.count.saturating_add(added.count);
            tally.sum += added.sum;
            tally.max = tally.max.into_iter().chain(added.max).reduce(f64::max);
            tally.last = added.last;
            for item in added.union {
                if tally.union.len() < MAX_ITEMS && !tally.union.contains(&item) {
                    tally.union.push(item);
                }
            }
        }
    }

    /// The answers to a task's questions. Where nothing happened they are false, 0 or empty.
    pub fn answers(&self, task: &Task) -> Answers {
        let answers = aggregates(task).into_iter().filter_map(|(name, aggregate)| {
            let tally = self.tallies.get(name).cloned().unwrap_or_default();
            let answer = match aggregate {
                Aggregate::Any => Answer::Flag(tally.any),
                Aggregate::Count => Answer::Number(tally.count as f64),
                Aggregate::Sum => Answer::Number(tally.sum),
                Aggregate::Max => Answer::Number(tally.max.unwrap_or(0.0)),
                Aggregate::Union => Answer::Items(tally.union),
                Aggregate::Last | Aggregate::Unspecified => match tally.last? {
                    Last::Flag(flag) => Answer::Flag(flag),
                    Last::Number(number) => Answer::Number(number),
                    Last::Text(text) => Answer::Text(text),
                    Last::Items(items) => Answer::Items(items.values),
                },
            };
            Some((name.clone(), answer))
        });
        answers.collect()
    }
}

fn within_limits(value: &Answer) -> Answer {
    let cut = |text: &String| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].into();
    match value {
        Answer::Text(text) => Answer::Text(cut(text)),
        Answer::Items(items) => Answer::Items(items.iter().take(MAX_ITEMS).map(cut).collect()),
        Answer::Flag(_) | Answer::Number(_) => value.clone(),
    }
}

/// How each of a task's names is folded. A breakdown that is also a question follows the question.
fn aggregates(task: &Task) -> BTreeMap<&String, Aggregate> {
    let breakdowns = task.questions.iter().flat_map(|question| &question.by);
    let breakdowns = breakdowns.map(|(name, _)| (name, Aggregate::Last));
    let answered = task.questions.iter().filter(|each| !each.missing);
    breakdowns.chain(answered.map(|each| (&each.name, each.aggregate))).collect()
}
