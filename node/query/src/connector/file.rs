//! What a file connector says.

use super::Template;

#[derive(Clone, Debug)]
pub struct File {
    /// A source's is fixed, and may have wildcards.
    pub path: Template,
    pub is_tailing: bool,
    /// Whether a source takes each file as one message.
    pub is_whole: bool,
    /// What the source says of a table's header, which counts unless its `@map` does.
    pub has_header: Option<bool>,
}

pub fn is_file_path(path: &str) -> bool {
    path.starts_with('/')
        && !path.ends_with('/')
        && !path.split('/').any(|step| step == ".." || step.len() > 255)
        && !path.contains(char::is_control)
}
