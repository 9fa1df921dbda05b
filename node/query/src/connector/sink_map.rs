//! What the `@map` of a sink says: how events become messages.

#[derive(Clone, Debug, Default)]
pub struct SinkMap {
    pub is_csv: bool,
    pub has_header: bool,
}
