//! Zeek's logs: tables without quotes, whose header and settings stand in lines that begin with `#`.

/// What the lines above the rows say.
#[derive(Clone)]
pub(super) struct Zeek {
    pub unset: String,
    pub empty: String,
    /// The header. It is empty until its line has come.
    pub fields: Vec<String>,
}

impl Zeek {
    /// None unless a Zeek log can begin with this line.
    pub fn opened_by(line: &[u8]) -> Option<Self> {
        (line.starts_with(b"#separator \\x09") || line.starts_with(b"#fields\t")).then(|| Self {
            unset: "-".into(),
            empty: "(empty)".into(),
            fields: Vec::new(),
        })
    }

    pub fn note(&mut self, line: &[u8]) {
        match String::from_utf8_lossy(line.trim_ascii_end()).split_once('\t') {
            Some(("#unset_field", text)) => self.unset = text.into(),
            Some(("#empty_field", text)) => self.empty = text.into(),
            Some(("#fields", names)) => self.fields = names.split('\t').map(String::from).collect(),
            _ => {}
        }
    }

    /// Whether it is one of the lines around the rows. A log that is several in one has them in between too.
    pub fn is_comment(line: &[u8]) -> bool {
        let words = [
            "separator ",
            "set_separator\t",
            "empty_field\t",
            "unset_field\t",
            "path\t",
            "open\t",
            "close\t",
            "fields\t",
            "types\t",
        ];
        line.strip_prefix(b"#").is_some_and(|rest| words.iter().any(|word| rest.starts_with(word.as_bytes())))
    }
}
