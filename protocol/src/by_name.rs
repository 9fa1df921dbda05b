//! Reads rows under another definition than the one that they were written under.

use std::sync::Arc;

use crate::{Attribute, Batch, Column, Dictionary, Schema, Spread, Type, Value, Values};

impl Type {
    /// The wider of two types that differ at most in their width.
    #[doc(hidden)]
    pub fn widest(self, other: Type) -> Option<Type> {
        let (narrow, wide) = (self.min(other), self.max(other));
        (narrow == wide || matches!((narrow, wide), (Type::Int, Type::Long) | (Type::Float, Type::Double)))
            .then_some(wide)
    }
}

impl Schema {
    /// Whether it has every attribute of `other`, and at least as wide.
    #[doc(hidden)]
    pub fn extends(&self, other: &Schema) -> bool {
        let own = |wanted: &Attribute| Some(self.attributes[self.position(&wanted.name)?].ty);
        other.attributes.iter().all(|wanted| own(wanted).is_some_and(|ty| ty.widest(wanted.ty) == Some(ty)))
    }

    /// Whether rows of either can be read under the other: they live on the same feeds, and the attributes that both have
    /// differ at most in their width.
    #[doc(hidden)]
    pub fn agrees_with(&self, other: &Schema) -> bool {
        let fits = |own: &Attribute| {
            other.position(&own.name).is_none_or(|at| own.ty.widest(other.attributes[at].ty).is_some())
        };
        let [one, two] = [self, other].map(|schema| {
            let key = |spread: Spread| (schema.attributes.get(usize::from(spread.key_column)), spread.feeds);
            (&schema.stream, schema.home.as_ref().map(|home| (&home.feed, home.spread.map(key))))
        });
        one == two && self.attributes.iter().all(fits)
    }
}

impl Batch {
    /// The same rows with the attributes of `schema`, which are found by name. `int` and `long` stand for each other,
    /// and so do `float` and `double`. An attribute reads as null if it is missing or of any other type, and so does a `long`
    /// that no `int` can hold.
    #[doc(hidden)]
    pub fn by_name(&self, schema: &Arc<Schema>) -> Self {
        let column = |wanted: &Attribute| {
            let position = self.schema().position(&wanted.name)?;
            let own = &self.columns()[position];
            let values = match (&own.values, wanted.ty) {
                (_, ty) if ty == self.schema().attributes[position].ty => return Some(own.clone()),
                (Values::Int(values), Type::Long) => {
                    Values::Long(values.iter().map(|&it| it.into()).collect())
                }
                (Values::Float(values), Type::Double) => {
                    Values::Double(values.iter().map(|&it| it.into()).collect())
                }
                (Values::Double(values), Type::Float) => {
                    Values::Float(values.iter().map(|&it| it as f32).collect())
                }
                (Values::Long(values), Type::Int) => {
                    let fitting = values
                        .iter()
                        .enumerate()
                        .map(|(row, &it)| i32::try_from(it).ok().filter(|_| !own.is_null(row)));
                    let (values, nulls): (_, Vec<_>) =
                        fitting.map(|it| (it.unwrap_or(0), it.is_none())).unzip();
                    let nulls = if nulls.contains(&true) { nulls } else { Vec::new() };
                    return Some(Arc::new(Column { values: Values::Int(values), nulls }));
                }
                _ => return None,
            };
            Some(Arc::new(Column { values, nulls: own.nulls.clone() }))
        };
        let columns = schema
            .attributes
            .iter()
            .map(|it| column(it).unwrap_or_else(|| Arc::new(nulls(it.ty, self.len()))));
        self.with_columns(schema.clone(), columns.collect())
    }
}

fn nulls(ty: Type, rows: usize) -> Column {
    let values = match ty {
        Type::Bool => Values::Bool(vec![false; rows]),
        Type::Int => Values::Int(vec![0; rows]),
        Type::Long => Values::Long(vec![0; rows]),
        Type::Float => Values::Float(vec![0.0; rows]),
        Type::Double => Values::Double(vec![0.0; rows]),
        Type::Object => Values::Object(vec![Value::Null; rows]),
        Type::String => {
            let mut dictionary = Dictionary::default();
            Values::String { codes: vec![dictionary.push(""); rows], dictionary: Arc::new(dictionary) }
        }
    };
    Column { values, nulls: vec![true; rows] }
}
