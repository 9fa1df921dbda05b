//! Sets, lists and maps as the engine holds them.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::sync::Arc;

use dunlin_protocol::collection::{CollectionKind as Kind, MAX_DEPTH, Spelling, Token, Tokens};
use dunlin_protocol::{Type, Value};
use hashbrown::HashMap;

use crate::Datum;

/// No list or map takes more memory, so that a query that feeds itself cannot exhaust it.
pub const MAX_COLLECTION_BYTES: usize = 16 << 20;
/// Up to so many keys are told apart by a scan.
const FEW_KEYS: usize = 16;

/// A set has distinct members in ascending order, none of them a set. A map has its keys and values in turn, in the order
/// in which the keys came.
#[derive(Clone, Debug)]
pub struct Collection {
    kind: Kind,
    items: VecDeque<Datum>,
    item_bytes: usize,
    /// At least that of its deepest item, plus one.
    depth: usize,
}

impl Collection {
    pub fn new(kind: Kind, items: Vec<Datum>) -> Self {
        let item_bytes = items.iter().map(Datum::size_bytes).sum();
        let depth = 1 + items.iter().map(depth_of).max().unwrap_or(0);
        Self { kind, items: items.into(), item_bytes, depth }
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn items(&self) -> &VecDeque<Datum> {
        &self.items
    }

    /// Of a map.
    pub fn entries(&self) -> impl Iterator<Item = (&Datum, &Datum)> + Clone {
        self.items.iter().step_by(2).zip(self.items.iter().skip(1).step_by(2))
    }

    /// The value of a map's key, or the item at a place in a list. Negative places count from the end.
    pub fn member(&self, key: &Datum) -> Option<&Datum> {
        if self.kind == Kind::Map {
            return self.entries().find(|(own, _)| own.is_same(key)).map(|(_, value)| value);
        }
        let place = key.as_i64()?;
        self.items.get(usize::try_from(if place < 0 { place + self.items.len() as i64 } else { place }).ok()?)
    }

    pub fn push(&mut self, item: Datum) {
        self.item_bytes += item.size_bytes();
        self.depth = self.depth.max(1 + depth_of(&item));
        self.items.push_back(item);
    }

    pub fn remove(&mut self, place: usize) {
        self.item_bytes -= self.items.remove(place).map_or(0, |item| item.size_bytes());
    }

    pub fn size_bytes(&self) -> usize {
        72 + self.item_bytes
    }

    pub fn is_within_limits(&self) -> bool {
        self.item_bytes <= MAX_COLLECTION_BYTES && self.depth <= MAX_DEPTH
    }

    /// What it is compared and hashed by.
    pub(crate) fn content(&self) -> (Kind, &VecDeque<Datum>) {
        (self.kind, &self.items)
    }

    pub(crate) fn spell(&self, spelling: &mut Spelling) {
        spelling.open(self.kind, self.items.len());
        for item in &self.items {
            match item {
                Datum::Collection(inner) => inner.spell(spelling),
                scalar => spelling.push(scalar.into()),
            }
        }
    }
}

fn depth_of(item: &Datum) -> usize {
    if let Datum::Collection(inner) = item { inner.depth } else { 0 }
}

impl From<Collection> for Datum {
    fn from(collection: Collection) -> Self {
        Datum::Collection(Arc::new(collection))
    }
}

impl Datum {
    /// The set of `members`. Sets among them give their own members.
    pub fn set_of(members: impl IntoIterator<Item = Datum>) -> Datum {
        let mut flat = Vec::new();
        for member in members {
            match member.as_set() {
                Some(inner) => flat.extend(inner.iter().cloned()),
                None => flat.push(member),
            }
        }
        flat.sort();
        flat.dedup();
        Collection::new(Kind::Set, flat).into()
    }

    /// None if it would be too large or too deep.
    pub fn list_of(items: impl IntoIterator<Item = Datum>) -> Option<Datum> {
        let mut list = Collection::new(Kind::List, Vec::new());
        for item in items {
            list.push(item);
            list.is_within_limits().then_some(())?;
        }
        Some(list.into())
    }

    /// A key that comes again keeps its place, and takes the later value. None if it would be too large or too deep.
    pub fn map_of(entries: impl IntoIterator<Item = (Datum, Datum)>) -> Option<Datum> {
        let (mut items, mut places) = (Vec::<Datum>::new(), HashMap::new());
        for (key, value) in entries {
            let among_few = items.iter().step_by(2).take(FEW_KEYS).position(|own| own.is_same(&key));
            let next = items.len() / 2;
            let place =
                among_few.or_else(|| (next >= FEW_KEYS).then(|| *places.entry(key.normal()).or_insert(next)));
            match place.filter(|&place| place < next) {
                Some(place) => items[2 * place + 1] = value,
                None => items.extend([key, value]),
            }
        }
        Some(Collection::new(Kind::Map, items)).filter(Collection::is_within_limits).map(Datum::from)
    }

    pub fn as_collection(&self) -> Option<&Collection> {
        if let Datum::Collection(collection) = self { Some(collection) } else { None }
    }

    pub fn as_set(&self) -> Option<&VecDeque<Datum>> {
        self.as_collection().filter(|it| it.kind == Kind::Set).map(Collection::items)
    }

    /// A set also serves as a list.
    pub fn as_list(&self) -> Option<&VecDeque<Datum>> {
        self.as_collection().filter(|it| it.kind != Kind::Map).map(Collection::items)
    }

    pub fn as_map(&self) -> Option<&Collection> {
        self.as_collection().filter(|it| it.kind == Kind::Map)
    }

    /// Equal, where numbers of any type count by their value. JSON has no types to tell them apart by.
    pub fn is_same(&self, other: &Datum) -> bool {
        self == other
            || self.as_f64().is_some() && other.as_f64().is_some() && self.normal() == other.normal()
    }

    /// The total order, but numbers go by their values whatever their types.
    #[inline]
    pub fn cmp_by_value(&self, other: &Datum) -> Ordering {
        if std::mem::discriminant(self) == std::mem::discriminant(other) {
            return self.cmp(other);
        }
        match (self.as_f64(), other.as_f64()) {
            (Some(left), Some(right)) => left.total_cmp(&right).then(self.as_whole().cmp(&other.as_whole())),
            _ => self.cmp(other),
        }
    }

    /// One value for all that are [the same](Datum::is_same).
    pub fn normal(&self) -> Datum {
        match (self.as_whole(), self.as_f64()) {
            (Some(whole), _) => Datum::Long(whole),
            (None, Some(real)) => Datum::double(real),
            (None, None) => self.clone(),
        }
    }

    /// A number of any type that has no fraction.
    pub fn as_whole(&self) -> Option<i64> {
        let is_whole = |real: &f64| real.fract() == 0.0 && real.abs() < i64::MAX as f64;
        self.as_i64().or_else(|| self.as_f64().filter(is_whole).map(|real| real as i64))
    }

    /// An object as a value of a type, or null if it is none. A number serves as any type that holds it.
    pub fn extract(&self, ty: Type) -> Datum {
        let fitting = match ty {
            Type::Int => self.as_whole().and_then(|whole| whole.try_into().ok()).map(Datum::int),
            Type::Long => self.as_whole().map(Datum::Long),
            Type::Float | Type::Double => Some(self.to_number(ty)),
            _ => (ty == Type::Object || self.ty() == Some(ty)).then(|| self.clone()),
        };
        fitting.unwrap_or_default()
    }

    /// The next value of a spelling. None if that is cut short, or deeper than `room`.
    pub(crate) fn read(tokens: &mut Tokens<'_>, room: usize) -> Option<Datum> {
        Some(match tokens.next()? {
            Token::Scalar(scalar) => Value::from(scalar.clone()).into(),
            Token::Open(kind, count) => {
                let (room, mut items) = (room.checked_sub(1)?, Vec::with_capacity(count.min(1024)));
                for _ in 0..count {
                    items.push(Self::read(tokens, room)?);
                }
                Collection::new(kind, items).into()
            }
        })
    }
}
