//! `map:`. No function changes its argument. Keys stay in the order in which they came.

use dunlin_protocol::Type;

use super::Parameter::{Any, Map, Rest, Text};
use super::{Datum, Entry, entry, flag, string, xml};

pub(super) const FUNCTIONS: &[Entry] = &[
    entry("map:create", &[Rest], Type::Object, |a| {
        let (pairs, []) = a.as_chunks() else { return None };
        copy(pairs.iter().map(|[key, value]| (key, value)))
    })
    .optional(1),
    entry("map:createFromJSON", &[Text], Type::Object, |a| {
        Datum::from_json(a[0].as_str()?).ok().filter(|it| it.as_map().is_some())
    }),
    entry("map:createFromXML", &[Text], Type::Object, |a| xml::read(a[0].as_str()?)),
    entry("map:clear", &[Map], Type::Object, |a| a[0].as_map().and(Datum::map_of([]))),
    entry("map:clone", &[Map], Type::Object, |a| a[0].as_map().map(|_| a[0].clone())),
    entry("map:isMap", &[Any], Type::Bool, |a| flag(a[0].as_map().is_some())),
    entry("map:isEmpty", &[Map], Type::Bool, |a| flag(a[0].as_map()?.items().is_empty())),
    entry("map:size", &[Map], Type::Int, |a| Some(Datum::int((a[0].as_map()?.items().len() / 2) as i32))),
    entry("map:get", &[Map, Any, Any], Type::Object, |a| {
        Some(a[0].as_map()?.member(&a[1]).or(a.get(2)).cloned().unwrap_or_default())
    })
    .optional(1),
    entry("map:containsKey", &[Map, Any], Type::Bool, |a| flag(a[0].as_map()?.member(&a[1]).is_some())),
    entry("map:containsValue", &[Map, Any], Type::Bool, |a| {
        flag(a[0].as_map()?.entries().any(|(_, value)| value.is_same(&a[1])))
    }),
    entry("map:keys", &[Map], Type::Object, |a| {
        Datum::list_of(a[0].as_map()?.entries().map(|it| it.0.clone()))
    }),
    entry("map:values", &[Map], Type::Object, |a| {
        Datum::list_of(a[0].as_map()?.entries().map(|it| it.1.clone()))
    }),
    entry("map:put", &[Map, Any, Any], Type::Object, |a| put(a, |_| true)),
    entry("map:putIfAbsent", &[Map, Any, Any], Type::Object, |a| {
        put(a, |old| old.is_none_or(Datum::is_null))
    }),
    entry("map:replace", &[Map, Any, Any], Type::Object, |a| put(a, |old| old.is_some())),
    entry("map:putAll", &[Map, Map], Type::Object, |a| {
        copy(a[0].as_map()?.entries().chain(a[1].as_map()?.entries()))
    }),
    entry("map:replaceAll", &[Map, Map], Type::Object, |a| {
        // The keys of the first map stand first in the union.
        let (own, other) = (a[0].as_map()?, a[1].as_map()?);
        copy(copy(own.entries().chain(other.entries()))?.as_map()?.entries().take(own.items().len() / 2))
    }),
    entry("map:remove", &[Map, Rest], Type::Object, |a| {
        copy(a[0].as_map()?.entries().filter(|(key, _)| !a[1..].iter().any(|gone| gone.is_same(key))))
    }),
    entry("map:combineByKey", &[Map, Rest], Type::Object, combine),
    entry("map:toJSON", &[Map], Type::String, |a| a[0].as_map().and(string(a[0].to_json()))),
    entry("map:toXML", &[Map, Text], Type::String, |a| {
        string(xml::write(&a[0], a.get(1).and_then(Datum::as_str))?)
    })
    .optional(1),
    entry("#map:tokenize", &[Map, Rest], Type::Object, |a| {
        let map = if let [only] = a { only.clone() } else { combine(a)? };
        Datum::list_of(map.as_map()?.items().iter().cloned())
    })
    .optional(1),
];

fn copy<'a>(entries: impl Iterator<Item = (&'a Datum, &'a Datum)>) -> Option<Datum> {
    Datum::map_of(entries.map(|(key, value)| (key.clone(), value.clone())))
}

/// Gives a key a value, if `is_wanted` holds for the one that it has.
fn put(arguments: &[Datum], is_wanted: fn(Option<&Datum>) -> bool) -> Option<Datum> {
    let (map, key, value) = (arguments[0].as_map()?, &arguments[1], &arguments[2]);
    copy(map.entries().chain(is_wanted(map.member(key)).then_some((key, value))))
}

/// Each key of any of the maps, with a list of its value in each.
fn combine(maps: &[Datum]) -> Option<Datum> {
    let maps = maps.iter().map(Datum::as_map).collect::<Option<Vec<_>>>()?;
    let keys = copy(maps.iter().flat_map(|map| map.entries()))?;
    let tables: Vec<hashbrown::HashMap<_, _>> =
        maps.iter().map(|map| map.entries().map(|(key, value)| (key.normal(), value)).collect()).collect();
    let entry = |(key, _): (&Datum, _)| {
        let values =
            tables.iter().map(|table| table.get(&key.normal()).map_or(Datum::Null, |&it| it.clone()));
        Some((key.clone(), Datum::list_of(values)?))
    };
    Datum::map_of(keys.as_map()?.entries().map(entry).collect::<Option<Vec<_>>>()?)
}
