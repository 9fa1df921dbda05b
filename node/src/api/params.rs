//! What a request says in its URL and headers. A parameter that nothing reads is refused, since it is likely a typo.
//!
//! The routes that took no parameters in an earlier release go on ignoring those that they do not know.

use std::fmt::Display;
use std::str::FromStr;

use axum::extract::{FromRequestParts, Path};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;

use super::problem::Problem;
use crate::format::quote;

#[derive(Default)]
pub(super) struct Params {
    given: Vec<(String, String)>,
    known: Vec<&'static str>,
}

impl<S: Sync> FromRequestParts<S> for Params {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let given = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        Ok(Self { given: given.into_owned().collect(), known: Vec::new() })
    }
}

impl Params {
    /// An empty value counts as none.
    pub fn take_all<T: FromStr<Err: Display>>(&mut self, name: &'static str) -> Result<Vec<T>, Problem> {
        self.known.push(name);
        let values = self.given.extract_if(.., |(given, _)| given == name).map(|(_, text)| text);
        values.filter(|text| !text.is_empty()).map(|text| parse(name, &text)).collect()
    }

    pub fn take<T: FromStr<Err: Display>>(&mut self, name: &'static str) -> Result<Option<T>, Problem> {
        match self.take_all(name)? {
            values if values.len() > 1 => {
                Err(Problem::invalid(format!("{name} is given twice"), "give it once"))
            }
            mut values => Ok(values.pop()),
        }
    }

    /// Takes a parameter only if it has this value, and tells whether it had.
    pub fn take_if(&mut self, name: &str, value: &str) -> bool {
        self.given.extract_if(.., |given| given.0 == name && given.1 == value).count() > 0
    }

    pub fn flag(&mut self, name: &'static str) -> Result<Option<bool>, Problem> {
        let read = |text: String| match &*text.to_lowercase() {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => Err(Problem::invalid(format!("{name} cannot be {}", quote(&text)), "write true or false")),
        };
        self.take(name)?.map(read).transpose()
    }

    pub fn finish(self) -> Result<(), Problem> {
        self.given.first().map_or(Ok(()), |(name, _)| {
            let known = if self.known.is_empty() { "none".into() } else { self.known.join(", ") };
            let remedy = format!("this route takes {known}");
            Err(Problem::invalid(format!("there is no parameter {}", quote(name)), remedy))
        })
    }
}

pub(super) fn header<T: FromStr<Err: Display>>(
    headers: &HeaderMap,
    name: &str,
) -> Result<Option<T>, Problem> {
    headers.get(name).map(|value| parse(name, String::from_utf8_lossy(value.as_bytes()).trim())).transpose()
}

/// Whether a header such as `Accept` or `Content-Type` names the media type.
pub(super) fn names_type(headers: &HeaderMap, name: &str, media_type: &str) -> bool {
    headers.get(name).and_then(|value| value.to_str().ok()).is_some_and(|value| value.contains(media_type))
}

/// A client that accepts both gets JSON.
pub(super) fn wants_plain_text(headers: &HeaderMap) -> bool {
    names_type(headers, "accept", "text/plain") && !names_type(headers, "accept", "application/json")
}

fn parse<T: FromStr<Err: Display>>(name: &str, text: &str) -> Result<T, Problem> {
    text.parse()
        .map_err(|why: T::Err| Problem::invalid(format!("{name} cannot be {}", quote(text)), why.to_string()))
}

/// The names in a route's path.
pub(super) struct Named<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Named<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        match Path::from_request_parts(parts, state).await {
            Ok(Path(names)) => Ok(Self(names)),
            Err(_) => Err(Problem::invalid("a name in the path is not UTF-8", "percent-encode it as UTF-8")),
        }
    }
}
