//! A source that listens for syslog, in the forms of RFC 5424 and RFC 3164. Each message is passed on as JSON.
//!
//! Syslog has no acknowledgements, so what is under way when the source stops or moves is lost.

use std::net::SocketAddr;

use anyhow::{Context as _, ensure};
use dunlin_query::connector::Syslog;
use serde_json::{Map, Value, json};
use syslog_loose::{ProcId, Protocol, Variant};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::Context;
use super::message::Properties;
use super::source::{Item, SourceQueue};

const MAX_MESSAGE_BYTES: usize = 64 << 10;
const MAX_CONNECTIONS: usize = 512;
const WAITING_MESSAGES: usize = 256;
/// Datagrams that do not fit while the log is busy are dropped. The system may grant less.
const RECEIVE_BUFFER_BYTES: usize = 8 << 20;

pub(super) async fn read(context: &Context, syslog: &Syslog, queue: &mut SourceQueue) -> anyhow::Result<()> {
    let (sender, mut arrivals) = mpsc::channel(WAITING_MESSAGES);
    let listen = async {
        let listening = match syslog.is_tcp {
            true => accept(context, syslog.address, sender).await,
            false => receive(context, syslog.address, sender).await,
        };
        listening.with_context(|| format!("cannot listen on {}", syslog.address))
    };
    let pass_on = async {
        loop {
            let mut items = Vec::new();
            ensure!(arrivals.recv_many(&mut items, WAITING_MESSAGES).await > 0, "it has stopped listening");
            queue.deliver(items, String::new(), None).await?;
        }
    };
    tokio::select! {
        biased;
        failure = listen => failure,
        failure = pass_on => failure,
    }
}

async fn receive(context: &Context, address: SocketAddr, items: mpsc::Sender<Item>) -> anyhow::Result<()> {
    let (socket, mut datagram) = (UdpSocket::bind(address).await?, vec![0; MAX_MESSAGE_BYTES]);
    _ = socket2::SockRef::from(&socket).set_recv_buffer_size(RECEIVE_BUFFER_BYTES);
    context.monitor.succeeded();
    loop {
        let (length, sender) = socket.recv_from(&mut datagram).await?;
        items.send(item(&datagram[..length], sender)).await.ok().context("the source has stopped")?;
    }
}

async fn accept(context: &Context, address: SocketAddr, items: mpsc::Sender<Item>) -> anyhow::Result<()> {
    let (listener, mut connections) = (TcpListener::bind(address).await?, JoinSet::new());
    context.monitor.succeeded();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => {
                let (socket, sender) = accepted?;
                // Senders that vanish would otherwise keep their places for ever.
                _ = socket2::SockRef::from(&socket).set_keepalive(true);
                connections.spawn(serve(socket, sender, items.clone()));
            }
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn serve(socket: TcpStream, sender: SocketAddr, items: mpsc::Sender<Item>) {
    let (mut input, mut frame) = (BufReader::new(socket), Vec::new());
    loop {
        frame.clear();
        let (item, has_ended) = match next_frame(&mut input, &mut frame).await {
            Ok(true) if frame.trim_ascii().is_empty() => continue,
            Ok(true) => (item(&frame, sender), false),
            Ok(false) => return,
            Err(_) if frame.is_empty() => return,
            Err(error) => (fault(&frame, sender, &format!("{error}; the connection is closed")), true),
        };
        if items.send(item).await.is_err() || has_ended {
            return;
        }
    }
}

/// A message either follows its length, or ends with its line, as RFC 6587 has it. Returns false at the end.
async fn next_frame(input: &mut (impl AsyncBufRead + Unpin), frame: &mut Vec<u8>) -> anyhow::Result<bool> {
    let too_long = || format!("a message has more than {MAX_MESSAGE_BYTES} bytes");
    let Some(first) = input.fill_buf().await?.first() else { return Ok(false) };
    if first.is_ascii_digit() {
        input.take(10).read_until(b' ', frame).await?;
        let length = str::from_utf8(frame).ok().and_then(|text| text.strip_suffix(' ')?.parse().ok());
        let length: usize = length.context("expected a message's length, or its priority such as <13>")?;
        ensure!(length <= MAX_MESSAGE_BYTES, too_long());
        frame.clear();
        ensure!(input.take(length as u64).read_to_end(frame).await? == length, "the message is cut off");
    } else {
        ensure!(
            input.take(MAX_MESSAGE_BYTES as u64 + 1).read_until(b'\n', frame).await? <= MAX_MESSAGE_BYTES,
            too_long()
        );
    }
    Ok(true)
}

fn fault(bytes: &[u8], sender: SocketAddr, reason: &str) -> Item {
    Item::Fault { place: sender.to_string(), reason: reason.into(), bytes: bytes.to_vec() }
}

fn item(bytes: &[u8], sender: SocketAddr) -> Item {
    let Ok(text) = str::from_utf8(bytes) else { return fault(bytes, sender, "it is not UTF-8") };
    // The older form has no year and no zone. Any leap year lets its date be read, and that is then left out.
    let text = text.trim_end_matches(['\0', '\r', '\n']);
    let mut parsed = syslog_loose::parse_message_with_year(text, |_| 2000, Variant::Either);
    // Many libraries send only a priority and their text.
    let bare =
        text.strip_prefix('<').and_then(|rest| rest.split_once('>')).filter(|_| parsed.facility.is_none());
    if let Some((priority, message)) = bare.and_then(|(priority, rest)| Some((priority.parse().ok()?, rest)))
    {
        ((parsed.facility, parsed.severity), parsed.msg) = (syslog_loose::decompose_pri(priority), message);
    }
    let (Some(facility), Some(severity)) = (parsed.facility, parsed.severity) else {
        return fault(bytes, sender, "it is not syslog: expected a priority such as <13>");
    };
    let has_date = matches!(parsed.protocol, Protocol::RFC5424(_))
        || text.split_once('>').is_some_and(|(_, rest)| rest.trim_start().starts_with(char::is_numeric));
    let data = parsed.structured_data.iter().map(|element| {
        let parameters: Map<_, _> =
            element.params().map(|(name, value)| (name.to_string(), value.into())).collect();
        (element.id.to_owned(), Value::from(parameters))
    });
    let fields = json!({
        "facility": facility.as_str(),
        "severity": severity.as_str(),
        "level": severity as u8,
        "time": parsed.timestamp.filter(|_| has_date).map(|time| time.timestamp_millis()),
        "host": parsed.hostname,
        "program": parsed.appname,
        "pid": parsed.procid.map(|id| match id {
            ProcId::PID(number) => number.to_string(),
            ProcId::Name(name) => name.to_owned(),
        }),
        "msgid": parsed.msgid,
        "message": parsed.msg.trim_start_matches('\u{feff}'),
        "data": data.collect::<Map<_, _>>(),
    });
    let properties = Properties { origin: sender.ip().to_string().into(), ..Properties::default() };
    Item::Message { place: sender.to_string(), bytes: fields.to_string().into(), properties }
}
