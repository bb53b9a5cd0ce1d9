//! The device for Kotlin, Swift and Rust: the system's clock, and a directory for the state.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::UNIX_EPOCH;

use prost::Message;
use rustix::fs::{FlockOperation, flock};
use rustix::io::retry_on_intr;

use crate::answer::Answers;
use crate::error::{DeviceError, Result};
use crate::period::MAX_TIME_MS;
use crate::policy::Policy;
use crate::proto::device::State;
use crate::reporter::{Outcome, Reporter};

const STATE: &str = "state";

/// One person's device. Threads and processes may share its directory. Every call uses the disk.
#[cfg_attr(feature = "mobile", derive(uniffi::Object))]
pub struct Device {
    directory: PathBuf,
    reporter: Mutex<Reporter>,
}

#[cfg_attr(feature = "mobile", uniffi::export)]
impl Device {
    /// Keeps its state in `directory`, which must outlive the app's restarts and stay out of backups.
    #[cfg_attr(feature = "mobile", uniffi::constructor)]
    pub fn new(directory: String, policy: Policy) -> Result<Self, DeviceError> {
        let reporter = Mutex::new(Reporter::new(policy)?);
        let device = Self { directory: std::path::absolute(directory)?, reporter };
        DirBuilder::new().recursive(true).mode(0o700).create(&device.directory)?;
        // The directory's own name must survive a power cut too.
        File::open(device.directory.join(".."))?.sync_all()?;
        let lock = device.lock()?;
        if !device.directory.join(STATE).try_exists()? {
            device.replace_state(&State::fresh().encode_to_vec())?;
        }
        drop(lock);
        device.update(|reporter, state, now_ms| {
            reporter.open(state, now_ms);
            Ok(())
        })?;
        Ok(device)
    }

    /// Randomizes answers for the invitation's newest round, unless that round has had its report.
    pub fn seal(
        &self,
        name: &str,
        invitation: Vec<u8>,
        answers: Answers,
    ) -> Result<Outcome, DeviceError> {
        self.update(|reporter, state, now_ms| {
            reporter.seal(state, now_ms, name, &invitation, &answers)
        })
    }

    /// Randomizes the summaries of periods that are over. Call it at times that no event decides.
    pub fn seal_summaries(&self, name: &str, invitation: Vec<u8>) -> Result<Outcome, DeviceError> {
        self.update(|reporter, state, now_ms| {
            reporter.seal_summaries(state, now_ms, name, &invitation)
        })
    }

    /// The sealed reports to give the backend. Each stays the same until it is forgotten.
    pub fn pending(&self, name: &str) -> Result<Vec<Vec<u8>>, DeviceError> {
        self.update(|_, state, _| Ok(state.pending(name)))
    }

    /// Deletes a pending report, once the backend has answered "stored" or "closed".
    pub fn forget(&self, payload: Vec<u8>) -> Result<(), DeviceError> {
        self.update(|_, state, _| {
            state.forget(&payload);
            Ok(())
        })
    }

    /// The ids of the tasks that the next invitation can leave out, in hexadecimal.
    pub fn known_tasks(&self, name: &str) -> Result<Vec<String>, DeviceError> {
        self.update(|reporter, state, now_ms| {
            reporter.mark_for_app(state, now_ms, name); // the timer gets this far with no network
            Ok(reporter.known_tasks(state, name))
        })
    }

    /// Turning reporting off deletes all summaries and pending reports, and lasts across restarts.
    pub fn set_enabled(&self, enabled: bool) -> Result<(), DeviceError> {
        self.update(|_, state, _| {
            state.set_enabled(enabled);
            Ok(())
        })
    }

    /// The sum of the local epsilons that count towards the cap.
    pub fn spent_epsilon(&self) -> Result<f64, DeviceError> {
        self.update(|reporter, state, now_ms| Ok(state.spent(&reporter.policy, now_ms)))
    }
}

// UniFFI reads no defaults from a `cfg_attr`.
#[cfg(feature = "mobile")]
#[uniffi::export]
impl Device {
    /// Folds an event into its period's summary. An empty one marks the person as active.
    #[uniffi::method(name = "record", default(context = None, at_ms = None))]
    pub fn record_with_defaults(
        &self,
        name: &str,
        event: Answers,
        context: Option<Answers>,
        at_ms: Option<i64>,
    ) -> Result<(), DeviceError> {
        self.record(name, event, context, at_ms)
    }
}

impl Device {
    /// Folds an event into the summary of its period, which is the present one unless `at_ms` is
    /// given. An empty one marks the person as active, and may carry the values of breakdowns.
    pub fn record(
        &self,
        name: &str,
        event: Answers,
        context: Option<Answers>,
        at_ms: Option<i64>,
    ) -> Result<(), DeviceError> {
        let given = (&event, &context.unwrap_or_default());
        self.update(|reporter, state, now_ms| reporter.record(state, now_ms, name, given, at_ms))
    }

    /// Makes one change, alone among processes. It is wholly on disk, or not at all, on return.
    fn update<T>(
        &self,
        change: impl FnOnce(&mut Reporter, &mut State, i64) -> Result<T>,
    ) -> Result<T> {
        // A panic leaves nothing half changed, since the reporter only caches.
        let mut reporter = self.reporter.lock().unwrap_or_else(PoisonError::into_inner);
        let directory = self.lock()?;
        let stored = fs::read(self.directory.join(STATE))?;
        let mut state = State::load(&stored)?;
        let result = change(&mut reporter, &mut state, now_ms())?;
        let changed = state.encode_to_vec();
        if changed != stored {
            self.replace_state(&changed)?;
        }
        // Rule 25: nobody sees a report before its draw is on disk. This is needed even with no
        // change, since the process that last renamed may have died before this step.
        directory.sync_all()?;
        Ok(result)
    }

    /// Returns the directory, which stays locked while it is open.
    fn lock(&self) -> io::Result<File> {
        let directory = File::open(&self.directory)?;
        // The standard library's own lock is not supported on Android.
        retry_on_intr(|| flock(&directory, FlockOperation::LockExclusive))?;
        Ok(directory)
    }

    fn replace_state(&self, bytes: &[u8]) -> io::Result<()> {
        let draft = self.directory.join("state.new");
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(draft, self.directory.join(STATE))
    }
}

fn now_ms() -> i64 {
    let elapsed = UNIX_EPOCH.elapsed().unwrap_or_default();
    elapsed.as_millis().min(MAX_TIME_MS as u128) as i64
}

impl From<io::Error> for DeviceError {
    fn from(error: io::Error) -> Self {
        Self::Storage(error.to_string())
    }
}
