//! How an edit of one query changes the statements.

use std::sync::Arc;

use super::statement::{Kind, Statement, naming};
use super::{EditError, Outline};
use crate::syntax::Span;

const ONE_QUERY: &str = "send one query, and submit the whole app to change anything else";

/// One statement that takes the place of another. Either may be missing.
#[derive(Clone, Debug)]
pub struct Splice {
    pub(super) name: Arc<str>,
    pub(super) old: Option<(u64, Arc<Statement>)>,
    pub(super) new: Option<(u64, Arc<Statement>)>,
    /// Where the user's text is in the new statement, and the layout that it followed in the request.
    pub(super) given: Option<(Span, Box<str>)>,
}

impl Splice {
    /// Whether the query was there before, and could move to the end of the text.
    pub fn can_move(&self) -> bool {
        self.old.as_ref().zip(self.new.as_ref()).is_some_and(|((_, old), _)| old.queries.len() == 1)
    }
}

/// The layout at the start of a text, and its only statement.
fn only_statement(text: &str) -> Result<(Box<str>, Statement), EditError> {
    let all = Statement::parse_all(text).map_err(EditError::Invalid)?;
    match <[_; 2]>::try_from(all) {
        Ok([layout, statement]) => Ok((layout.after, statement)),
        Err(all) => Err(EditError::Unfit(format!("the text has {} statements", all.len() - 1), ONE_QUERY)),
    }
}

/// The user's statement with its name in it, the layout before it, and how many bytes that name has put in front.
fn named(name: &str, text: &str) -> Result<(Statement, Box<str>, usize), EditError> {
    let (layout, statement) = only_statement(text)?;
    let [query] = &*statement.queries else {
        return Err(EditError::Unfit(format!("the text has {} queries", statement.queries.len()), ONE_QUERY));
    };
    if query.is_named && *query.name != *name {
        let cause = format!("the text calls the query `{}`", query.name.escape_debug());
        return Err(EditError::Unfit(cause, "give it the same name there, or none"));
    }
    if query.is_named {
        return Ok((statement, layout, 0));
    }
    let ((before, after), naming) = (statement.text.split_at(query.span.start as usize), naming(name));
    match only_statement(&[before, &naming, after].concat()) {
        Ok((_, with_name)) if matches!(&*with_name.queries, [query] if *query.name == *name) => {
            Ok((with_name, layout, if before.is_empty() { naming.len() } else { 0 }))
        }
        _ => Err(EditError::Unfit("the query's name cannot be written in quotes".into(), "choose another")),
    }
}

/// What follows the semicolon that a gap begins with.
fn past_semicolon(gap: &str) -> &str {
    gap.trim_start().strip_prefix(';').unwrap_or(gap)
}

/// A partition in which `text` has taken the place of one query.
fn rewritten(partition: &Statement, name: &str, text: &str) -> Result<Statement, EditError> {
    let query = partition.queries.iter().find(|query| *query.name == *name).ok_or(EditError::NoSuchQuery)?;
    let (before, after) =
        (&partition.text[..query.span.start as usize], &partition.text[query.span.end as usize..]);
    let after = if text.is_empty() { past_semicolon(after).trim_start() } else { after };
    let misplaced = |_| EditError::Breaks("a comment before the query's semicolon is in the way".into());
    let (_, mut new) = only_statement(&[before, text, after].concat()).map_err(misplaced)?;
    let earlier = partition.queries.iter().filter(|query| !query.is_named && *query.name != *name);
    new.queries
        .iter_mut()
        .filter(|query| !query.is_named)
        .zip(earlier)
        .for_each(|(it, was)| it.name = was.name.clone());
    Ok(Statement { comment: partition.comment.clone(), ..new })
}

impl Outline {
    /// Works out the edit that gives a query this text, or without one removes it. A query in a partition stays in it.
    pub fn splice(&self, name: &str, text: Option<&str>, moves_to_end: bool) -> Result<Splice, EditError> {
        let old = self.queries.get(name).map(|&at| (at, self.statements[&at].clone()));
        let partition = old.as_ref().map(|(_, old)| &**old).filter(|old| old.kind == Kind::Partition);
        let has_others = partition.is_some_and(|it| it.queries.len() > 1);
        let (new, given) = match (text.map(|text| named(name, text)).transpose()?, partition) {
            (None, _) if old.is_none() => return Err(EditError::NoSuchQuery),
            (None, Some(partition)) if has_others => (Some(rewritten(partition, name, "")?), None),
            (None, _) => (None, None),
            (Some((given, layout, skipped)), Some(partition)) if given.kind == Kind::Query => {
                let new = rewritten(partition, name, &given.text)?;
                let span = new.queries.iter().find(|it| *it.name == *name).map(|query| query.span);
                (Some(new), span.map(|span| (Span { start: span.start + skipped as u32, ..span }, layout)))
            }
            (Some(_), _) if has_others => {
                let cause = "the query shares a partition with others, and stays in it";
                return Err(EditError::Unfit(cause.into(), "send only the query"));
            }
            (Some((given, layout, skipped)), _) => {
                let span = Span { start: skipped as u32, end: given.text.len() as u32 };
                let comment =
                    layout.trim_start_matches(|c: char| c == '\u{feff}' || c.is_whitespace()).into();
                (Some(Statement { comment, ..given }), Some((span, layout)))
            }
        };
        let place = |new: Statement| match old.as_ref().filter(|_| !moves_to_end) {
            Some((at, old)) => {
                (*at, Arc::new(Statement { after: old.after.clone(), is_open: old.is_open, ..new }))
            }
            None => {
                (self.next_position + 1, Arc::new(Statement { after: ";\n".into(), is_open: false, ..new }))
            }
        };
        Ok(Splice { name: name.into(), new: new.map(place), old, given })
    }

    /// Makes the edit, which must have been worked out from this outline as it is.
    pub fn apply(&mut self, Splice { old, new, .. }: Splice) {
        if let Some((at, old)) = old {
            self.remove(at);
            let comments = past_semicolon(&old.after).trim_start();
            if !comments.is_empty() && new.as_ref().is_none_or(|(new_at, _)| *new_at != at) {
                self.insert(at, Arc::new(Statement::layout(comments)));
            }
        }
        let Some((at, new)) = new else { return };
        // A statement that is added begins a line, for which the position before its own has been left free.
        let is_within_line = |last: &Statement| last.size_bytes() > 0 && !last.after.ends_with('\n');
        if at > self.next_position
            && self.statements.values().next_back().is_some_and(|it| is_within_line(it))
        {
            self.insert(at - 1, Arc::new(Statement::layout("\n")));
        }
        self.insert(at, new);
    }
}
