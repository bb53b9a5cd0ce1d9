//! A question, validated, and the way from its answer to a mechanism's input.

use std::collections::BTreeSet;

use crate::answer::{Answer, Answers, Found, MAX_MAGNITUDE, Vocabulary, is_blank};
use crate::bins::locate;
use crate::error::{Result, require, untrusted};
use crate::mechanisms::{Frequency, MAX_DOMAIN_SIZE, Mechanism, Prefix, Window};
use crate::permanent::Permanent;
use crate::proto::v1::{self, Aggregate, question::Type};
use crate::randomness::{CERTAIN, Randomness};
use crate::set::Set;

pub struct Question {
    pub name: String,
    pub by: Vec<(String, Vocabulary)>,
    pub aggregate: Aggregate,
    pub permanent: Option<Permanent>,
    pub type_name: &'static str,
    /// A set's values.
    pub items: Vec<String>,
    pub optional: bool,
    /// Whether the app's pin lacks the question as it is asked, so that it gets no answer.
    pub missing: bool,
    kind: Kind,
}

enum Kind {
    /// A boolean or a category.
    Listed(Vocabulary, Frequency),
    Mean {
        min: f64,
        max: f64,
        mechanism: Window,
    },
    Histogram {
        edges: Vec<f64>,
        mechanism: Frequency,
    },
    Set(Set),
    Text(Prefix),
}

/// One person's answers on their way into one report.
pub struct Respondent<'a, R> {
    pub answers: &'a Answers,
    /// Decides the permanent noise.
    pub secret: &'a [u8],
    pub random: R,
    /// Whether an answer had no place in its question, so that a random one stood in (rule 4).
    pub replaced: bool,
}

impl<R: Randomness> Respondent<'_, R> {
    fn replace(&mut self, bound: u64) -> u64 {
        self.replaced = true;
        self.random.below(bound)
    }
}

impl Question {
    pub fn new(task_name: &str, wire: &v1::Question) -> Result<Self> {
        check_names(wire)?;
        let by =
            wire.by.iter().map(|by| Ok((by.name.clone(), Vocabulary::new(&by.values, &by.other)?)));
        let by: Vec<_> = by.collect::<Result<_>>()?;
        let groups = by.iter().map(|(_, values)| values.size).fold(1, u64::saturating_mul);
        require(groups <= MAX_DOMAIN_SIZE, "a question has too many groups")?;
        let kind = Kind::new(wire, groups)?;
        let permanent = Permanent::new(task_name, wire)?;
        let (name, aggregate) = (wire.name.clone(), aggregate(wire)?);
        let (type_name, items) = match &wire.r#type {
            Some(Type::Boolean(_)) => ("boolean", Vec::new()),
            Some(Type::Category(_)) => ("category", Vec::new()),
            Some(Type::Number(_)) => ("number", Vec::new()),
            Some(Type::Text(_)) => ("text", Vec::new()),
            Some(Type::Set(set)) => ("set", set.values.clone()),
            Some(Type::Vector(_)) | None => ("", Vec::new()), // `Kind` has refused these
        };
        let optional = wire.optional;
        Ok(Self {
            name,
            by,
            aggregate,
            permanent,
            type_name,
            items,
            optional,
            missing: false,
            kind,
        })
    }

    pub fn mechanism(&self) -> &dyn Mechanism {
        match &self.kind {
            Kind::Listed(_, mechanism) | Kind::Histogram { mechanism, .. } => mechanism,
            Kind::Mean { mechanism, .. } => mechanism,
            Kind::Set(set) => set.mechanism(),
            Kind::Text(mechanism) => mechanism,
        }
    }

    /// Rule 4: every answer gives a report, and none an error.
    pub fn randomize(&self, person: &mut Respondent<impl Randomness>) -> Vec<u8> {
        let group = self.group(person);
        let input = |cell, cells| group * (cells + u64::from(self.optional)) + cell;
        match &self.kind {
            Kind::Listed(values, mechanism) => {
                let truth = self.position(values, person.answers);
                person.replaced |= truth.is_none();
                let position = match &self.permanent {
                    Some(permanent) => permanent.apply(person.secret, truth),
                    None => truth.unwrap_or_else(|| person.replace(values.size)),
                };
                mechanism.randomize(input(position, values.size), &mut person.random)
            }
            Kind::Mean { min, max, mechanism } => {
                let fraction =
                    self.number(*min, *max, person).map(|number| (number - min) / (max - min));
                mechanism.randomize(group, fraction, &mut person.random)
            }
            Kind::Histogram { edges, mechanism } => {
                let bins = edges.len() - 1;
                let cells = 2 * bins as u64;
                let cell = self.number(edges[0], edges[bins], person).map_or(cells, |number| {
                    let (bin, fraction) = locate(edges, number);
                    2 * bin + person.random.round_randomly(fraction)
                });
                mechanism.randomize(input(cell, cells), &mut person.random)
            }
            Kind::Set(set) => {
                let (report, bad) =
                    set.randomize(group, self.answer(person.answers), &mut person.random);
                person.replaced |= bad;
                report
            }
            Kind::Text(mechanism) => {
                let string = self.string(mechanism.max_bytes, person);
                mechanism.randomize(string, &mut person.random)
            }
        }
    }

    fn answer<'a>(&self, answers: &'a Answers) -> Option<&'a Answer> {
        answers.get(&self.name).filter(|_| !self.missing)
    }

    fn group(&self, person: &mut Respondent<impl Randomness>) -> u64 {
        self.by.iter().fold(0, |group, (name, values)| {
            let position = match (values.find(person.answers.get(name)), values.other) {
                (Found::At(position), _) | (_, Some(position)) => position,
                _ => person.replace(values.size),
            };
            group * values.size + position
        })
    }

    /// The answer's position among the values, if it has a place. "No answer" comes after them.
    fn position(&self, values: &Vocabulary, answers: &Answers) -> Option<u64> {
        match (values.find(self.answer(answers)), values.other) {
            (Found::At(position), _) => Some(position),
            (Found::Blank, _) | (Found::Unlisted, None) if self.optional => Some(values.size),
            (_, other) => other,
        }
    }

    fn number(&self, min: f64, max: f64, person: &mut Respondent<impl Randomness>) -> Option<f64> {
        let number = match self.answer(person.answers).and_then(Answer::number) {
            Some(number) => number,
            None if self.optional => return None,
            None => min + person.replace(CERTAIN) as f64 / CERTAIN as f64 * (max - min),
        };
        Some(number.clamp(min, max))
    }

    /// The whole characters that fit. "No answer" is empty.
    fn string(&self, max_bytes: usize, person: &mut Respondent<impl Randomness>) -> Vec<u8> {
        let text = match self.answer(person.answers) {
            Some(Answer::Text(text)) => &text[..text.floor_char_boundary(max_bytes)],
            _ => "",
        };
        if !is_blank(text) {
            text.into()
        } else if self.optional {
            Vec::new()
        } else {
            (0..max_bytes).map(|_| b'!' + person.replace(94) as u8).collect()
        }
    }
}

impl Kind {
    fn new(wire: &v1::Question, groups: u64) -> Result<Self> {
        let mechanism =
            wire.mechanism.as_ref().ok_or_else(|| untrusted("a question has no mechanism"))?;
        let frequency =
            |cells| Frequency::new(mechanism, groups * (cells + u64::from(wire.optional)));
        match &wire.r#type {
            Some(Type::Boolean(_)) => Ok(Self::Listed(Vocabulary::boolean(), frequency(2)?)),
            Some(Type::Category(v1::Category { values, other })) => {
                // The mechanism first, since it bounds the number of values.
                let mechanism = frequency(values.len() as u64)?;
                Ok(Self::Listed(Vocabulary::new(values, other)?, mechanism))
            }
            Some(Type::Number(v1::Number { min, max, edges })) => {
                let (min, max) = (*min, *max);
                require(
                    -MAX_MAGNITUDE <= min && min < max && max <= MAX_MAGNITUDE,
                    "a number's range is unusable",
                )?;
                let Some(last) = edges.last() else {
                    let mechanism = Window::new(mechanism, groups, wire.optional)?;
                    return Ok(Self::Mean { min, max, mechanism });
                };
                require(
                    (edges[0], *last) == (min, max) && edges.is_sorted_by(|low, high| low < high),
                    "a number's edges do not rise from its min to its max",
                )?;
                require(mechanism.name != "matrix", "a number cannot have a matrix")?;
                let mechanism = frequency(2 * (edges.len() as u64 - 1))?;
                Ok(Self::Histogram { edges: edges.clone(), mechanism })
            }
            Some(Type::Text(text)) => {
                require(wire.by.is_empty(), "a text question cannot have breakdowns")?;
                Ok(Self::Text(Prefix::new(mechanism, text.max_bytes)?))
            }
            Some(Type::Vector(_)) => Err(untrusted(
                "this library does not answer vector questions; the Python client does",
            )),
            Some(Type::Set(set)) => Set::new(set, mechanism, groups, wire.optional).map(Self::Set),
            None => Err(untrusted("a question's type is unknown; upgrade the library")),
        }
    }
}

fn check_names(wire: &v1::Question) -> Result<()> {
    require(wire.by.len() <= 8, "a question has more than 8 breakdowns")?;
    let names: BTreeSet<_> = wire.by.iter().map(|by| &by.name).chain([&wire.name]).collect();
    require(
        names.len() == wire.by.len() + 1
            && names.iter().all(|name| !is_blank(name) && name.chars().count() <= 64),
        "a question and its breakdowns need different names of 1 to 64 characters",
    )
}

fn aggregate(wire: &v1::Question) -> Result<Aggregate> {
    use Aggregate::*;
    match (Aggregate::try_from(wire.aggregate), &wire.r#type) {
        (Ok(fitting @ (Unspecified | Last)), _)
        | (Ok(fitting @ Any), Some(Type::Boolean(_)))
        | (Ok(fitting @ (Count | Sum | Max)), Some(Type::Number(_)))
        | (Ok(fitting @ Union), Some(Type::Set(_))) => Ok(fitting),
        _ => Err(untrusted("an aggregate is unknown, or does not fit its question")),
    }
}
