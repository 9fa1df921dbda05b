//! The elements of an annotation, taken one by one. What is left over is an error.

use crate::connector::Address;
use crate::diagnostics::{Problem, Result};
use crate::syntax::ast::{Annotation, Element};

const SECRETS: [&str; 5] = ["password", "username", "token", "secret", "jaas"];
pub(super) const WHERE_SECRETS_GO: &str =
    "an app's text is open to all readers; the peer has `--credential`, and `--secret` for '${name}'";

pub(super) struct Elements<'a> {
    annotation: &'a Annotation<'a>,
    known: Vec<&'static str>,
    warnings: Vec<Problem>,
}

impl<'a> Elements<'a> {
    pub fn of(annotation: &'a Annotation<'a>) -> Self {
        Self { annotation, known: Vec::new(), warnings: Vec::new() }
    }

    pub fn take(&mut self, key: &'static str) -> Option<&'a Element<'a>> {
        self.take_any(&[key])
    }

    pub fn take_any(&mut self, keys: &[&'static str]) -> Option<&'a Element<'a>> {
        self.known.extend(keys);
        self.annotation.elements.iter().find(|element| keys.contains(&&*element.key))
    }

    pub fn require(&mut self, key: &'static str) -> Result<&'a Element<'a>> {
        self.require_any(&[key])
    }

    pub fn require_any(&mut self, keys: &[&'static str]) -> Result<&'a Element<'a>> {
        let name = self.annotation.name;
        let found = self.take_any(keys).filter(|element| !element.value.trim().is_empty());
        found.ok_or_else(|| Problem::at(name.span, format!("this `@{}` needs {}='…'", name.text, keys[0])))
    }

    pub fn ignore(&mut self, keys: &[&'static str], reason: &str) {
        for &key in keys {
            let warning =
                self.take(key).map(|it| *Problem::at(it.span, format!("`{key}` is ignored: {reason}")));
            self.warnings.extend(warning);
        }
    }

    /// For what Siddhi can do, and Dunlin cannot. An empty value asks for nothing.
    pub fn refuse(&mut self, keys: &[&'static str], help: &str) -> Result<()> {
        keys.iter().try_for_each(|&key| self.allow_only(key, &[""], help))
    }

    /// For an element that can be honoured only with one of these values, which change nothing.
    pub fn allow_only(&mut self, key: &'static str, values: &[&str], help: &str) -> Result<()> {
        match self
            .take(key)
            .filter(|it| !values.iter().any(|value| value.eq_ignore_ascii_case(it.value.trim())))
        {
            Some(odd) if values == [""] => {
                Err(Problem::unsupported(odd.span, format_args!("`{key}`")).help(help))
            }
            Some(odd) => {
                Err(Problem::unsupported(odd.span, format_args!("`{key}='{}'`", odd.value)).help(help))
            }
            None => Ok(()),
        }
    }

    /// Returns the warnings.
    pub fn finish(self) -> Result<Vec<Problem>> {
        let elements = &self.annotation.elements;
        for (at, element) in elements.iter().enumerate() {
            let key = &*element.key;
            if elements[..at].iter().any(|earlier| earlier.key == key) {
                return Err(Problem::at(element.span, format!("`{key}` is given twice")));
            } else if !self.known.contains(&key) && SECRETS.iter().any(|secret| key.contains(secret)) {
                return Err(
                    Problem::unsupported(element.span, format_args!("`{key}`")).help(WHERE_SECRETS_GO)
                );
            } else if !self.known.contains(&key) {
                let message = format!("this `@{}` has no element `{key}`", self.annotation.name.text);
                return Err(Problem::at(element.span, message).suggest(key, self.known));
            }
        }
        Ok(self.warnings)
    }
}

/// A URL's scheme with its usual port, and whether it means TLS.
pub(super) type Scheme = (&'static str, u16, bool);

impl Element<'_> {
    pub(super) fn list(&self) -> impl Iterator<Item = &str> {
        self.value.split(',').map(str::trim)
    }

    /// Takes `text`, a part of the value, apart: the server, whether it has TLS, and what follows the port.
    /// The first scheme may be left out.
    pub(super) fn url<'t>(&self, text: &'t str, schemes: &[Scheme]) -> Result<(Address, bool, &'t str)> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or((schemes[0].0, text.trim()));
        let Some(&(_, port, is_tls)) = schemes.iter().find(|(name, ..)| name.eq_ignore_ascii_case(scheme))
        else {
            let problem = Problem::unsupported(self.span, format_args!("`{scheme}://`"));
            return Err(problem.suggest(scheme, schemes.iter().map(|(name, ..)| *name)));
        };
        let (server, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        if server.contains('@') {
            return Err(Problem::at(self.span, "a URL may not hold credentials").help(WHERE_SECRETS_GO));
        }
        let address = Address::parse(server, Some(port));
        Ok((address.ok_or_else(|| Problem::at(self.span, "expected a server as HOST:PORT"))?, is_tls, path))
    }

    /// Also returns whether they have TLS.
    pub(super) fn servers(&self, schemes: &[Scheme]) -> Result<(Vec<Address>, bool)> {
        let (mut servers, mut all_tls) = (Vec::new(), None);
        for text in self.list() {
            let (server, is_tls, path) = self.url(text, schemes)?;
            if !matches!(path, "" | "/") || *all_tls.get_or_insert(is_tls) != is_tls {
                return Err(Problem::at(self.span, "expected servers with one scheme, and without a path"));
            }
            servers.push(server);
        }
        Ok((servers, all_tls == Some(true)))
    }

    pub(super) fn number<T: std::str::FromStr + PartialOrd + std::fmt::Display>(
        &self,
        text: &str,
        range: std::ops::RangeInclusive<T>,
    ) -> Result<T> {
        text.trim().parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
            Problem::at(self.span, format!("expected a number from {} to {}", range.start(), range.end()))
        })
    }

    pub(in crate::check) fn expect(&self, holds: bool, what: &str) -> Result<String> {
        if holds {
            Ok(self.value.to_owned())
        } else {
            Err(Problem::at(self.span, format!("expected {what}")))
        }
    }
}
