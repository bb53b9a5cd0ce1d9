//! Why a call did nothing.

use std::fmt;

/// No answer causes one, and none holds an answer (rules 4 and 12).
#[derive(Debug)]
#[cfg_attr(feature = "mobile", derive(uniffi::Error), uniffi(flat_error))]
pub enum DeviceError {
    /// The app gave a wrong policy, or made a call that does not suit the task.
    Usage(String),
    /// The invitation is malformed, is not signed by a pinned identity, or breaks a pin.
    Untrusted(String),
    /// The state cannot be read or written.
    Storage(String),
}

pub type Result<T, E = DeviceError> = std::result::Result<T, E>;

impl fmt::Display for DeviceError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Usage(reason) => write!(out, "{reason}"),
            Self::Untrusted(reason) => write!(out, "the invitation is refused: {reason}"),
            Self::Storage(reason) => write!(
                out,
                "cannot use the device's state: {reason}. Without it the device cannot tell what \
                 it has already revealed, so it reports nothing"
            ),
        }
    }
}

impl std::error::Error for DeviceError {}

pub fn untrusted(reason: impl Into<String>) -> DeviceError {
    DeviceError::Untrusted(reason.into())
}

/// Refuses the invitation unless the condition holds.
pub fn require(condition: bool, otherwise: &str) -> Result<()> {
    if condition { Ok(()) } else { Err(untrusted(otherwise)) }
}
