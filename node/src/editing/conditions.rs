//! What `If-Match` and `If-None-Match` ask of an app. Its entity tag is the number of its version, in quotes.

use std::str::FromStr;

use crate::peer::request::{Refusal, RefusalKind};
use crate::peer::source::{AppSource, Basis};

#[derive(Clone, Debug, PartialEq)]
pub enum Tags {
    Any,
    /// Without those that no version can have.
    Versions(Vec<u64>),
}

impl FromStr for Tags {
    type Err = &'static str;

    /// Proxies that compress make a tag weak, and shells lose its quotes. It names the same version all the same.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = |tag: &str| tag.trim().trim_start_matches("W/").trim_matches('"').parse().ok();
        match text.trim() {
            "" => Err("give the app's ETag, or *"),
            "*" => Ok(Self::Any),
            list => Ok(Self::Versions(list.split(',').filter_map(number).collect())),
        }
    }
}

impl Tags {
    fn holds(&self, number: u64) -> bool {
        !matches!(self, Self::Versions(numbers) if !numbers.contains(&number))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Conditions {
    pub matches: Option<Tags>,
    pub matches_none: Option<Tags>,
    /// No query may be reset, which holds only of the version that the edit was compared with.
    pub keeps_state: bool,
}

impl Conditions {
    /// Whether only the writer of `main` can tell that they hold.
    pub fn needs_writer(&self) -> bool {
        self.matches.is_some() || self.matches_none.is_some() || self.keeps_state
    }

    /// Whether any other edit of the app could change the outcome.
    pub(super) fn names_versions(&self) -> bool {
        self.matches.iter().chain(&self.matches_none).any(|tags| *tags != Tags::Any)
    }

    /// `subject` is the app or the query. Tags are always the app's.
    pub(super) fn check(&self, subject: &str, exists: bool, basis: &Basis) -> Result<(), Refusal> {
        let AppSource { app, number, .. } = &basis.source;
        let (cause, remedy) = match (&self.matches, &self.matches_none) {
            (Some(Tags::Any), _) if !exists => {
                (format!("there is no {subject}"), "leave out If-Match to create it")
            }
            (Some(_), _) if !basis.exists => {
                (format!("there is no app '{app}'"), "leave out If-Match to create it")
            }
            (Some(tags), _) if !tags.holds(*number) => (
                format!("app '{app}' has changed, and is at version {number}"),
                "read it again, and make the edit on that",
            ),
            (_, Some(tags)) if exists && tags.holds(*number) => (
                format!("{subject} exists, at version {number}"),
                "choose another name, or leave out --if-new (If-None-Match)",
            ),
            _ => return Ok(()),
        };
        Err(RefusalKind::Precondition.because(cause, remedy))
    }
}
