//! What is kept on disk, and how it is found again after a crash.
//!
//! Every file is a versioned header and then checksummed [blocks](block) of postcard. A struct that is
//! stored never changes without a new [`FORMAT_VERSION`] and a migration.

mod block;
mod journal;
mod log;
mod log_file;
mod recent;
#[cfg(test)]
mod tests;
pub mod value;

use std::io;

pub use block::FORMAT_VERSION;
pub use journal::Journal;
pub use log::Log;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Measures the value first, because a large buffer that grows touches twice the memory.
fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let buffer = postcard::experimental::serialized_size(value).map(Vec::with_capacity);
    buffer.and_then(|buffer| postcard::to_extend(value, buffer)).map_err(io::Error::other)
}

fn decode<T: DeserializeOwned>(file: &str, payload: &[u8]) -> io::Result<T> {
    postcard::from_bytes(payload)
        .map_err(|error| invalid(format!("file '{file}' holds what this release cannot read ({error})")))
}

fn invalid(cause: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}
