//! `json:`. Each function takes lists and maps, or their JSON in a string. A path that leads nowhere gives null.

use dunlin_protocol::Type;

use super::Parameter::{Any, Flag, Json, Path, Text};
use super::path::{self, Step};
use super::{Datum, Entry, entry, flag, is_set, string};

pub(super) const FUNCTIONS: &[Entry] = &[
    entry("json:getBool", &[Json, Path], Type::Bool, |a| get_as(a, Type::Bool)),
    entry("json:getInt", &[Json, Path], Type::Int, |a| get_as(a, Type::Int)),
    entry("json:getLong", &[Json, Path], Type::Long, |a| get_as(a, Type::Long)),
    entry("json:getFloat", &[Json, Path], Type::Float, |a| get_as(a, Type::Float)),
    entry("json:getDouble", &[Json, Path], Type::Double, |a| get_as(a, Type::Double)),
    entry("json:getString", &[Json, Path], Type::String, |a| text_of(&get(a)?.unwrap_or_default())),
    entry("json:getObject", &[Json, Path], Type::Object, |a| get(a).map(Option::unwrap_or_default)),
    entry("json:isExists", &[Json, Path], Type::Bool, |a| flag(get(a)?.is_some())),
    entry("json:toObject", &[Json], Type::Object, |a| parsed(&a[0])),
    entry("json:toString", &[Json, Flag], Type::String, |a| {
        let text = parsed(&a[0]).unwrap_or_else(|| a[0].clone()).to_json();
        string(if is_set(a, 1) { Datum::from(&*text).to_json() } else { text })
    })
    .optional(1),
    entry("json:setElement", &[Json, Path, Any, Text], Type::Object, |a| {
        let path = path::Path::parse(a[1].as_str()?).filter(path::Path::is_definite)?;
        set(&parsed(&a[0])?, &path.0, &element(&a[2]), a.get(3))
    })
    .optional(1),
    entry("#json:element", &[Any], Type::Object, |a| Some(element(&a[0]))),
    entry("#json:tokenize", &[Json, Path, Flag], Type::Object, |a| {
        Datum::list_of(items(a)?.iter().map(text_of).collect::<Option<Vec<_>>>()?)
    })
    .optional(1),
    entry("#json:tokenizeAsObject", &[Json, Path, Flag], Type::Object, |a| Datum::list_of(items(a)?))
        .optional(1),
];

fn parsed(json: &Datum) -> Option<Datum> {
    json.as_str().map_or_else(|| Some(json.clone()), |text| Datum::from_json(text).ok())
}

/// A value to put into JSON. A string that holds an object or an array stands for that.
fn element(value: &Datum) -> Datum {
    parsed(value).filter(|it| it.as_collection().is_some()).unwrap_or_else(|| value.clone())
}

/// What the path leads to, if anything. A path that can lead to several values gives a list of them.
fn get(arguments: &[Datum]) -> Option<Option<Datum>> {
    let (root, path) = (parsed(&arguments[0])?, path::Path::parse(arguments[1].as_str()?)?);
    let found = path.find(&root)?;
    match path.is_definite() || found.is_empty() {
        true => Some(found.first().copied().cloned()),
        false => Datum::list_of(found.into_iter().cloned()).map(Some),
    }
}

/// Numbers and truth values may stand in quotes.
fn get_as(arguments: &[Datum], ty: Type) -> Option<Datum> {
    let found = get(arguments)?.unwrap_or_default();
    Some(parsed(&found).unwrap_or_default().extract(ty))
}

fn text_of(value: &Datum) -> Option<Datum> {
    if value.is_null() || value.as_bytes().is_some() { Some(value.clone()) } else { string(value.to_json()) }
}

/// The items of the list at the path, or else the one value there. Unless the flag is false, none is no item.
fn items(arguments: &[Datum]) -> Option<Vec<Datum>> {
    Some(match get(arguments)?.filter(|it| !it.is_null()) {
        Some(found) => {
            found.as_list().map_or_else(|| vec![found.clone()], |list| list.iter().cloned().collect())
        }
        None if arguments.get(2).is_none_or(Datum::is_true) => Vec::new(),
        None => vec![Datum::Null],
    })
}

/// A copy with `new` at the end of `steps`: added if a list is there, under `key` if a map is, and else in its place.
fn set(value: &Datum, steps: &[Step<'_>], new: &Datum, key: Option<&Datum>) -> Option<Datum> {
    let with_entry = |key: Datum| {
        let entries = value.as_map()?.entries().map(|(key, value)| (key.clone(), value.clone()));
        Datum::map_of(entries.chain([(key, new.clone())]))
    };
    let Some((&step, rest)) = steps.split_first() else {
        return match (value.as_list(), key.filter(|_| value.as_map().is_some())) {
            (Some(list), _) => Datum::list_of(list.iter().chain([new]).cloned()),
            (None, Some(key)) => with_entry(key.clone()),
            (None, None) => Some(new.clone()),
        };
    };
    let (Some(place), Some(collection)) = (step.place_in(value), value.as_collection()) else {
        return match (step, rest, key) {
            (Step::Key(name), [], None) if value.as_map().is_some() => with_entry(name.into()),
            _ => Some(value.clone()),
        };
    };
    let mut items: Vec<_> = collection.items().iter().cloned().collect();
    items[place] = set(&items[place], rest, new, key)?;
    match value.as_map() {
        Some(_) => Datum::map_of(items.as_chunks().0.iter().cloned().map(<(_, _)>::from)),
        None => Datum::list_of(items),
    }
}
