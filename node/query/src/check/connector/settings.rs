//! Puts the peer's settings into a connector's elements, and keeps secrets to the places that are made for them.

use super::elements::{Elements, WHERE_SECRETS_GO};
use crate::connector::{Login, Settings, is_setting_name, substitute};
use crate::diagnostics::{Problem, Result};
use crate::syntax::Span;
use crate::syntax::ast::{Annotation, Element};

const PASSWORDS: [&str; 2] = ["password", "basic.auth.password"];
/// What these hold goes to the connector's server and nowhere else.
const OF_A_WEBHOOK: [&str; 4] = ["publisher.url", "url", "headers", "signing.secret"];
/// They decide which units and streams an app has, which must not differ from peer to peer.
const FIXED: [&str; 3] = ["type", "name", "on.error"];

/// The values of all elements of an annotation, and of those within it, in the order of the text.
#[derive(Default)]
pub(super) struct Expansion {
    values: Vec<String>,
    pub has_names: bool,
    /// The names that are neither settings nor secrets, with their elements.
    pub unknown: Vec<(Span, String)>,
    /// A secret that stands where it may not.
    pub misplaced: Option<Box<Problem>>,
}

impl Expansion {
    pub fn of(annotation: &Annotation<'_>, settings: &Settings, is_webhook: bool) -> Result<Self> {
        if let Some(odd) =
            annotation.elements.iter().find(|it| FIXED.contains(&&*it.key) && has_names(it.value))
        {
            return Err(Problem::at(odd.span, format!("`{}` cannot come from a setting", odd.key)));
        }
        let mut expansion = Self::default();
        let takes_secrets = |key: &str| PASSWORDS.contains(&key) || is_webhook && OF_A_WEBHOOK.contains(&key);
        expansion.add(annotation, settings, &takes_secrets);
        Ok(expansion)
    }

    fn add(
        &mut self,
        annotation: &Annotation<'_>,
        settings: &Settings,
        takes_secrets: &dyn Fn(&str) -> bool,
    ) {
        for Element { key, value, span } in &annotation.elements {
            let value = substitute(value, |name| {
                self.has_names = true;
                if settings.secrets.contains(name) && !takes_secrets(key) {
                    let help =
                        "a secret can be a password, or stand in a webhook's path, headers or signing.secret";
                    self.misplaced = Some(Problem::at(*span, format!("`{name}` is a secret")).help(help));
                } else if !settings.secrets.contains(name) && !settings.values.contains_key(name) {
                    self.unknown.push((*span, name.to_owned()));
                }
                settings.values.get(name).map(String::as_str)
            });
            self.values.push(value);
        }
        annotation.nested.iter().for_each(|inner| self.add(inner, settings, &|_| false));
    }

    /// The annotation that it was made of, with the settings in place.
    pub fn applied_to<'a>(&'a self, annotation: &Annotation<'a>) -> Annotation<'a> {
        fn copy<'a>(of: &Annotation<'a>, values: &mut std::slice::Iter<'a, String>) -> Annotation<'a> {
            let elements = of.elements.iter().zip(&mut *values);
            Annotation {
                name: of.name,
                elements: elements
                    .map(|(it, value)| Element { key: it.key.clone(), value, span: it.span })
                    .collect(),
                nested: of.nested.iter().map(|inner| copy(inner, values)).collect(),
            }
        }
        copy(annotation, &mut self.values.iter())
    }
}

pub(super) fn has_names(text: &str) -> bool {
    substitute(text, |_| Some("")).len() < text.len()
}

impl Element<'_> {
    /// The name in a value that is just `${name}`.
    pub(super) fn secret(&self) -> Result<String> {
        let name = self.value.trim().strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
        name.filter(|name| is_setting_name(name)).map(String::from).ok_or_else(|| {
            Problem::at(self.span, format!("`{}` must name a secret of the peer", self.key))
                .help(WHERE_SECRETS_GO)
        })
    }
}

pub(super) fn login(elements: &mut Elements<'_>) -> Result<Option<Login>> {
    let mut given = |keys| elements.take_any(keys).filter(|it| !it.value.trim().is_empty());
    match (given(&["username", "basic.auth.username"]), given(&PASSWORDS).map(|it| (it, it.secret()))) {
        (_, Some((_, Err(problem)))) => Err(problem),
        (Some(user), Some((_, Ok(secret)))) => Ok(Some(Login { user: user.value.to_owned(), secret })),
        (Some(alone), None) | (None, Some((alone, _))) => {
            Err(Problem::at(alone.span, "a user's name and a password go together").help(WHERE_SECRETS_GO))
        }
        (None, None) => Ok(None),
    }
}
