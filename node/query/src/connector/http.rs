//! What an HTTP sink says.

use super::Address;

#[derive(Clone, Debug)]
pub struct Http {
    pub server: Address,
    /// Rebuilt from `server` and the path, so that the HTTP client cannot read another host into it than the one allowed.
    pub url: String,
    pub method: &'static str,
    pub batch_size: usize,
}
