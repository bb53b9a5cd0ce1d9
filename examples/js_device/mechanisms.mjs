// The four mechanisms that `auto` picks for boolean and category questions (docs/mechanisms.md).

import crypto from "node:crypto";

const CERTAIN = 2 ** 32;

export function demand(condition, reason) {
  if (!condition) throw new Error(`refused: ${reason}`);
}

// randomInt is uniform, with no modulo bias.
export const below = (bound) => crypto.randomInt(bound);
const chance = (weight) => below(CERTAIN) < weight;
const offset = (weight, near, size) => (chance(weight) ? below(near) : near + below(size - near));
const epsilon = (weight, near, size) =>
  Math.log((weight * (size - near)) / ((CERTAIN - weight) * near));
const bitsOf = (value) => value.toString(2).length;
const within = (value, least, most) => least <= value && value <= most;

function isPrime(number) {
  for (let divisor = 2; divisor * divisor <= number; divisor++) {
    if (number % divisor === 0) return false;
  }
  return true;
}

export function scatter(x, size) {
  const bits = bitsOf(size - 1);
  do {
    for (const constant of [0x9e3779b1, 0x85ebca6b, 0xc2b2ae35]) {
      x = (Math.imul(x, constant) + 1) & (2 ** bits - 1);
      x ^= x >> Math.ceil(bits / 2);
    }
  } while (x >= size);
  return x;
}

// Each takes k, W and its further parameters, and gives the report's bits, epsilon and sampler.
const MECHANISMS = {
  krr: {
    parameters: [],
    build: (k, W) => ({
      bits: bitsOf(k - 1),
      epsilon: epsilon(W, 1, k),
      sample: (x) => BigInt((x + offset(W, 1, k)) % k),
    }),
  },

  subset: {
    parameters: ["subset_size"],
    build(k, W, w) {
      demand(k <= 64 && within(w, 1, k - 1), "a subset is out of range");
      const sample = (x) => {
        const others = [...Array(k).keys()].filter((value) => value !== x);
        const taken = chance(W) ? [x] : [];
        while (taken.length < w) taken.push(...others.splice(below(others.length), 1));
        return taken.reduce((mask, value) => mask | (1n << BigInt(value)), 0n);
      };
      return { bits: k, epsilon: epsilon(W, w, k), sample };
    },
  },

  affine_subset: {
    parameters: ["prime", "subset_size"],
    build(k, W, P, w) {
      demand(within(P, k, 2 ** 21) && isPrime(P), "the modulus is not a fitting prime");
      demand(within(w, 1, Math.min(P - 1, 4096)), "a subset is out of range");
      const sample = (x) => {
        const a = 1 + below(P - 1);
        const b = (scatter(x, P) + (P - a) * offset(W, w, P)) % P; // below 2^43, so exact
        return BigInt(a * P + b);
      };
      return { bits: bitsOf(P * P - 1), epsilon: epsilon(W, w, P), sample };
    },
  },

  hashing: {
    parameters: ["input_bits", "hash_bits"],
    build(k, W, m, h) {
      demand(m <= 21 && k <= 2 ** m && within(h, 1, 12), "a hash is out of range");
      const sample = (x) => {
        const [seed, label] = [below(2 ** (m + h - 1)), scatter(x, 2 ** m)];
        let hash = 0;
        for (let i = 0; i < h; i++) {
          const ones = ((seed >>> i) & label).toString(2).replaceAll("0", "").length;
          hash |= ones % 2 << i;
        }
        return BigInt(seed * 2 ** h + (hash ^ offset(W, 1, 2 ** h)));
      };
      return { bits: m + 2 * h - 1, epsilon: epsilon(W, 1, 2 ** h), sample };
    },
  },
};

/** Validate a Mechanism message for k inputs, and return its width, epsilon and randomizer. */
export function readMechanism(message, k) {
  const name = message.text(1);
  demand(Object.hasOwn(MECHANISMS, name), "this device does not know the mechanism");
  const names = ["domain_size", "truth_weight", ...MECHANISMS[name].parameters];
  const given = message.messages(2);
  const values = names.map((each) => given.find((entry) => entry.text(1) === each)?.soleInteger(2));
  demand(given.length === names.length && !values.includes(undefined), "wrong parameters");
  demand(values[0] === k && within(k, 2, 2_000_000), "the domain does not fit the question");
  demand(within(values[1], 1, CERTAIN - 1), "truth_weight is out of range");
  const { bits, epsilon, sample } = MECHANISMS[name].build(...values);
  demand(epsilon > 0 && epsilon <= 20, "the local epsilon is out of range");
  const width = Math.ceil(bits / 8);
  const randomize = (x) => Buffer.from(sample(x).toString(16).padStart(2 * width, "0"), "hex");
  return { width, epsilon, randomize };
}
