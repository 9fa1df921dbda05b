//! `list:`. No function changes its argument. Numbers of different types are equal if their values are.

use std::collections::VecDeque;

use dunlin_protocol::Type;
use hashbrown::HashSet;

use super::Parameter::{Any, Flag, List, Map, Rest, Text, Whole};
use super::{Datum, Entry, MAX_TEXT_BYTES, entry, flag, index, is_set, string};

pub(super) const FUNCTIONS: &[Entry] = &[
    entry("list:create", &[Rest], Type::Object, |a| copy(a)).optional(1),
    entry("list:clear", &[List], Type::Object, |a| a[0].as_list().and(Datum::list_of([]))),
    entry("list:clone", &[List], Type::Object, |a| copy(a[0].as_list()?)),
    entry("list:isList", &[Any], Type::Bool, |a| flag(a[0].as_list().is_some())),
    entry("list:isEmpty", &[List], Type::Bool, |a| flag(a[0].as_list()?.is_empty())),
    entry("list:size", &[List], Type::Int, |a| Some(Datum::int(a[0].as_list()?.len() as i32))),
    entry("list:get", &[List, Whole], Type::Object, |a| {
        let list = a[0].as_list()?;
        Some(index(&a[1]).and_then(|place| list.get(place)).cloned().unwrap_or_default())
    }),
    entry("list:contains", &[List, Any], Type::Bool, |a| {
        flag(a[0].as_list()?.iter().any(|item| item.is_same(&a[1])))
    }),
    entry("list:containsAll", &[List, List], Type::Bool, |a| {
        let known = members(&a[0])?;
        flag(a[1].as_list()?.iter().all(|item| known.contains(&item.normal())))
    }),
    entry("list:indexOf", &[List, Any], Type::Int, |a| {
        place(a[0].as_list()?.iter().position(|item| item.is_same(&a[1])))
    }),
    entry("list:lastIndexOf", &[List, Any], Type::Int, |a| {
        place(a[0].as_list()?.iter().rposition(|item| item.is_same(&a[1])))
    }),
    entry("list:add", &[List, Any, Whole], Type::Object, |a| {
        let list = a[0].as_list()?;
        splice(list, a.get(2).map_or(Some(list.len()), index)?, 0, Some(&a[1]))
    })
    .optional(1),
    entry("list:addAll", &[List, List, Flag], Type::Object, |a| {
        let mut known = if is_set(a, 2) { Some(members(&a[0])?) } else { None };
        let is_new = |item: &&Datum| known.as_mut().is_none_or(|known| known.insert(item.normal()));
        copy(a[0].as_list()?.iter().chain(a[1].as_list()?.iter().filter(is_new)))
    })
    .optional(1),
    entry("list:setValue", &[List, Whole, Any], Type::Object, |a| {
        splice(a[0].as_list()?, index(&a[1])?, 1, Some(&a[2]))
    }),
    entry("list:remove", &[List, Any], Type::Object, |a| {
        let list = a[0].as_list()?;
        let found = list.iter().position(|item| item.is_same(&a[1]));
        splice(list, found.unwrap_or(0), found.is_some().into(), None)
    }),
    entry("list:removeByIndex", &[List, Whole], Type::Object, |a| {
        splice(a[0].as_list()?, index(&a[1])?, 1, None)
    }),
    entry("list:removeAll", &[List, List], Type::Object, |a| sift(a, false)),
    entry("list:retainAll", &[List, List], Type::Object, |a| sift(a, true)),
    entry("list:sort", &[List, Text], Type::Object, sort).optional(1),
    entry("#list:distinct", &[List], Type::Object, |a| {
        let mut known = HashSet::new();
        copy(a[0].as_list()?.iter().filter(|item| known.insert(item.normal())))
    }),
    entry("#list:flatten", &[List], Type::Object, |a| {
        copy(a[0].as_list()?.iter().filter_map(Datum::as_list).flatten())
    }),
    entry("#list:join", &[List, Text], Type::String, join),
    entry("#list:ofColumns", &[Map], Type::Object, |a| {
        let columns = a[0].as_map()?.entries();
        let count = columns.clone().next()?.1.as_list().map_or(0, VecDeque::len);
        let row = |at| Datum::map_of(columns.clone().map(|(name, cells)| (name.clone(), item(cells, at))));
        Datum::list_of((0..count).map(row).collect::<Option<Vec<_>>>()?)
    }),
    entry("#list:tokenize", &[List, Rest], Type::Object, tokenize).optional(1),
];

fn copy<'a>(items: impl IntoIterator<Item = &'a Datum>) -> Option<Datum> {
    Datum::list_of(items.into_iter().cloned())
}

fn item(list: &Datum, place: usize) -> Datum {
    list.as_list().and_then(|list| list.get(place)).cloned().unwrap_or_default()
}

fn members(list: &Datum) -> Option<HashSet<Datum>> {
    Some(list.as_list()?.iter().map(Datum::normal).collect())
}

fn place(found: Option<usize>) -> Option<Datum> {
    Some(Datum::int(found.map_or(-1, |place| place as i32)))
}

/// A copy with `new` in place of so many items from `start` on.
fn splice(list: &VecDeque<Datum>, start: usize, gone: usize, new: Option<&Datum>) -> Option<Datum> {
    let end = start.checked_add(gone).filter(|&end| end <= list.len())?;
    copy(list.range(..start).chain(new).chain(list.range(end..)))
}

/// The items of the first list that are in the second, or those that are not.
fn sift(arguments: &[Datum], keeps_common: bool) -> Option<Datum> {
    let others = members(&arguments[1])?;
    copy(arguments[0].as_list()?.iter().filter(|item| others.contains(&item.normal()) == keeps_common))
}

fn sort(arguments: &[Datum]) -> Option<Datum> {
    let ascending = |one: &&Datum, other: &&Datum| one.cmp_by_value(other);
    let mut items: Vec<_> = arguments[0].as_list()?.iter().collect();
    match &*arguments.get(1).and_then(Datum::as_str).unwrap_or("asc").to_ascii_lowercase() {
        "asc" => items.sort_by(ascending),
        "desc" => items.sort_by(|one, other| ascending(other, one)),
        "rev" => items.reverse(),
        _ => return None,
    }
    copy(items)
}

fn join(arguments: &[Datum]) -> Option<Datum> {
    let (separator, mut text) = (arguments[1].as_str()?, String::new());
    for (at, item) in arguments[0].as_list()?.iter().filter(|item| !item.is_null()).enumerate() {
        text.extend([if at == 0 { "" } else { separator }, &item.to_text()]);
        (text.len() <= MAX_TEXT_BYTES).then_some(())?;
    }
    string(text)
}

/// Each index, and then its item. Of several lists, that is a list with the item of each.
fn tokenize(lists: &[Datum]) -> Option<Datum> {
    let count = lists
        .iter()
        .filter(|it| !it.is_null())
        .try_fold(0, |most, it| Some(it.as_list()?.len().max(most)))?;
    let value = |at| match lists {
        [only] => Some(item(only, at)),
        _ => Datum::list_of(lists.iter().map(|list| item(list, at))),
    };
    let rows = (0..count).map(|at| Some([Datum::int(at as i32), value(at)?])).collect::<Option<Vec<_>>>()?;
    Datum::list_of(rows.into_iter().flatten())
}
