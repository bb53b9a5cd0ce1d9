// From a boolean or category answer to a mechanism's input (docs/mechanisms.md).

import { below, demand, readMechanism } from "./mechanisms.mjs";

const BLANK = -1;
const UNLISTED = -2;
const BOOLEAN_SYNONYMS = Object.entries({ no: 0, n: 0, 0: 0, yes: 1, y: 1, 1: 1 });

const tidy = (text) => text.trim().replace(/\s+/g, " ").normalize("NFC");
const fold = (text) => text.normalize("NFD").toLowerCase();

/** Return a function that gives an answer's position among the values, BLANK or UNLISTED. */
function matcher(values, synonyms = []) {
  const exact = new Map(values.map((value, position) => [tidy(value), position]));
  demand(values.length > 1 && exact.size === values.length && !exact.has(""), "a bad list");
  for (const [synonym, position] of synonyms) exact.set(synonym, position);
  const folded = new Map();
  for (const [value, position] of exact) {
    folded.set(fold(value), folded.has(fold(value)) ? UNLISTED : position);
  }
  return (answer) => {
    if (answer === undefined || answer === null || Number.isNaN(answer)) return BLANK;
    if (!["string", "number", "boolean", "bigint"].includes(typeof answer)) return UNLISTED;
    const text = tidy(String(answer));
    return text === "" ? BLANK : (exact.get(text) ?? folded.get(fold(text)) ?? UNLISTED);
  };
}

/** Validate a Question message. Its `randomize` takes all the answers, by name. */
export function readQuestion(message) {
  const types = [6, 7, 8, 9, 10].filter((field) => message.has(field));
  demand(types.length === 1 && types[0] <= 7, "this device answers booleans and categories only");
  const isBoolean = message.has(6);
  const values = isBoolean ? ["false", "true"] : message.message(7).texts(1);
  const match = matcher(values, isBoolean ? BOOLEAN_SYNONYMS : []);
  const other = message.message(7).text(2);
  demand(other === "" || values.includes(other), "`other` is not a listed value");
  const optional = message.integer(3) !== 0;
  const cells = values.length + Number(optional);
  const breakdowns = message.messages(4).map((by) => ({
    name: by.text(1),
    size: by.list(2).length,
    match: matcher(by.texts(2)),
  }));
  demand(breakdowns.length <= 8, "too many breakdowns");

  function cellOf(answer) {
    const position = match(answer);
    if (position >= 0) return position;
    if (position === BLANK && optional) return values.length;
    if (other !== "") return values.indexOf(other);
    return optional ? values.length : below(values.length);
  }

  function inputOf(answers) {
    let group = 0;
    for (const { name, size, match } of breakdowns) {
      const position = match(answers?.[name]);
      group = group * size + (position >= 0 ? position : below(size));
    }
    return group * cells + cellOf(answers?.[message.text(1)]);
  }

  const domainSize = breakdowns.reduce((product, { size }) => product * size, cells);
  const { width, epsilon, randomize } = readMechanism(message.message(5), domainSize);
  return { width, epsilon, randomize: (answers) => randomize(inputOf(answers)) };
}
