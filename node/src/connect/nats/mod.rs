//! NATS, mostly with JetStream.

mod consumer;
mod gaps;
mod lag;
mod publish;
mod read;
mod subscribe;

use anyhow::{Context as _, ensure};
use async_nats::{ConnectOptions, Event, ServerAddr, jetstream};
use dunlin_query::connector::Nats;
pub(super) use lag::report_lag;
pub(super) use publish::Publisher;
pub(super) use read::read;
use tokio::sync::mpsc;

use super::Context;
use super::permits::Credential;

struct Connection {
    jetstream: jetstream::Context,
    losses: mpsc::Receiver<()>,
}

async fn connect(context: &Context, nats: &Nats) -> anyhow::Result<Connection> {
    let (lost, losses) = mpsc::channel(1);
    let monitor = context.monitor.clone();
    let on_event = move |event| {
        match &event {
            Event::SlowConsumer(_) => {
                monitor.note_shortfall("it has fallen behind, and messages were dropped")
            }
            Event::ServerError(error) => monitor.note_shortfall(&format!("the server says: {error}")),
            _ => {}
        }
        if matches!(event, Event::Disconnected | Event::Closed) {
            _ = lost.try_send(());
        }
        async {}
    };
    // A server advertises the other servers of its cluster, which the operator may not have allowed.
    let options = ConnectOptions::new().name("dunlin").ignore_discovered_servers().max_reconnects(1);
    let options = options.event_callback(on_event).tls_client_config(context.permits.tls(&nats.servers)?);
    // The client takes a TLS configuration for a demand, unless it is told to leave the choice to the server.
    let options = if nats.is_tls { options.require_tls(true) } else { options.tls_optional() };
    let options = match context.permits.login(&context.connector, &nats.servers)? {
        Some(Credential::Login { user, password }) => options.user_and_password(user, password),
        Some(Credential::Token(token)) => options.token(token),
        Some(Credential::NatsUser(text)) => {
            options.credentials(&text).context("cannot use its --credential")?
        }
        None => options,
    };
    let servers = nats.servers.iter().map(|server| format!("nats://{server}").parse());
    let servers = servers.collect::<Result<Vec<ServerAddr>, _>>()?;
    let jetstream = jetstream::new(options.connect(servers).await.context("cannot connect")?);
    Ok(Connection { jetstream, losses })
}

/// The streams that store the subject. The library's own search would silently take the first of several.
async fn streams_of(jetstream: &jetstream::Context, subject: &str) -> anyhow::Result<Vec<String>> {
    #[derive(serde::Deserialize)]
    struct Names {
        streams: Option<Vec<String>>,
    }
    let names =
        jetstream.request::<_, _, Names>("STREAM.NAMES", &serde_json::json!({ "subject": subject })).await;
    let names = names.with_context(|| {
        format!(
            "cannot ask which stream stores {subject}; for a server without JetStream, say jetstream='false'"
        )
    })?;
    Ok(names.streams.unwrap_or_default())
}

async fn stream_of(jetstream: &jetstream::Context, subject: &str) -> anyhow::Result<String> {
    let mut names = streams_of(jetstream, subject).await?;
    ensure!(
        names.len() < 2,
        "{subject} spans the streams {}; give each a source of its own",
        names.join(", ")
    );
    names.pop().with_context(|| {
        format!(
            "cannot find the JetStream stream that stores {subject}; to do without, say jetstream='false'"
        )
    })
}
