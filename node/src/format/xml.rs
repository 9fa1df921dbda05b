//! Events in XML: as `<events><event><price>55.6</price></event></events>`, or wherever a mapping's paths lead.
//!
//! A document may have no DTD, so no entity can fetch or multiply anything.

use std::borrow::Cow;

use dunlin_query::connector::{Selector, SourceFormat, XEnd, XName, XPath, XPredicate, XStep};
use roxmltree::{Document, Node, ParsingOptions};

use super::rows::Rows;
use super::values::{Found, push_found};

const MAX_NODES: u32 = 1 << 20;
/// Paths such as `//a//b` or `../c`, taken from each of many events, could otherwise visit each node again and again.
const MAX_VISITS: usize = 64 << 20;
const NIL: (&str, &str) = ("http://www.w3.org/2001/XMLSchema-instance", "nil");

pub(super) fn read(message: &str, rows: &mut Rows) -> Result<(), String> {
    let map = rows.options.mapping.clone();
    let Some(SourceFormat::Xml { enclosing, is_default }) = map.as_ref().map(|map| &map.format) else {
        return Ok(());
    };
    let options = ParsingOptions { nodes_limit: MAX_NODES, ..ParsingOptions::default() };
    let document = Document::parse_with_options(message.trim_start(), options);
    let document = document.map_err(|error| format!("malformed XML: {error}"))?;
    let (root, mut search) = (document.root_element(), Search { visits: 0 });
    let parents = match enclosing {
        Some(path) => {
            // The root's name may be given or left out.
            let found = search.elements(document.root(), path)?;
            if found.is_empty() { search.elements(root, path)? } else { found }
        }
        None if *is_default && root.tag_name().name() == "events" => vec![root],
        None => return push_found(rows, |selector| search.value(root, selector)),
    };
    if parents.is_empty() {
        return Err("it has no enclosing.element".into());
    }
    let mut events = parents.iter().flat_map(Node::children).filter(Node::is_element);
    events.try_for_each(|event| push_found(rows, |selector| search.value(event, selector)))
}

struct Search {
    visits: usize,
}

impl Search {
    fn value<'a>(&mut self, event: Node<'a, '_>, selector: &Selector) -> Result<Option<Found<'a>>, String> {
        let Selector::XPath(path) = selector else { return Ok(None) };
        let mut elements = self.elements(event, path)?;
        if let XEnd::Attribute(name) = &path.end {
            elements.retain(|&element| attribute(element, name).is_some());
        }
        let element = match elements[..] {
            [] => return Ok(None),
            [only] => only,
            _ => return Err(format!("its path leads to {} values; choose one, as in a[1]", elements.len())),
        };
        self.visit(element.children().count())?;
        Ok(match &path.end {
            XEnd::Attribute(name) => attribute(element, name).map(Found::text),
            _ if matches!(element.attribute(NIL), Some("true" | "1")) => Some(Found::NULL),
            XEnd::Content if element.first_element_child().is_some() => {
                return Err(format!("<{}> holds elements, and not a value", element.tag_name().name()));
            }
            XEnd::Content | XEnd::Text => {
                let mut texts = element.children().filter(Node::is_text).filter_map(|node| node.text());
                let first = Cow::from(texts.next().unwrap_or_default());
                Some(Found::text(texts.fold(first, |all, text| all + text)))
            }
        })
    }

    /// A path that starts with `//` searches `start` itself, and what is inside it.
    fn elements<'a, 'i>(&mut self, start: Node<'a, 'i>, path: &XPath) -> Result<Vec<Node<'a, 'i>>, String> {
        let mut nodes = vec![if path.is_absolute { start.document().root() } else { start }];
        for (at, step) in path.steps.iter().enumerate() {
            let mut next = Vec::new();
            for node in nodes {
                let XStep::Child { is_deep, name, predicate } = step else {
                    next.extend(node.parent());
                    continue;
                };
                let mut pick = |siblings: &mut dyn Iterator<Item = Node<'a, 'i>>| {
                    let mut visits = 1;
                    let mut fitting = siblings.inspect(|_| visits += 1).filter(|it| {
                        let tag = it.tag_name();
                        it.is_element()
                            && name.as_ref().is_none_or(|name| fits(name, tag.namespace(), tag.name()))
                    });
                    match predicate {
                        None => next.extend(fitting),
                        Some(XPredicate::Position(position)) => next.extend(fitting.nth(position - 1)),
                        Some(XPredicate::Attribute(name, value)) => {
                            next.extend(fitting.filter(|&it| attribute(it, name) == Some(value)));
                        }
                    }
                    self.visit(visits)
                };
                if *is_deep && at == 0 && !path.is_absolute {
                    pick(&mut [node].into_iter())?;
                }
                let mut parents = node.descendants().take(if *is_deep { usize::MAX } else { 1 });
                parents.try_for_each(|parent| pick(&mut parent.children()))?;
                if next.len() > 2 * MAX_NODES as usize {
                    self.visit(MAX_VISITS)?;
                }
            }
            next.sort_by_key(|node| node.id().get());
            next.dedup();
            nodes = next;
        }
        Ok(nodes)
    }

    fn visit(&mut self, nodes: usize) -> Result<(), String> {
        self.visits += nodes;
        if self.visits > MAX_VISITS { Err("its paths take too long to follow".into()) } else { Ok(()) }
    }
}

fn fits(wanted: &XName, namespace: Option<&str>, local: &str) -> bool {
    wanted.local == local && wanted.namespace.as_deref().is_none_or(|wanted| Some(wanted) == namespace)
}

fn attribute<'a>(element: Node<'a, '_>, name: &XName) -> Option<&'a str> {
    element.attributes().find(|it| fits(name, it.namespace(), it.name())).map(|it| it.value())
}
