//! The two seals of a contribution: one for the analyzer, and one around it for the shuffler.

use hpke::{Deserializable, OpModeS, Serializable};
use hpke::{aead::AesGcm128, kdf::HkdfSha256, kem::X25519HkdfSha256};
use prost::Message;

use crate::error::{Result, untrusted};
use crate::proto::v1;

/// Binds a seal or a signature to one round of one task.
pub fn label(round: &v1::Round) -> Vec<u8> {
    [&round.task_id[..], &round.number.to_be_bytes()].concat()
}

/// Returns a serialized RelayedContribution. The randomized values end here (rule 5).
pub fn contribution(
    plaintexts: Vec<Vec<u8>>,
    round: &v1::Round,
    round_key: &[u8],
    outer_key: &[u8],
) -> Result<Vec<u8>> {
    let label = label(round);
    let mut reports = Vec::new();
    for (plaintext, sub_batch) in plaintexts.iter().zip(0u32..) {
        let info = [&b"rrproto/v1/report"[..], &label, &sub_batch.to_be_bytes()].concat();
        reports.extend(seal(round_key, &info, plaintext)?);
    }
    let relayed = seal(outer_key, &[&b"rrproto/v1/outer"[..], &label].concat(), &reports)?;
    let (task_id, round) = (round.task_id.clone(), round.number);
    Ok(v1::RelayedContribution { task_id, round, relayed }.encode_to_vec())
}

/// Single-shot HPKE (RFC 9180) in base mode, with empty associated data.
pub fn seal(key: &[u8], info: &[u8], plaintext: &[u8]) -> Result<Vec<u8>> {
    let sealed = Deserializable::from_bytes(key).and_then(|key| {
        let seal = hpke::single_shot_seal::<AesGcm128, HkdfSha256, X25519HkdfSha256>;
        seal(&OpModeS::Base, &key, info, plaintext, &[])
    });
    // Such as a point of small order.
    let (encapsulated, ciphertext) = sealed.map_err(|_| untrusted("a round's key is unusable"))?;
    Ok([&encapsulated.to_bytes()[..], &ciphertext].concat())
}
