//! What a syslog source says.

use std::net::SocketAddr;

#[derive(Clone, Debug)]
pub struct Syslog {
    /// Where it listens.
    pub address: SocketAddr,
    pub is_tcp: bool,
}
