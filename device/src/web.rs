//! The core for browsers. web/index.js gives it the clock and the state, and stores the new state
//! before the app sees any result.

use prost::Message;
use wasm_bindgen::prelude::*;

use crate::answer::{Answer, Answers};
use crate::period::MAX_TIME_MS;
use crate::policy::Policy;
use crate::proto::device::State;
use crate::reporter::{Outcome, Reporter, draft};

#[wasm_bindgen]
#[derive(Default)]
pub struct Row(Answers);

#[wasm_bindgen]
impl Row {
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    pub fn flag(&mut self, name: String, value: bool) {
        self.0.insert(name, Answer::Flag(value));
    }

    pub fn number(&mut self, name: String, value: f64) {
        self.0.insert(name, Answer::Number(value));
    }

    pub fn text(&mut self, name: String, value: String) {
        self.0.insert(name, Answer::Text(value));
    }

    pub fn items(&mut self, name: String, values: Vec<String>) {
        self.0.insert(name, Answer::Items(values));
    }

    pub fn other(&mut self, name: String) {
        self.0.insert(name, Answer::Other);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[wasm_bindgen]
pub struct Draft(draft::Draft);

#[wasm_bindgen]
impl Draft {
    pub fn report(&self) -> Vec<u8> {
        self.0.report.clone()
    }
}

#[wasm_bindgen]
pub struct Core {
    reporter: Reporter,
    state: State,
    now_ms: i64,
}

#[wasm_bindgen]
impl Core {
    #[wasm_bindgen(constructor)]
    pub fn new(
        analyzer_identities: Vec<String>,
        shuffler_identities: Vec<String>,
        pins: Vec<String>,
        max_total_epsilon: f64,
        per_days: Option<u32>,
        max_local_epsilon: Option<f64>,
    ) -> Result<Self, JsError> {
        let reporter = Reporter::new(Policy {
            analyzer_identities,
            shuffler_identities,
            pins,
            max_total_epsilon,
            per_days,
            max_local_epsilon,
        })?;
        Ok(Self { reporter, state: State::fresh(), now_ms: 0 })
    }

    pub fn load(&mut self, stored: &[u8], now_ms: f64) -> Result<(), JsError> {
        self.state = State::load(stored)?;
        self.now_ms = (now_ms as i64).clamp(0, MAX_TIME_MS);
        Ok(())
    }

    pub fn state(&self) -> Vec<u8> {
        self.state.encode_to_vec()
    }

    pub fn seal(&mut self, name: &str, invitation: &[u8], row: Row) -> Result<Vec<u32>, JsError> {
        Ok(counts(self.reporter.seal(&mut self.state, self.now_ms, name, invitation, &row.0)?))
    }

    pub fn open(&mut self) {
        self.reporter.open(&mut self.state, self.now_ms);
    }

    pub fn check_pinned(&self, name: &str) -> Result<(), JsError> {
        Ok(self.reporter.pin(name).map(|_| ())?)
    }

    pub fn record(
        &mut self,
        name: &str,
        event: Row,
        context: Row,
        at_ms: Option<f64>,
    ) -> Result<(), JsError> {
        let at_ms = at_ms.map(|at_ms| at_ms as i64); // NaN becomes 0, which is a bad time
        Ok(self.reporter.record(
            &mut self.state,
            self.now_ms,
            name,
            (&event.0, &context.0),
            at_ms,
        )?)
    }

    /// If it fails, there are none and nothing has changed.
    pub fn draft(&mut self, name: &str, invitation: &[u8]) -> Vec<Draft> {
        let mut state = self.state.clone();
        let drafts = self.reporter.draft(&mut state, self.now_ms, name, invitation);
        let drafts = drafts.unwrap_or_default();
        if !drafts.is_empty() {
            self.state = state;
        }
        drafts.into_iter().map(Draft).collect()
    }

    pub fn redraw(&mut self, draft: &Draft) -> Result<Draft, JsError> {
        Ok(Draft(draft.0.redrawn(&mut self.state)?))
    }

    pub fn is_over(&self, draft: &Draft) -> bool {
        draft.0.is_over(self.now_ms)
    }

    pub fn add_pending(&mut self, name: &str, payload: Vec<u8>) {
        self.state.add_pending(name, payload);
    }

    pub fn is_disabled(&self) -> bool {
        self.state.disabled
    }

    pub fn seal_summaries(&mut self, name: &str, invitation: &[u8]) -> Result<Vec<u32>, JsError> {
        Ok(counts(self.reporter.seal_summaries(&mut self.state, self.now_ms, name, invitation)?))
    }

    pub fn pending(&self, name: &str) -> Vec<JsValue> {
        self.state.pending(name).into_iter().map(JsValue::from).collect()
    }

    pub fn forget(&mut self, payload: &[u8]) {
        self.state.forget(payload);
    }

    pub fn known_tasks(&mut self, name: &str) -> Vec<String> {
        self.reporter.mark_for_app(&mut self.state, self.now_ms, name);
        self.reporter.known_tasks(&self.state, name)
    }

    pub fn set_enabled(&mut self, enabled: bool) {
        self.state.set_enabled(enabled);
    }

    pub fn spent_epsilon(&self) -> f64 {
        self.state.spent(&self.reporter.policy, self.now_ms)
    }
}

fn counts(outcome: Outcome) -> Vec<u32> {
    let Outcome { sealed, bad_answers, over_cap, dropped, untimely, merged } = outcome;
    vec![sealed, bad_answers, over_cap, dropped, untimely, merged]
}
