//! What a NATS connector says.

use super::{Address, Template};

#[derive(Clone, Debug)]
pub struct Nats {
    pub servers: Vec<Address>,
    /// A source's is fixed.
    pub subject: Template,
    pub from_start: bool,
    pub is_tls: bool,
    /// Without it nothing is stored or confirmed, so a message goes at most once.
    pub uses_jetstream: bool,
}

/// Subjects that begin with `$` command the server, and would do so with the peer's credentials.
pub fn is_nats_subject(subject: &str, may_be_wild: bool) -> bool {
    let is_token = |token: &str| {
        !token.is_empty()
            && !token.contains(|c: char| c.is_whitespace() || c.is_control())
            && (!token.contains(['*', '>']) || may_be_wild && token.len() == 1)
    };
    subject.split('.').all(is_token) && !subject.starts_with('$') && subject.len() <= 2_048
}
