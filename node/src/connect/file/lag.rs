//! Tells how many bytes of its files a source has yet to commit. It goes on while the source is stuck.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use dunlin_query::connector::File;
use tokio::sync::watch;

use super::listing;
use super::mark::Mark;
use crate::connect::Context;

const INTERVAL: Duration = Duration::from_secs(1);

pub(in crate::connect) async fn report_lag(
    context: &Arc<Context>,
    file: &File,
    committed: watch::Receiver<String>,
) -> Infallible {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let (context, path, position) = (context.clone(), file.path.to_string(), committed.borrow().clone());
        _ = tokio::task::spawn_blocking(move || measure(&context, &path, &position)).await;
    }
}

fn measure(context: &Context, path: &str, position: &str) -> anyhow::Result<()> {
    let (marks, listed) = (Mark::parse_all(position, path), listing::matching(context, path)?);
    let marks: foldhash::HashMap<_, _> =
        marks.iter().filter(|it| !it.is_finished).map(|it| (it.inode, it)).collect();
    let unread = listed.iter().map(|file| {
        // The mark of an earlier release has no inode.
        let mark = marks.get(&file.inode).or(marks.get(&0));
        mark.map_or(file.stamp.bytes, |mark| {
            file.stamp.bytes.saturating_sub(mark.bytes).max(u64::from(!mark.is_caught_up))
        })
    });
    context.monitor.note_unread(unread.sum());
    Ok(())
}
