// Single-shot HPKE (RFC 9180) in base mode: DHKEM(X25519, HKDF-SHA256), HKDF-SHA256, AES-128-GCM.
// Composed from primitives only so that this example needs no package. An app should use a library.

import crypto from "node:crypto";

const EMPTY = Buffer.alloc(0);
const KEM = join("KEM", [0x00, 0x20]);
const SUITE = join("HPKE", [0x00, 0x20, 0x00, 0x01, 0x00, 0x01]);

export function join(...parts) {
  return Buffer.concat(parts.map((part) => Buffer.from(part)));
}

export function publicKey(curve, raw) {
  const key = { kty: "OKP", crv: curve, x: raw.toString("base64url") };
  return crypto.createPublicKey({ key, format: "jwk" });
}

const hmac = (key, data) => crypto.createHmac("sha256", key).update(data).digest();

// Section 4. No output here is longer than one block of HKDF-Expand.
const extract = (suite, salt, label, input) => hmac(salt, join("HPKE-v1", suite, label, input));
const expand = (suite, secret, label, info, length) =>
  hmac(secret, join([0, length], "HPKE-v1", suite, label, info, [1])).subarray(0, length);

/** Return enc ‖ ciphertext. Node throws for a key of small order. */
export function seal(recipient, info, plaintext) {
  // Section 4.1. The raw key is the last 32 bytes of its DER form.
  const ephemeral = crypto.generateKeyPairSync("x25519");
  const enc = ephemeral.publicKey.export({ type: "spki", format: "der" }).subarray(-32);
  const agreed = crypto.diffieHellman({
    privateKey: ephemeral.privateKey,
    publicKey: publicKey("X25519", recipient),
  });
  const extracted = extract(KEM, EMPTY, "eae_prk", agreed);
  const shared = expand(KEM, extracted, "shared_secret", join(enc, recipient), 32);

  // Section 5.1.
  const context = join(
    [0],
    extract(SUITE, EMPTY, "psk_id_hash", EMPTY),
    extract(SUITE, EMPTY, "info_hash", info),
  );
  const secret = extract(SUITE, shared, "secret", EMPTY);
  const cipher = crypto.createCipheriv(
    "aes-128-gcm",
    expand(SUITE, secret, "key", context, 16),
    expand(SUITE, secret, "base_nonce", context, 12),
  );
  return join(enc, cipher.update(plaintext), cipher.final(), cipher.getAuthTag());
}
