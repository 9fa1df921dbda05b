//! Tells how far a source is behind. It has a connection of its own, so it goes on while the source is stuck.

use std::convert::Infallible;
use std::time::Duration;

use async_nats::jetstream::stream::LastRawMessageErrorKind;
use dunlin_query::connector::Nats;
use tokio::sync::watch;

use super::connect;
use super::read::parse;
use crate::connect::{Context, in_time};

const INTERVAL: Duration = Duration::from_secs(1);

pub(in crate::connect) async fn report_lag(
    context: &Context,
    nats: &Nats,
    committed: watch::Receiver<String>,
) -> Infallible {
    loop {
        // The source itself reports what keeps it from connecting.
        let Err(_) = measure(context, nats, &committed).await;
        tokio::time::sleep(5 * INTERVAL).await;
    }
}

/// The lag is in sequence numbers, up to the last message of the source's subject.
async fn measure(
    context: &Context,
    nats: &Nats,
    committed: &watch::Receiver<String>,
) -> anyhow::Result<Infallible> {
    context.permits.admit(&context.connector)?;
    let (jetstream, subject) = (in_time(connect(context, nats)).await?.jetstream, nats.subject.to_string());
    loop {
        tokio::time::sleep(INTERVAL).await;
        let position = committed.borrow().clone();
        let Some((stream, next, _)) = parse(&position) else { continue };
        let end =
            match jetstream.get_stream_no_info(stream).await?.get_last_raw_message_by_subject(&subject).await
            {
                Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => 0,
                last => last?.sequence.saturating_add(1),
            };
        context.monitor.note_unread(end.saturating_sub(next).min(u64::MAX / 2));
    }
}
