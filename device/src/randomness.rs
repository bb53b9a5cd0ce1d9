//! Exact draws from the operating system's generator.

/// A weight w stands for the probability w / CERTAIN.
pub const CERTAIN: u64 = 1 << 32;

/// Integer sampling without floating point or modulo bias (rule 3).
///
/// `System` is the only one outside the tests, which follow every sequence of draws.
pub trait Randomness {
    /// 64 uniform bits.
    fn bits(&mut self) -> u64;

    /// A uniform integer below `bound`, which is above 0.
    fn below(&mut self, bound: u64) -> u64 {
        // The last run of `bound` values may be incomplete, and would favour small results.
        let limit = u64::MAX - u64::MAX % bound;
        loop {
            let bits = self.bits();
            if bits < limit {
                return bits % bound;
            }
        }
    }

    /// The same for a bound that may outgrow 64 bits.
    fn below_wide(&mut self, bound: u128) -> u128 {
        if let Ok(bound) = bound.try_into() {
            return self.below(bound).into();
        }
        let limit = u128::MAX - u128::MAX % bound;
        loop {
            let bits = u128::from(self.bits()) << 64 | u128::from(self.bits());
            if bits < limit {
                return bits % bound;
            }
        }
    }

    /// A position in `weights`, with a probability in proportion to its entry.
    fn weighted(&mut self, weights: &[u64]) -> usize {
        let mut draw = self.below(weights.iter().sum());
        let mut position = 0;
        while draw >= weights[position] {
            draw -= weights[position];
            position += 1;
        }
        position
    }

    /// True with probability exactly `weight` / 2^32.
    fn chance(&mut self, weight: u64) -> bool {
        self.weighted(&[weight, CERTAIN - weight]) == 0
    }

    /// `count` different entries of `among`, as the start of a Fisher-Yates shuffle.
    fn choose(&mut self, mut among: Vec<u64>, count: u64) -> Vec<u64> {
        (0..count).map(|_| among.swap_remove(self.below(among.len() as u64) as usize)).collect()
    }

    /// Rounds a number from 0 up or down, keeping its mean to within 2^-32.
    fn round_randomly(&mut self, number: f64) -> u64 {
        let fixed = (number * CERTAIN as f64) as u64;
        fixed / CERTAIN + u64::from(self.chance(fixed % CERTAIN))
    }
}

/// Rule 2: the operating system's generator. Each report has its own, so a fork repeats nothing.
#[derive(Default)]
pub struct System {
    unused: Vec<u64>,
}

impl Randomness for System {
    fn bits(&mut self) -> u64 {
        loop {
            if let Some(bits) = self.unused.pop() {
                return bits;
            }
            let bytes: [u8; 128] = random_bytes();
            let words = bytes.as_chunks().0.iter();
            self.unused.extend(words.map(|word| u64::from_le_bytes(*word)));
        }
    }
}

pub fn random_bytes<const COUNT: usize>() -> [u8; COUNT] {
    let mut bytes = [0; COUNT];
    // Nothing could take its place, and the HPKE library panics too.
    getrandom::fill(&mut bytes).expect("the system has no secure random generator");
    bytes
}
