//! Lists and maps. [`Value`] can gain no variant, so they are spelled out as the members of a [`Value::Set`].
//!
//! The spelling begins with two nulls, which no set does. Then comes one *token* for each value, depth first. A scalar
//! stands for itself. A null followed by a long opens a collection, and one followed by anything else is null.

use crate::{Scalar, Value};

/// How deep lists and maps can lie in each other.
pub const MAX_DEPTH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CollectionKind {
    Set,
    List,
    /// Its items are keys and values in turn.
    Map,
}

const KINDS: [CollectionKind; 3] = [CollectionKind::Set, CollectionKind::List, CollectionKind::Map];

pub enum Token<'a> {
    Scalar(&'a Scalar),
    /// So many items follow.
    Open(CollectionKind, usize),
}

#[derive(Clone)]
pub struct Tokens<'a>(&'a [Scalar]);

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let first = self.0.split_off_first()?;
        if *first != Scalar::Null {
            return Some(Token::Scalar(first));
        }
        Some(match *self.0.split_off_first()? {
            Scalar::Long(code) => Token::Open(*KINDS.get(code as usize & 3)?, (code as u64 >> 2) as usize),
            _ => Token::Scalar(first),
        })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (0, Some(self.0.len()))
    }
}

impl Tokens<'_> {
    /// Passes over one whole value, unless it is cut short or deeper than `room`.
    fn skip_value(&mut self, room: usize) -> Option<()> {
        match self.next()? {
            Token::Scalar(_) => Some(()),
            Token::Open(CollectionKind::Map, items) if items % 2 == 1 => None,
            Token::Open(_, items) => {
                let room = room.checked_sub(1)?;
                (0..items).try_for_each(|_| self.skip_value(room))
            }
        }
    }

    fn take_value(&mut self) -> Option<Value> {
        let (mut inside, whole) = (self.clone(), self.0);
        self.skip_value(MAX_DEPTH)?;
        Some(match inside.next()? {
            Token::Scalar(scalar) => scalar.clone().into(),
            Token::Open(CollectionKind::Set, items) => {
                let member = |token| if let Token::Scalar(it) = token { Some(it.clone()) } else { None };
                Value::Set(inside.take(items).map(member).collect::<Option<_>>()?)
            }
            Token::Open(..) => {
                let mut spelling = Spelling::default();
                spelling.0.extend_from_slice(&whole[..whole.len() - self.0.len()]);
                spelling.finish()
            }
        })
    }
}

/// A list or a map in the making.
pub struct Spelling(Vec<Scalar>);

impl Default for Spelling {
    fn default() -> Self {
        Self(vec![Scalar::Null, Scalar::Null])
    }
}

impl Spelling {
    pub fn open(&mut self, kind: CollectionKind, items: usize) {
        self.0.extend([Scalar::Null, Scalar::Long((items as i64) << 2 | kind as i64)]);
    }

    pub fn push(&mut self, value: Value) {
        let scalar = match value {
            Value::Null => return self.0.extend([Scalar::Null, Scalar::Null]),
            Value::Bool(value) => Scalar::Bool(value),
            Value::Int(value) => Scalar::Int(value),
            Value::Long(value) => Scalar::Long(value),
            Value::Float(value) => Scalar::Float(value),
            Value::Double(value) => Scalar::Double(value),
            Value::String(value) => Scalar::String(value),
            Value::Set(ref members) => {
                if let Some(Tokens(spelled)) = value.tokens() {
                    return self.0.extend_from_slice(spelled);
                }
                self.open(CollectionKind::Set, members.len());
                return members.iter().for_each(|member| self.push(member.clone().into()));
            }
        };
        self.0.push(scalar);
    }

    pub fn finish(self) -> Value {
        Value::Set(self.0.into())
    }
}

impl Value {
    /// A list, for an `object` attribute. A cluster takes lists and maps up to 64 deep.
    pub fn list(items: impl IntoIterator<Item = Value>) -> Value {
        Self::collection(CollectionKind::List, items.into_iter().collect())
    }

    /// A map, for an `object` attribute. It keeps the order of its keys.
    pub fn map(entries: impl IntoIterator<Item = (Value, Value)>) -> Value {
        Self::collection(CollectionKind::Map, entries.into_iter().flat_map(<[_; 2]>::from).collect())
    }

    /// The items, if it is a list.
    pub fn to_list(&self) -> Option<Vec<Value>> {
        self.items_of(CollectionKind::List)
    }

    /// The keys and values, if it is a map.
    pub fn to_map(&self) -> Option<Vec<(Value, Value)>> {
        let mut items = self.items_of(CollectionKind::Map)?.into_iter();
        Some(std::iter::from_fn(|| items.next().zip(items.next())).collect())
    }

    /// Its tokens, if it begins as a list or a map does.
    #[doc(hidden)]
    pub fn tokens(&self) -> Option<Tokens<'_>> {
        let Value::Set(members) = self else { return None };
        members.strip_prefix(&[Scalar::Null, Scalar::Null]).map(Tokens)
    }

    /// Whether it is a whole list or map, no deeper than [`MAX_DEPTH`].
    #[doc(hidden)]
    pub fn is_list_or_map(&self) -> bool {
        self.tokens().is_some_and(|mut tokens| {
            matches!(tokens.clone().next(), Some(Token::Open(CollectionKind::List | CollectionKind::Map, _)))
                && tokens.skip_value(MAX_DEPTH).is_some()
                && tokens.0.is_empty()
        })
    }

    fn collection(kind: CollectionKind, items: Vec<Value>) -> Value {
        let mut spelling = Spelling::default();
        spelling.open(kind, items.len());
        items.into_iter().for_each(|item| spelling.push(item));
        spelling.finish()
    }

    fn items_of(&self, wanted: CollectionKind) -> Option<Vec<Value>> {
        let mut tokens = self.tokens()?;
        let Token::Open(kind, items) = tokens.next()? else { return None };
        (kind == wanted).then(|| (0..items).map(|_| tokens.take_value()).collect())?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_and_maps_give_back_what_they_were_made_of() {
        let set = Value::Set([Scalar::Null, Scalar::Long(5)].into());
        let entries = vec![("b".into(), Value::Null), ("a".into(), Value::list([]))];
        let items = vec![Value::Null, Value::Long(5), Value::map(entries.clone()), set.clone(), "".into()];
        let list = Value::list(items.clone());
        assert_eq!((list.to_list(), list.to_map()), (Some(items.clone()), None));
        assert_eq!((items[2].to_map(), set.to_list()), (Some(entries), None));
        assert!(list.is_list_or_map() && !set.is_list_or_map());
    }

    #[test]
    fn one_that_is_cut_short_or_too_deep_is_not_whole() {
        let nested = |depth| (0..depth).fold(Value::Null, |inner, _| Value::list([inner]));
        assert!(nested(MAX_DEPTH).is_list_or_map() && !nested(MAX_DEPTH + 1).is_list_or_map());
        let Value::Set(members) = nested(3) else { panic!("a list is spelled as a set") };
        assert!((0..members.len()).all(|end| !Value::Set(members[..end].into()).is_list_or_map()));
    }
}
