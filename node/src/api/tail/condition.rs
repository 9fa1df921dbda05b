//! Leaves a reader only the rows for which its `where` holds.
//!
//! A condition may be costly, so it is compiled and tested away from the connections' threads.

use std::sync::Arc;

use dunlin_protocol::{Page, Schema, Slice};
use dunlin_query::Condition;

use crate::api::problem::Problem;
use crate::api::{apps, off_thread};

pub(super) async fn compile(
    text: Option<String>,
    schema: &Arc<Schema>,
) -> Result<Option<Arc<Condition>>, Problem> {
    let (Some(text), schema) = (text, schema.clone()) else { return Ok(None) };
    let compiled = off_thread(move |_| Condition::compile(&text, &schema)).await?;
    compiled.map(|condition| Some(Arc::new(condition))).map_err(|errors| {
        let first = errors.iter().next().map(ToString::to_string).unwrap_or_default();
        Problem::invalid(
            format!("in `where`, {first}"),
            "write one condition, such as price > 100 and symbol == 'IBM'",
        )
        .with_diagnostics(apps::findings(&errors))
    })
}

pub(super) async fn apply(condition: Option<&Arc<Condition>>, page: Page) -> Result<Page, Problem> {
    let Some(condition) = condition.filter(|_| !page.slices.is_empty()).cloned() else { return Ok(page) };
    let picked = off_thread(move |caller| {
        let mut slices = Vec::new();
        for slice in page.slices.into_iter().take_while(|_| !caller.has_gone()) {
            let rows = dunlin_engine::rows_where(&condition, &slice.batch)?;
            slices.extend((!rows.is_empty()).then(|| pick(slice, &rows)));
        }
        Ok(Page { slices, next: page.next })
    });
    picked.await?.map_err(|cause: String| {
        Problem::invalid(format!("`where` was given up: {cause}"), "write a simpler condition")
    })
}

fn pick(slice: Slice, rows: &[u32]) -> Slice {
    Slice {
        batch: slice.batch.take(rows),
        offsets: rows.iter().map(|&row| slice.offsets[row as usize]).collect(),
        row_sources: rows.iter().filter_map(|&row| slice.row_sources.get(row as usize).copied()).collect(),
        sources: slice.sources,
    }
}
