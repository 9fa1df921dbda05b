//! Maps as XML, and back. Each key is an element, and a list is an element that is repeated.

use dunlin_protocol::collection::MAX_DEPTH;
use hashbrown::HashMap;
use roxmltree::{Document, Node};

use super::{Datum, MAX_TEXT_BYTES};

/// The text as it may stand between tags, or in an attribute's quotes.
pub fn in_xml(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '&' => out.push_str("&amp;"),
            '<' => out.push_str("&lt;"),
            '>' => out.push_str("&gt;"),
            '"' => out.push_str("&quot;"),
            '\'' | '\t' | '\n' | '\r' => out.push_str(&format!("&#{};", u32::from(character))),
            // XML has no way to write these.
            '\0'..='\x1f' | '\u{fffe}' | '\u{ffff}' => out.extend(character.escape_unicode()),
            plain => out.push(plain),
        }
    }
    out
}

/// Without a `root` the map's elements stand side by side. None if a key is no name in XML.
pub(super) fn write(map: &Datum, root: Option<&str>) -> Option<String> {
    let mut out = String::new();
    map.as_map()?;
    match root {
        Some(root) => write_element(&mut out, root, map)?,
        None => write_content(&mut out, map)?,
    }
    Some(out)
}

fn write_element(out: &mut String, name: &str, value: &Datum) -> Option<()> {
    if let Some(items) = value.as_list() {
        return items.iter().try_for_each(|item| write_element(out, name, item));
    }
    let is_name =
        Document::parse(&format!("<{name}/>")).is_ok_and(|it| it.root_element().tag_name().name() == name);
    (is_name && out.len() <= MAX_TEXT_BYTES).then_some(())?;
    out.extend(["<", name, ">"]);
    write_content(out, value)?;
    out.extend(["</", name, ">"]);
    Some(())
}

fn write_content(out: &mut String, value: &Datum) -> Option<()> {
    match value.as_map() {
        Some(map) => map.entries().try_for_each(|(key, value)| write_element(out, &key.to_text(), value))?,
        None if value.is_null() => {}
        None => out.push_str(&in_xml(&value.to_text())),
    }
    Some(())
}

/// The elements within the root. A DTD is refused, so no entity can fetch or multiply anything.
pub(super) fn read(text: &str) -> Option<Datum> {
    read_children(Document::parse(text.trim_start()).ok()?.root_element(), MAX_DEPTH)
}

fn read_children(parent: Node<'_, '_>, depth_left: usize) -> Option<Datum> {
    let (mut entries, mut places) = (Vec::<(&str, Vec<Datum>)>::new(), HashMap::new());
    for child in parent.children().filter(Node::is_element) {
        let value = match child.first_element_child() {
            Some(_) => read_children(child, depth_left.checked_sub(1)?)?,
            None => {
                scalar(&child.children().filter(Node::is_text).filter_map(|it| it.text()).collect::<String>())
            }
        };
        let name = child.tag_name().name();
        let place = *places.entry(name).or_insert(entries.len());
        entries.resize_with(entries.len().max(place + 1), || (name, Vec::new()));
        entries[place].1.push(value);
    }
    let entry = |(name, mut values): (&str, Vec<Datum>)| {
        Some((name.into(), if values.len() == 1 { values.pop()? } else { Datum::list_of(values)? }))
    };
    Datum::map_of(entries.into_iter().map(entry).collect::<Option<Vec<_>>>()?)
}

/// Only what JSON would take for a number is one, so a code such as `007` keeps its digits.
fn scalar(text: &str) -> Datum {
    let is_whole = !text.contains(['.', 'e', 'E']);
    let number = Datum::from_json(text)
        .ok()
        .filter(|it| if is_whole { it.as_i64().is_some() } else { it.as_f64().is_some() });
    number.unwrap_or_else(|| text.into())
}
