//! What stands between a stream's name and `select`: filters, stream functions and a window.

use std::sync::Arc;

use dunlin_plan::{Datum, Expr, Function, Items, Level, QueryInput, Relation, Windowed};
use dunlin_protocol::{Attribute, Schema, Type};

use super::aggregate::as_map;
use super::expression::Scope;
use super::function::arity;
use super::window;
use crate::diagnostics::{Problem, Result};
use crate::syntax::ast::{self, Call, Handler};

/// The stream functions that repeat a row, each with the attributes that it adds.
const ITEMISERS: [(&str, &[(&str, Type)]); 6] = [
    ("str:tokenize", &[("token", Type::String)]),
    ("list:tokenize", &[("index", Type::Int), ("value", Type::Object)]),
    ("map:tokenize", &[("key", Type::Object), ("value", Type::Object)]),
    ("json:tokenize", &[("jsonElement", Type::String)]),
    ("json:tokenizeAsObject", &[("jsonElement", Type::Object)]),
    ("pol2Cart", &[("x", Type::Double), ("y", Type::Double)]),
];
const LEVELS: [(&str, Level); 6] = [
    ("trace", Level::Trace),
    ("debug", Level::Debug),
    ("info", Level::Info),
    ("warn", Level::Warn),
    ("error", Level::Error),
    ("fatal", Level::Error),
];

fn added_by(call: &Call<'_>) -> Option<&'static [(&'static str, Type)]> {
    let name = call.full_name();
    ITEMISERS.iter().find(|(known, _)| *known == name).map(|&(_, added)| added)
}

/// `relation` with the attributes that these handlers add. One whose name is taken gets a number, from 2 on.
pub(super) fn extended(relation: &Arc<Relation>, handlers: &[Handler<'_>]) -> Arc<Relation> {
    let calls =
        handlers.iter().filter_map(|it| if let Handler::Function(call) = it { added_by(call) } else { None });
    let mut added = calls.flatten().take(2 * MAX_ITEMISERS).peekable();
    if added.peek().is_none() {
        return relation.clone();
    }
    let mut attributes = relation.schema.attributes.to_vec();
    for &(name, ty) in added {
        let mut names = [name.to_owned()].into_iter().chain((2..).map(|number| format!("{name}{number}")));
        let name = names.find(|name| attributes.iter().all(|it| *it.name != **name)).unwrap_or_default();
        attributes.push(Attribute { name: name.into(), ty });
    }
    let schema = Arc::new(Schema::of(relation.schema.stream.clone(), attributes));
    Arc::new(Relation { zone: relation.zone.clone(), ..Relation::new(schema, relation.kind.clone(), 0) })
}

const MAX_ITEMISERS: usize = 8;

/// The input without its columns, and all else that happens to the rows of `source`. That is the scope's one slot.
pub(super) fn handlers(source: &ast::Source<'_>, scope: &mut Scope<'_>) -> Result<(QueryInput, Windowed)> {
    let relation = scope.slots[0].relation.clone();
    let (mut early, mut before, mut after, mut items) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let mut window = None;
    for (at, handler) in source.handlers.iter().enumerate() {
        let conditions = if window.is_some() { &mut after } else { &mut before };
        let call = match handler {
            // Only what comes before all else is sure to see the very rows of the stream.
            Handler::Filter(test) if early.len() == at => {
                early.push(scope.condition(test)?);
                continue;
            }
            Handler::Filter(test) => {
                conditions.push(scope.condition(test)?);
                continue;
            }
            Handler::Function(call) if call.full_name().eq_ignore_ascii_case("log") => {
                conditions.push(log(call, scope)?);
                continue;
            }
            Handler::Function(call) | Handler::Window(call) => call,
        };
        let name = call.full_name();
        let is_window = matches!(handler, Handler::Window(_)) || name == window::DEDUPLICATE;
        let refusal = match added_by(call).filter(|_| !is_window) {
            None if !is_window => {
                let problem = Problem::unsupported(call.span(), format_args!("the stream function `{name}`"));
                let problem = problem.help(format!("if it is a window, write `#window.{name}`"));
                return Err(problem.suggest(&name, ITEMISERS.map(|(known, _)| known)));
            }
            _ if relation.is_stored() => {
                format!(
                    "{} takes no {}",
                    relation.describe(),
                    if is_window { "window" } else { "stream function" }
                )
            }
            None if window.is_some() => "an input has at most one window".into(),
            None => {
                window = Some(window::window(call, &scope.slots[0])?);
                continue;
            }
            Some(_) if window.is_some() => format!("`{name}` must come before the window"),
            Some(_) if items.len() == MAX_ITEMISERS => {
                format!("an input has at most {MAX_ITEMISERS} such functions")
            }
            Some(added) => {
                let (cells, _) = scope.library_call(call, &format!("#{name}"))?;
                if !cells.is_pure() {
                    return Err(Problem::at(call.span(), "its arguments must follow from the event alone"));
                }
                items.push(Items { cells, width: added.len() as u16 });
                scope.slots[0].relation = extended(&relation, &source.handlers[..=at]);
                continue;
            }
        };
        return Err(Problem::at(call.span(), refusal));
    }
    let early = Expr::all_of(early);
    let (pure, impure): (Vec<_>, Vec<_>) =
        early.iter().flat_map(Expr::conjuncts).cloned().partition(Expr::is_pure);
    // A condition keeps the query from being taken for one that gives a row for each event.
    let always = (!items.is_empty()).then_some(Expr::Constant(Datum::TRUE));
    let before = Expr::all_of(impure.into_iter().chain(before)).or(always);
    let input = QueryInput { items: items.into(), ..QueryInput::new(&relation, Expr::all_of(pure), []) };
    Ok((input, Windowed { before, window, after: Expr::all_of(after), ..Windowed::default() }))
}

/// `log([[level, ]message][, with the event])`, as a condition that always holds.
fn log(call: &Call<'_>, scope: &mut Scope<'_>) -> Result<Expr> {
    let mut arguments = arity(call, 0..=3)?;
    let shows_event = arguments.last().and_then(|last| last.constant()?.as_bool());
    arguments = &arguments[..arguments.len() - usize::from(shows_event.is_some())];
    let (level, message) = match arguments {
        [level, message] => {
            let is_named = |(name, _): &&(&str, _)| {
                level.constant_text().is_some_and(|it| it.eq_ignore_ascii_case(name))
            };
            let problem = || Problem::at(level.span, "expected 'error', 'warn', 'info', 'debug' or 'trace'");
            (LEVELS.iter().find(is_named).ok_or_else(problem)?.1, Some(message))
        }
        [.., _, _, extra] => return Err(Problem::at(extra.span, "expected `true` or `false`")),
        _ => (Level::Info, arguments.first()),
    };
    let stream = Expr::Constant(scope.slots[0].relation.name().into());
    let message = message.map_or(Ok(stream), |message| scope.check(message).map(|(text, _)| text))?;
    let event = (shows_event != Some(false)).then(|| as_map(&scope.slots[0]));
    Ok(Expr::Call(Function::Log(level), [message].into_iter().chain(event).collect()))
}
