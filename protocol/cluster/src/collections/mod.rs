//! Containers for what every peer holds of every app and unit, where a million entries must stay cheap.

mod packed;
mod shared_map;
pub mod specs;

pub use packed::Packed;
pub use shared_map::SharedMap;
