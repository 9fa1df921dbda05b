//! Sends requests to peers, and retries those that fail.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rustls::crypto::CryptoProvider;
use serde::de::DeserializeOwned;
use ureq::http::{Method, Request, Response, StatusCode, Uri};
use ureq::tls::{PemItem, RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::ProblemDetails;

const CONNECT_LIMIT: Duration = Duration::from_secs(3);
/// A peer that has not answered an ordinary request by then is taken for frozen.
const ANSWER_LIMIT: Duration = Duration::from_secs(20);
/// An address that has never answered is likely wrong, though its peer may just be starting.
const FIRST_CONTACT_PATIENCE: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const REPORT_AFTER: Duration = Duration::from_secs(3);

/// How to reach a cluster.
#[derive(Clone)]
#[non_exhaustive]
pub struct ClientOptions {
    /// `HOST:PORT`, or a URL.
    pub peers: Vec<String>,
    /// The bearer token.
    pub token: Option<String>,
    /// Certificates to trust in place of the public authorities.
    pub authority: Option<PathBuf>,
    /// For how long a request is repeated.
    pub patience: Duration,
}

impl ClientOptions {
    /// Options without a token, and with the public certificate authorities.
    pub fn new(peers: impl IntoIterator<Item = impl ToString>, patience: Duration) -> Self {
        Self {
            peers: peers.into_iter().map(|peer| peer.to_string()).collect(),
            token: None,
            authority: None,
            patience,
        }
    }
}

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// A peer answered with an error.
    #[error("{}", .0.detail)]
    Refused(Box<ProblemDetails>),
    /// The request may or may not have been carried out.
    #[error("no answer from {peer}: {cause}; is a peer running there?")]
    Unanswered {
        /// The address that was tried last.
        peer: String,
        /// How the connection failed.
        cause: String,
    },
    /// The options, the events or the answer make no sense.
    #[error("{0}")]
    Unusable(String),
}

impl ClientError {
    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Refused(problem) => problem.status == StatusCode::SERVICE_UNAVAILABLE,
            Self::Unanswered { .. } => true,
            Self::Unusable(_) => false,
        }
    }
}

/// One HTTP request.
#[doc(hidden)]
pub struct Call<'a> {
    pub method: Method,
    pub path: &'a str,
    pub headers: &'a [(&'a str, &'a str)],
    pub body: &'a [u8],
    /// The peer may take long to answer, so the timeout is the client's whole patience.
    pub is_slow: bool,
}

#[doc(hidden)]
impl<'a> Call<'a> {
    pub fn new(method: Method, path: &'a str) -> Self {
        Self { method, path, headers: &[], body: &[], is_slow: false }
    }

    pub fn slow(method: Method, path: &'a str) -> Self {
        Self { is_slow: true, ..Self::new(method, path) }
    }
}

/// Sends requests to one of a cluster's peers, and moves on to the next when that fails. Clones share their
/// connections, and their choice of peer.
#[derive(Clone)]
pub struct Client {
    agent: Agent,
    bases: Arc<[String]>,
    authorization: Option<String>,
    patience: Duration,
    chosen: Arc<AtomicUsize>,
    has_had_contact: Arc<AtomicBool>,
}

impl Client {
    /// Checks the options. It connects only when the first request is made.
    pub fn new(options: &ClientOptions) -> Result<Self, ClientError> {
        if options.peers.is_empty() {
            return Err(ClientError::Unusable("no peer is named".into()));
        }
        let roots = options.authority.as_deref().map(read_roots).transpose()?.unwrap_or(RootCerts::WebPki);
        let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(tls_provider()).root_certs(roots);
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .max_redirects(0)
            .timeout_connect(Some(CONNECT_LIMIT))
            .tls_config(tls.build());
        let scheme = if options.authority.is_some() { "https" } else { "http" };
        Ok(Self {
            agent: config.build().into(),
            bases: options.peers.iter().map(|peer| base_url(scheme, peer)).collect::<Result<_, _>>()?,
            authorization: options.token.as_ref().map(|token| format!("Bearer {}", token.trim())),
            patience: options.patience,
            chosen: Arc::default(),
            has_had_contact: Arc::default(),
        })
    }

    /// A client of peers that have neither tokens nor TLS.
    pub fn plain(
        peers: impl IntoIterator<Item = impl ToString>,
        patience: Duration,
    ) -> Result<Self, ClientError> {
        Self::new(&ClientOptions::new(peers, patience))
    }

    #[doc(hidden)]
    pub fn json<T: DeserializeOwned>(&self, call: &Call<'_>) -> Result<T, ClientError> {
        serde_json::from_slice(&self.bytes(call)?).map_err(|error| {
            ClientError::Unusable(format!(
                "{} does not answer as a peer of this version: {error}",
                self.base()
            ))
        })
    }

    /// Returns as soon as the answer has begun.
    #[doc(hidden)]
    pub fn open(&self, call: &Call<'_>) -> Result<Response<Body>, ClientError> {
        self.persist(|| self.attempt(call))
    }

    #[doc(hidden)]
    pub fn bytes(&self, call: &Call<'_>) -> Result<Vec<u8>, ClientError> {
        self.persist(|| {
            let mut response = self.attempt(call)?;
            response.body_mut().with_config().read_to_vec().map_err(|error| self.failure(error))
        })
    }

    /// Repeats `attempt` while it fails in ways that may pass.
    fn persist<T>(&self, mut attempt: impl FnMut() -> Result<T, ClientError>) -> Result<T, ClientError> {
        let (began, mut reported) = (Instant::now(), false);
        for attempts in 1.. {
            let error = match attempt() {
                Err(error) if error.is_transient() => error,
                outcome => return outcome,
            };
            let known = self.has_had_contact.load(Ordering::Relaxed);
            let patience = if known { self.patience } else { self.patience.min(FIRST_CONTACT_PATIENCE) };
            if began.elapsed() >= patience && attempts >= self.bases.len() {
                return Err(error);
            }
            if began.elapsed() > REPORT_AFTER && !std::mem::replace(&mut reported, true) {
                tracing::warn!("{error} (still trying)");
            }
            self.chosen.fetch_add(1, Ordering::Relaxed);
            if attempts % self.bases.len() == 0 {
                std::thread::sleep(RETRY_PAUSE);
            }
        }
        unreachable!("the attempts are endless")
    }

    fn attempt(&self, call: &Call<'_>) -> Result<Response<Body>, ClientError> {
        let mut request =
            Request::builder().method(&call.method).uri(format!("{}{}", self.base(), call.path));
        let authorization = self.authorization.as_deref().map(|value| ("authorization", value));
        for (name, value) in call.headers.iter().copied().chain(authorization) {
            request = request.header(name, value);
        }
        let request = request
            .body(call.body)
            .map_err(|error| ClientError::Unusable(format!("cannot make the request: {error}")))?;
        let limit = if call.is_slow {
            self.patience.max(CONNECT_LIMIT)
        } else {
            self.patience.clamp(CONNECT_LIMIT, ANSWER_LIMIT)
        };
        let request = self.agent.configure_request(request).timeout_send_body(Some(limit));
        let request = request.timeout_recv_response(Some(limit)).build();
        let mut response = self.agent.run(request).map_err(|error| self.failure(error))?;
        self.has_had_contact.store(true, Ordering::Relaxed);
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = response.body_mut().read_to_vec().unwrap_or_default();
        let problem =
            serde_json::from_slice(&body).ok().filter(|problem: &ProblemDetails| !problem.detail.is_empty());
        let foreign =
            || ProblemDetails { detail: format!("{} answers {status}", self.base()), ..Default::default() };
        Err(ClientError::Refused(Box::new(ProblemDetails {
            status: status.as_u16(),
            ..problem.unwrap_or_else(foreign)
        })))
    }

    fn base(&self) -> &str {
        &self.bases[self.chosen.load(Ordering::Relaxed) % self.bases.len()]
    }

    fn failure(&self, error: ureq::Error) -> ClientError {
        let peer = self.base().trim_start_matches("http://").to_string();
        let mismatch = |cause: &dyn ToString| {
            let remedy =
                "a peer with TLS needs --peer https://HOST:PORT, and --ca if its certificate is private";
            ClientError::Unusable(format!("cannot talk to {peer}: {}; {remedy}", cause.to_string()))
        };
        match error {
            ureq::Error::Io(error) if error.kind() == ErrorKind::InvalidData => mismatch(&error),
            ureq::Error::Rustls(_) | ureq::Error::Tls(_) | ureq::Error::Protocol(_) => mismatch(&error),
            ureq::Error::Io(error) => ClientError::Unanswered { peer, cause: error.to_string() },
            error => ClientError::Unanswered { peer, cause: error.to_string() },
        }
    }
}

fn base_url(scheme: &str, peer: &str) -> Result<String, ClientError> {
    let url =
        if peer.contains("://") { peer.trim_end_matches('/').into() } else { format!("{scheme}://{peer}") };
    let is_sound = url.parse().is_ok_and(|uri: Uri| {
        matches!(uri.scheme_str(), Some("http" | "https")) && (peer.contains("://") || uri.port().is_some())
    });
    let unusable = || format!("{peer:?} is not a peer's address; write HOST:PORT, as in 127.0.0.1:7700");
    if is_sound { Ok(url) } else { Err(ClientError::Unusable(unusable())) }
}

fn read_roots(path: &Path) -> Result<RootCerts, ClientError> {
    let unusable = |cause: &dyn ToString| {
        ClientError::Unusable(format!("cannot use {}: {}", path.display(), cause.to_string()))
    };
    let pem = std::fs::read(path).map_err(|error| unusable(&error))?;
    let certificates = ureq::tls::parse_pem(&pem).filter_map(|item| match item {
        Ok(PemItem::Certificate(certificate)) => Some(certificate),
        _ => None,
    });
    match certificates.collect::<Vec<_>>() {
        none if none.is_empty() => Err(unusable(&"it holds no certificate in PEM form")),
        certificates => Ok(RootCerts::new_with_certs(&certificates)),
    }
}

#[allow(deprecated, reason = "links use ring already; the other provider adds minutes of C to every build")]
#[doc(hidden)]
pub fn tls_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
