//! A SOCKS5 proxy on loopback that restricts the Kafka client to the allowed hosts.
//!
//! Brokers name the addresses to use for them, and the client neither shows nor filters those. It does speak
//! SOCKS5, so its connections are made here.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, bail};
use dunlin_query::connector::Address;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::connect::{Permits, Task, in_time};

/// One for each partition, and a few for metadata.
const MAX_CONNECTIONS: usize = 4_096;
const VERSION: u8 = 5;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const BUFFER_BYTES: usize = 64 << 10;

pub(super) struct Proxy {
    pub address: SocketAddr,
    /// Why the last connection was not made, if it was not.
    refusal: watch::Receiver<Option<String>>,
    _task: Task,
}

impl Proxy {
    pub async fn open(permits: Arc<Permits>) -> anyhow::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, (refusals, refusal)) = (listener.local_addr()?, watch::channel(None));
        let accept = async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                if connections.len() < MAX_CONNECTIONS {
                    connections.spawn(relay(client, permits.clone(), refusals.clone()));
                }
            }
        };
        Ok(Self { address, refusal, _task: Task::spawn(accept) })
    }

    /// Replaces the client's error, which only says that the proxy hung up, by the proxy's reason.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let refusal = self.refusal.borrow().clone().filter(|_| format!("{error:#}").contains("SOCKS5"));
        refusal.map_or(error, anyhow::Error::msg)
    }
}

async fn relay(mut client: TcpStream, permits: Arc<Permits>, refusals: watch::Sender<Option<String>>) {
    match in_time(handshake(&mut client, &permits)).await {
        Ok(mut broker) => {
            _ = tokio::io::copy_bidirectional_with_sizes(
                &mut client,
                &mut broker,
                BUFFER_BYTES,
                BUFFER_BYTES,
            )
            .await;
        }
        Err(error) => _ = refusals.send_replace(Some(format!("{error:#}"))),
    }
}

async fn handshake(client: &mut TcpStream, permits: &Permits) -> anyhow::Result<TcpStream> {
    client.set_nodelay(true)?;
    let (_version, _methods) = (client.read_u8().await?, read_counted(client).await?);
    client.write_all(&[VERSION, 0]).await?;
    let host = match client.read_u32().await?.to_be_bytes() {
        [VERSION, 1, _, IPV4] => Ipv4Addr::from(client.read_u32().await?).to_string(),
        [VERSION, 1, _, NAME] => String::from_utf8(read_counted(client).await?)?,
        _ => bail!("a broker's address is neither a name nor IPv4"),
    };
    let server =
        Address::parse(&host, Some(client.read_u16().await?)).context("a broker's name is malformed")?;
    permits.admit_host(&server).context("a broker has named an address")?;
    let broker =
        TcpStream::connect(server.to_string()).await.with_context(|| format!("cannot reach {server}"))?;
    broker.set_nodelay(true)?;
    client.write_all(&[VERSION, 0, 0, IPV4, 0, 0, 0, 0, 0, 0]).await?;
    Ok(broker)
}

async fn read_counted(client: &mut TcpStream) -> std::io::Result<Vec<u8>> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(bytes)
}
