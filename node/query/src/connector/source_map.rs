//! What the `@map` of a source says: how messages become events.

use std::sync::Arc;

#[derive(Clone, Debug, Default)]
pub struct SourceMap {
    pub is_csv: bool,
    pub has_header: bool,
    pub time: Option<String>,
    pub time_format: Option<String>,
    pub encoding: Option<String>,
    pub delimiter: Option<String>,
    pub decimal_comma: bool,
    /// Attributes, and the keys, paths or columns that give them.
    pub attributes: Vec<(Arc<str>, String)>,
}
