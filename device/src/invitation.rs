//! Reading an invitation, which nobody has signed as a whole.

use prost::Message;

use crate::error::{Result, require, untrusted};
use crate::proto::v1;

// Rule 14: every size has a stated limit.
const MAX_BYTES: usize = 4 << 20;
const MAX_EARLIER_ROUNDS: usize = 100;

/// An invitation's lists, read without keeping their entries. Two bytes make an entry of a hundred.
#[derive(Message)]
struct Lengths {
    #[prost(message, repeated, tag = "3")]
    earlier: Vec<()>,
    #[prost(message, repeated, tag = "4")]
    earlier_tasks: Vec<()>,
}

pub fn parse(bytes: &[u8]) -> Result<v1::Invitation> {
    let malformed = || untrusted("it is not an Invitation message");
    require(bytes.len() <= MAX_BYTES, "it is larger than 4 MiB")?;
    let lengths = Lengths::decode(bytes).map_err(|_| malformed())?;
    require(
        lengths.earlier.len().max(lengths.earlier_tasks.len()) <= MAX_EARLIER_ROUNDS,
        "it lists more than 100 earlier rounds",
    )?;
    let invitation = v1::Invitation::decode(bytes).ok();
    invitation.filter(|invitation| invitation.round.is_some()).ok_or_else(malformed)
}
