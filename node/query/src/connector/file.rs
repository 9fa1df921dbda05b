//! What a file connector says.

#[derive(Clone, Debug)]
pub struct File {
    pub path: String,
    pub is_tailing: bool,
}
