//! Accepts HTTP connections, plain or under TLS, and bounds their number, their buffers and their silence.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use dunlin_client::tls_provider;

/// Further connections wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 4_096;
/// The timeout for a TLS handshake, for a request's head, and between requests.
const SILENCE_LIMIT: Duration = Duration::from_secs(30);
/// hyper asks a response for more only while it holds less than this. It also bounds a request's head.
const BUFFER_BYTES: usize = 72 << 10;
/// The kernel would take megabytes for a client that has stopped reading. Bytes in flight do not count, so this does
/// not slow a distant client down.
#[cfg(target_os = "linux")]
const KERNEL_UNSENT_BYTES: u32 = 64 << 10;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Tls(TlsAcceptor);

impl Tls {
    /// Takes two PEM files.
    pub fn load(chain: &Path, key: &Path) -> anyhow::Result<Self> {
        let certificates = CertificateDer::pem_file_iter(chain)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .with_context(|| format!("cannot read certificates from {}", chain.display()))?;
        // The parser's own message could quote the key.
        let secret = PrivateKeyDer::from_pem_file(key)
            .ok()
            .with_context(|| format!("cannot read a private key in PEM form from {}", key.display()))?;
        let config = ServerConfig::builder_with_provider(tls_provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(certificates, secret)
            .with_context(|| format!("cannot use {} with {}", chain.display(), key.display()))?;
        Ok(Self(Arc::new(config).into()))
    }
}

/// Serves until it is dropped, which also ends the connections.
pub async fn serve(listener: TcpListener, router: Router, tls: Option<Tls>) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((socket, _)) => drop(connections.spawn(connect(socket, router.clone(), tls.clone()))),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                }
            },
        }
    }
}

async fn connect(socket: TcpStream, router: Router, tls: Option<Tls>) -> io::Result<()> {
    socket.set_nodelay(true)?;
    // A sandboxed kernel may lack the option, which only saves memory.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&socket).set_tcp_notsent_lowat(KERNEL_UNSENT_BYTES).ok();
    match tls {
        Some(Tls(tls)) => {
            serve_http(tokio::time::timeout(SILENCE_LIMIT, tls.accept(socket)).await??, router).await
        }
        None => serve_http(socket, router).await,
    }
}

async fn serve_http(socket: impl AsyncRead + AsyncWrite + Unpin, router: Router) -> io::Result<()> {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(SILENCE_LIMIT).max_buf_size(BUFFER_BYTES);
    http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(router))
        .await
        .map_err(io::Error::other)
}
