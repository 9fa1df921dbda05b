//! The part of XPath that finds a value by names: `/a/b`, `//b`, `b[2]`, `b[@kind='x']`, `../@id`, `b/text()`.

#[derive(Clone, Debug, PartialEq)]
pub struct XPath {
    /// It starts with one `/`.
    pub is_absolute: bool,
    pub steps: Vec<XStep>,
    pub end: XEnd,
}

#[derive(Clone, Debug, PartialEq)]
pub enum XStep {
    Parent,
    Child {
        /// It follows `//`, and so may be at any depth.
        is_deep: bool,
        /// None for `*`.
        name: Option<XName>,
        predicate: Option<XPredicate>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum XPredicate {
    /// Counted from 1, among siblings.
    Position(usize),
    Attribute(XName, String),
}

/// What is taken of the element that the steps lead to.
#[derive(Clone, Debug, PartialEq)]
pub enum XEnd {
    Content,
    /// Its own text, without that of its children.
    Text,
    Attribute(XName),
}

#[derive(Clone, Debug, PartialEq)]
pub struct XName {
    /// A name without a prefix fits in any namespace.
    pub namespace: Option<String>,
    pub local: String,
}

const FORMS: &str =
    "a path has names, `*`, `.`, `..`, `//`, `[2]`, `[@a='v']`, and at its end `@a` or `text()`";

impl XPath {
    pub fn child(name: &str) -> Self {
        let name = Some(XName { namespace: None, local: name.into() });
        Self {
            is_absolute: false,
            steps: vec![XStep::Child { is_deep: false, name, predicate: None }],
            end: XEnd::Content,
        }
    }

    /// `namespaces` are prefixes with their URIs.
    pub fn parse(text: &str, namespaces: &[(&str, &str)]) -> Result<Self, String> {
        let name = |text: &str| {
            let (prefix, local) =
                text.split_once(':').map_or((None, text), |(prefix, local)| (Some(prefix), local));
            let is_name = local.starts_with(|c: char| c.is_alphabetic() || c == '_')
                && local.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
            let resolve = |prefix| match namespaces.iter().find(|(known, _)| *known == prefix) {
                Some((_, uri)) => Ok(uri.to_string()),
                None => Err(format!("the prefix `{prefix}` needs namespaces='{prefix}=URI'")),
            };
            is_name.then_some(()).ok_or(FORMS)?;
            Ok::<_, String>(XName { namespace: prefix.map(resolve).transpose()?, local: local.into() })
        };
        let predicate = |inside: &str| match inside.trim().strip_prefix('@').and_then(|it| it.split_once('='))
        {
            Some((attribute, quoted)) => {
                let inside = |quote| {
                    quoted.trim().strip_prefix(quote)?.strip_suffix(quote).filter(|it| !it.contains(quote))
                };
                let value = inside('\'').or_else(|| inside('"')).ok_or(FORMS)?;
                Ok::<_, String>(XPredicate::Attribute(name(attribute.trim())?, value.into()))
            }
            None => Ok(XPredicate::Position(inside.trim().parse().ok().filter(|&it| it > 0).ok_or(FORMS)?)),
        };

        let (text, mut is_in_brackets) = (text.trim(), false);
        let is_absolute = text.starts_with('/') && !text.starts_with("//");
        let (mut path, mut is_deep) = (Self { is_absolute, steps: Vec::new(), end: XEnd::Content }, false);
        let parts = text.strip_prefix('/').unwrap_or(text).split(|c| {
            is_in_brackets = c == '[' || is_in_brackets && c != ']';
            c == '/' && !is_in_brackets
        });
        for part in parts {
            let (named, bracket) =
                part.split_once('[').map_or((part, None), |(named, rest)| (named, Some(rest)));
            match part {
                _ if path.end != XEnd::Content => return Err(FORMS.into()),
                "" if !is_deep => {}
                "." if !is_deep => {}
                ".." if !is_deep => path.steps.push(XStep::Parent),
                "text()" if !is_deep => path.end = XEnd::Text,
                _ if part.starts_with('@') => {
                    path.steps.extend(is_deep.then_some(XStep::Child {
                        is_deep,
                        name: None,
                        predicate: None,
                    }));
                    path.end = XEnd::Attribute(name(&part[1..])?);
                }
                _ => path.steps.push(XStep::Child {
                    is_deep,
                    name: (named != "*").then(|| name(named)).transpose()?,
                    predicate: bracket
                        .map(|rest| predicate(rest.strip_suffix(']').ok_or(FORMS)?))
                        .transpose()?,
                }),
            }
            is_deep = part.is_empty();
        }
        if is_deep { Err(FORMS.into()) } else { Ok(path) }
    }
}
