//! Reads rows under another definition than the one that they were written under.

use std::sync::Arc;

use crate::{Attribute, Batch, Column, Dictionary, Schema, Type, Value, Values};

impl Batch {
    /// The same rows with the attributes of `schema`, which are found by name. An `int` is widened to a `long`, and a
    /// `float` to a `double`. An attribute that is missing, or is of any other type, reads as null.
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
