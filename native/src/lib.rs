//! Seals, opens or hashes many messages in one call, without the interpreter's lock.

#[allow(unsafe_code)]
mod aws_lc;

#[pyo3::pymodule]
mod _rust {
    use blake2b_simd::many::{HashManyJob, hash_many};
    use pyo3::exceptions::PyValueError;
    use pyo3::prelude::*;
    use pyo3::pybacked::PyBackedBytes;

    use crate::aws_lc::{PrivateKey, seal};

    #[pymodule_init]
    fn init(_module: &Bound<'_, PyModule>) -> PyResult<()> {
        aws_lc_sys::init();
        Ok(())
    }

    #[pyfunction]
    fn encrypt(
        python: Python<'_>,
        messages: Vec<(PyBackedBytes, PyBackedBytes)>,
        public_key: &[u8],
    ) -> PyResult<Vec<Vec<u8>>> {
        let each = messages.iter().map(|(plaintext, info)| seal(plaintext, public_key, info));
        let sealed = python.detach(|| each.collect::<std::io::Result<Option<_>>>())?;
        sealed.ok_or_else(|| PyValueError::new_err("the public key is unusable"))
    }

    #[pyfunction]
    fn decrypt(
        python: Python<'_>,
        sealed: Vec<PyBackedBytes>,
        private_key: &[u8],
        info: &[u8],
    ) -> PyResult<Vec<Option<Vec<u8>>>> {
        let opened = python.detach(|| {
            let key = PrivateKey::new(private_key)?;
            Some(sealed.iter().map(|each| key.open(each, info)).collect())
        });
        opened.ok_or_else(|| PyValueError::new_err("the private key is unusable"))
    }

    /// Keyed BLAKE2b of 16 bytes, several at once where the processor can.
    #[pyfunction]
    fn keyed_hashes(
        python: Python<'_>,
        seed: [u8; 32],
        reports: Vec<PyBackedBytes>,
    ) -> Vec<[u8; 16]> {
        python.detach(|| {
            let mut params = blake2b_simd::Params::new();
            params.key(&seed).hash_length(16);
            let mut hashes = Vec::with_capacity(reports.len());
            // A job is large, and so few stay in the cache.
            for some in reports.chunks(64) {
                let mut jobs: Vec<_> =
                    some.iter().map(|each| HashManyJob::new(&params, each)).collect();
                hash_many(&mut jobs);
                hashes.extend(jobs.iter().map(|job| {
                    <[u8; 16]>::try_from(job.to_hash().as_bytes())
                        .expect("it has the length that was set")
                }));
            }
            hashes
        })
    }
}
