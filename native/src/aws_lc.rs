//! Safe calls into AWS-LC's HPKE (RFC 9180): single-shot, in base mode, with empty associated
//! data, and DHKEM(X25519, HKDF-SHA256), HKDF-SHA256 and AES-128-GCM. `openssl/hpke.h` is the
//! contract of each call.

use std::io;
use std::ptr::{NonNull, null};

use aws_lc_sys as sys;
use zeroize::Zeroizing;

const KEY_BYTES: usize = 32;
const AUTHENTICATOR_BYTES: usize = 16;

/// An object that AWS-LC allocated, and that it wipes when it frees it.
struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    fn new(allocated: *mut T, free: unsafe extern "C" fn(*mut T)) -> Self {
        Self(NonNull::new(allocated).expect("out of memory"), free)
    }

    fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: nothing else owns the object, and this is its own function for freeing.
        unsafe { (self.1)(self.get()) }
    }
}

fn new_context() -> Owned<sys::EVP_HPKE_CTX> {
    // SAFETY: it takes no argument.
    Owned::new(unsafe { sys::EVP_HPKE_CTX_new() }, sys::EVP_HPKE_CTX_free)
}

/// Returns the encapsulated key and then the ciphertext, or nothing if the key is unusable.
pub fn seal(plaintext: &[u8], public_key: &[u8], info: &[u8]) -> io::Result<Option<Vec<u8>>> {
    // Rule 2: the ephemeral key comes straight from the operating system. `EVP_HPKE_CTX_setup_sender`
    // is the call below after a draw from AWS-LC's own generator, whose state a snapshot would
    // copy, and whose locks a fork could leave held.
    let mut ephemeral_key = Zeroizing::new([0; KEY_BYTES]);
    getrandom::fill(&mut *ephemeral_key)?;

    let mut sealed = vec![0; KEY_BYTES + plaintext.len() + AUTHENTICATOR_BYTES];
    let (encapsulated, ciphertext) = sealed.split_at_mut(KEY_BYTES);
    let (context, mut key_written, mut written) = (new_context(), 0, 0);
    // SAFETY: the context is fresh, and each buffer is given with its own length.
    let done = unsafe {
        sys::EVP_HPKE_CTX_setup_sender_with_seed_for_testing(
            context.get(),
            encapsulated.as_mut_ptr(),
            &mut key_written,
            encapsulated.len(),
            sys::EVP_hpke_x25519_hkdf_sha256(),
            sys::EVP_hpke_hkdf_sha256(),
            sys::EVP_hpke_aes_128_gcm(),
            public_key.as_ptr(),
            public_key.len(),
            info.as_ptr(),
            info.len(),
            ephemeral_key.as_ptr(),
            ephemeral_key.len(),
        ) == 1
            && sys::EVP_HPKE_CTX_seal(
                context.get(),
                ciphertext.as_mut_ptr(),
                &mut written,
                ciphertext.len(),
                plaintext.as_ptr(),
                plaintext.len(),
                null(),
                0,
            ) == 1
    };
    Ok((done && key_written + written == sealed.len()).then_some(sealed))
}

/// It holds its public key too, which each opening needs and which is slow to derive.
pub struct PrivateKey(Owned<sys::EVP_HPKE_KEY>);

impl PrivateKey {
    /// Returns nothing for bytes of the wrong length.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        // SAFETY: it takes no argument.
        let key = Owned::new(unsafe { sys::EVP_HPKE_KEY_new() }, sys::EVP_HPKE_KEY_free);
        // SAFETY: the key is fresh, and the bytes are given with their own length.
        let done = unsafe {
            let kem = sys::EVP_hpke_x25519_hkdf_sha256();
            sys::EVP_HPKE_KEY_init(key.get(), kem, bytes.as_ptr(), bytes.len()) == 1
        };
        done.then_some(Self(key))
    }

    /// Returns nothing for what was not sealed for this key and `info`, whatever its flaw.
    pub fn open(&self, sealed: &[u8], info: &[u8]) -> Option<Vec<u8>> {
        let (encapsulated, ciphertext) = sealed.split_at_checked(KEY_BYTES)?;
        let mut plaintext = vec![0; ciphertext.len().checked_sub(AUTHENTICATOR_BYTES)?];
        let (context, mut written) = (new_context(), 0);
        // SAFETY: the context is fresh, the key is set, and each buffer has its own length.
        let done = unsafe {
            sys::EVP_HPKE_CTX_setup_recipient(
                context.get(),
                self.0.get(),
                sys::EVP_hpke_hkdf_sha256(),
                sys::EVP_hpke_aes_128_gcm(),
                encapsulated.as_ptr(),
                encapsulated.len(),
                info.as_ptr(),
                info.len(),
            ) == 1
                && sys::EVP_HPKE_CTX_open(
                    context.get(),
                    plaintext.as_mut_ptr(),
                    &mut written,
                    plaintext.len(),
                    ciphertext.as_ptr(),
                    ciphertext.len(),
                    null(),
                    0,
                ) == 1
        };
        (done && written == plaintext.len()).then_some(plaintext)
    }
}
