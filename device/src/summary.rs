//! Merging summaries, and turning one into an answer for each question of a signed task.

use std::mem::take;

use crate::answer::{Answer, Answers, Found};
use crate::proto::device::{
    Folded, Held, Items, Mark, Seen, State, Tally, held::Value, tally::Last,
};
use crate::proto::v1::Keep;
use crate::question::{Breakdown, Question};
use crate::randomness::{Randomness, System};
use crate::task::Task;

// The kinds of key that are no aggregate. With no name, they are about the whole summary.
pub const UNREADABLE: &str = "unreadable";
/// Something was wrong with an event. Only the device learns of it.
pub const FAULTY: &str = "faulty";
/// Made with no pin, so it says of any question that nothing happened.
const UNCHECKED: &str = "unchecked";

pub fn key(kind: &str, name: &str) -> String {
    format!("{kind}:{name}")
}

/// A question of these kinds that is also a breakdown is given as context.
pub fn is_context(kind: &str, is_breakdown: bool) -> bool {
    is_breakdown && matches!(kind, "first" | "last")
}

impl Folded {
    pub fn flag(&mut self, kind: &str, name: &str) {
        self.held.insert(key(kind, name), Held::default());
    }

    pub fn has(&self, kind: &str, name: &str) -> bool {
        self.held.contains_key(&key(kind, name))
    }

    /// Adds a summary that was recorded later, which decides between values of one moment.
    pub fn absorb(&mut self, later: Self) {
        for (key, added) in later.held {
            let merged = match self.held.remove(&key) {
                Some(held) => held.merge(key.split(':').next().unwrap_or_default(), added),
                None => added,
            };
            self.held.insert(key, merged);
        }
        for (name, added) in later.context {
            self.context.entry(name).and_modify(|seen| seen.absorb(&added)).or_insert(added);
        }
    }

    pub fn answers(&self, task: &Task) -> Answers {
        let breakdowns = task.questions.iter().flat_map(|question| &question.by);
        let mut row: Answers =
            breakdowns.clone().filter_map(|by| Some((by.name.clone(), self.group(by)?))).collect();
        for question in &task.questions {
            let is_breakdown = breakdowns.clone().any(|by| by.name == question.name);
            if !is_context(question.kind(), is_breakdown) {
                row.remove(&question.name);
                row.extend(self.answer(question).map(|answer| (question.name.clone(), answer)));
            }
        }
        // A group that is made up would pass for a figure.
        let has_no_group = |by: &Breakdown| match (row.get(&by.name), by.values.other) {
            (Some(Answer::Other), _) => true,
            (value, other) => other.is_none() && !matches!(by.values.find(value), Found::At(_)),
        };
        let spoilt = task.questions.iter().filter(|each| {
            each.unreadable && (self.has(UNREADABLE, "") || each.by.iter().any(has_no_group))
        });
        let spoilt: Vec<_> = spoilt.map(|each| (each.name.clone(), Answer::Other)).collect();
        row.extend(spoilt);
        row
    }

    fn group(&self, by: &Breakdown) -> Option<Answer> {
        let seen = self.context.get(&by.name)?;
        match by.keep {
            Keep::Unspecified if seen.differed && by.values.other.is_some() => None,
            Keep::First => Some(Answer::Text(seen.first.clone())),
            _ => Some(Answer::Text(seen.last.clone())),
        }
    }

    fn answer(&self, question: &Question) -> Option<Answer> {
        // A task of version 2 that has no place for "no answer" takes what was readable.
        let has_place = question.unreadable || question.optional || question.permanent.is_some();
        if has_place && (self.has(UNREADABLE, "") || self.has(UNREADABLE, &question.name)) {
            return Some(Answer::Other);
        }
        let kind = question.kind();
        let held = self.held.get(&key(kind, &question.name)).cloned().unwrap_or_default();
        let nothing = Value::if_nothing_happened(kind).filter(|_| self.has(UNCHECKED, ""));
        match held.value.or(nothing) {
            None => (kind == "max" && !has_place).then_some(Answer::Number(0.0)),
            Some(Value::Flag(flag)) => Some(Answer::Flag(flag)),
            Some(Value::Number(sum)) if kind == "mean" => {
                Some(Answer::Number(sum / held.events as f64))
            }
            Some(Value::Number(number)) => Some(Answer::Number(number)),
            Some(Value::Items(items)) => Some(Answer::Items(items.values)),
            Some(Value::Text(text) | Value::Unpinned(text)) if question.has_place_for(&text) => {
                Some(Answer::Text(text))
            }
            // A value that only the pin lists is one that the task does not ask about.
            Some(Value::Text(_)) => None,
            Some(Value::Unpinned(_)) => Some(Answer::Other),
        }
    }
}

impl Value {
    pub fn if_nothing_happened(kind: &str) -> Option<Self> {
        match kind {
            "any" => Some(Self::Flag(false)),
            "count" | "sum" => Some(Self::Number(0.0)),
            "union" => Some(Self::Items(Items::default())),
            _ => None,
        }
    }
}

impl Held {
    fn merge(self, kind: &str, later: Self) -> Self {
        use Value::*;
        let events = self.events.saturating_add(later.events);
        let takes_later = match kind {
            "first" => later.at_ms < self.at_ms,
            "sample" => System::default().below(events.max(1)) >= self.events,
            _ => later.at_ms >= self.at_ms,
        };
        let at_ms = if takes_later { later.at_ms } else { self.at_ms };
        let value = match (kind, self.value, later.value) {
            ("any", Some(Flag(one)), Some(Flag(other))) => Some(Flag(one || other)),
            ("max", Some(Number(one)), Some(Number(other))) => Some(Number(one.max(other))),
            ("count" | "sum" | "mean", Some(Number(one)), Some(Number(other))) => {
                Some(Number(one + other))
            }
            ("union", Some(Items(mut items)), Some(Items(more))) => {
                items.values.extend(more.values);
                items.values.sort_unstable();
                items.values.dedup();
                Some(Items(items))
            }
            (_, _, value) if takes_later => value,
            (_, value, _) => value,
        };
        Self { value, events, at_ms }
    }
}

impl Seen {
    pub fn once(text: String, at_ms: i64) -> Self {
        Self { first: text.clone(), first_ms: at_ms, last: text, last_ms: at_ms, differed: false }
    }

    fn absorb(&mut self, later: &Self) {
        self.differed |= later.differed || self.first != later.first;
        if later.first_ms < self.first_ms {
            (self.first, self.first_ms) = (later.first.clone(), later.first_ms);
        }
        if later.last_ms >= self.last_ms {
            (self.last, self.last_ms) = (later.last.clone(), later.last_ms);
        }
    }
}

impl State {
    /// Converts the tallies of a state from before version 2. Each of them counts as marked.
    pub fn mark_summaries(&mut self) {
        for summary in &mut self.summaries {
            let (at_ms, mut mark) = (summary.at_ms, Folded::default());
            mark.flag(UNCHECKED, "");
            for (name, tally) in take(&mut summary.tallies) {
                if let Some(text) = tally.last_answer().and_then(|answer| answer.text()) {
                    mark.context.insert(name.clone(), Seen::once(text, at_ms));
                }
                for (kind, value) in tally.values() {
                    let held = value.map(|value| Held { value: Some(value), events: 1, at_ms });
                    let folded = summary.folded.get_or_insert_default();
                    folded.held.extend(held.map(|held| (key(kind, &name), held)));
                }
            }
            let task_name = summary.task_name.clone();
            self.marks.push(Mark { task_name, at_ms, folded: Some(mark), kept: None });
        }
    }
}

impl Tally {
    fn last_answer(&self) -> Option<Answer> {
        Some(match self.last.clone()? {
            Last::Flag(flag) => Answer::Flag(flag),
            Last::Number(number) => Answer::Number(number),
            Last::Text(text) => Answer::Text(text),
            Last::Items(items) => Answer::Items(items.values),
        })
    }

    fn values(self) -> [(&'static str, Option<Value>); 6] {
        let last = self.last.map(|last| match last {
            Last::Flag(flag) => Value::Flag(flag),
            Last::Number(number) => Value::Number(number),
            Last::Text(text) => Value::Unpinned(text),
            Last::Items(items) => Value::Items(items),
        });
        [
            ("any", Some(Value::Flag(self.any))),
            ("count", Some(Value::Number(self.count as f64))),
            ("sum", Some(Value::Number(self.sum))),
            ("max", self.max.map(Value::Number)),
            ("union", Some(Value::Items(Items { values: self.union }))),
            ("last", last),
        ]
    }
}
