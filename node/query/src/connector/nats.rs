//! What a NATS connector says.

use super::Address;

#[derive(Clone, Debug)]
pub struct Nats {
    pub servers: Vec<Address>,
    pub subject: String,
    pub from_start: bool,
    pub is_tls: bool,
}
