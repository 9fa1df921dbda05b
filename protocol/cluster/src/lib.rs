//! What Dunlin's peers store and send each other: records, messages, gossip, and the two replicated tables.
//!
//! This crate is for Dunlin's own crates, and any release may change its API. Its *bytes* are another matter:
//! `docs/upgrades.md` says how they may change.
#![doc(hidden)]

pub mod collections;
pub mod crdt;
pub mod gossip;
pub mod log;
pub mod pages;
pub mod release;
pub mod stored;
pub mod wire;
