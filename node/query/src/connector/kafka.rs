//! What a Kafka connector says.

use super::{Address, Template};

#[derive(Clone, Debug)]
pub struct Kafka {
    pub servers: Vec<Address>,
    pub topics: Vec<String>,
    /// The partitions that a source reads. Empty means all.
    pub partitions: Vec<i32>,
    pub from_start: bool,
    pub key: Option<Template>,
    pub is_tls: bool,
    pub mechanism: Mechanism,
}

#[derive(Clone, Copy, Debug)]
pub enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
}
