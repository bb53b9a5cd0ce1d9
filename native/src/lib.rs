//! Seals and opens many messages in one call, without the interpreter's lock.

#[allow(unsafe_code)]
mod aws_lc;

#[pyo3::pymodule]
mod _hpke {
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
        let sealed: Option<_> = python.detach(|| {
            messages.iter().map(|(plaintext, info)| seal(plaintext, public_key, info)).collect()
        });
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
}
