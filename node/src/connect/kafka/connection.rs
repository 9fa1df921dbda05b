//! One connection to a broker, with one request under way at a time.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use bytes::{BufMut, Bytes};
use dunlin_query::connector::Address;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::ClientConfig;
use tokio_rustls::rustls::pki_types::ServerName;

use super::checked;

/// Brokers close a connection that has been idle for ten minutes, and load balancers do so sooner.
const MAX_IDLE: Duration = Duration::from_secs(120);
const MAX_THROTTLE: Duration = Duration::from_secs(3_600);

/// A request that this client makes.
pub(super) trait Call: Encodable + HeaderVersion + Send + Sync {
    type Response: Decodable + HeaderVersion;
    const KEY: ApiKey;
    /// The oldest has all that is needed of it, and later ones than these name topics by their ids.
    const SPOKEN: RangeInclusive<i16>;
    const MAX_ANSWER_BYTES: usize;
    /// For how long a client that has passed its quota must stay silent.
    fn throttle_ms(answer: &Self::Response) -> i32;
}

macro_rules! calls {
    ($($key:ident($request:ty) -> $response:ty: $versions:expr, $mebibytes:expr, $throttle:expr;)*) => {$(
        impl Call for $request {
            type Response = $response;
            const KEY: ApiKey = ApiKey::$key;
            const SPOKEN: RangeInclusive<i16> = $versions;
            const MAX_ANSWER_BYTES: usize = $mebibytes << 20;
            fn throttle_ms(answer: &Self::Response) -> i32 {
                let throttle: fn(&Self::Response) -> i32 = $throttle;
                throttle(answer)
            }
        }
    )*};
}

calls! {
    ApiVersions(ApiVersionsRequest) -> ApiVersionsResponse: 0..=0, 1, |_| 0;
    SaslHandshake(SaslHandshakeRequest) -> SaslHandshakeResponse: 1..=1, 1, |_| 0;
    SaslAuthenticate(SaslAuthenticateRequest) -> SaslAuthenticateResponse: 0..=2, 1, |_| 0;
    Metadata(MetadataRequest) -> MetadataResponse: 4..=12, 16, |it| it.throttle_time_ms;
    ListOffsets(ListOffsetsRequest) -> ListOffsetsResponse: 2..=7, 16, |it| it.throttle_time_ms;
    Fetch(FetchRequest) -> FetchResponse: 4..=12, 128, |it| it.throttle_time_ms;
    Produce(ProduceRequest) -> ProduceResponse: 3..=9, 16, |it| it.throttle_time_ms;
    InitProducerId(InitProducerIdRequest) -> InitProducerIdResponse: 0..=4, 1, |it| it.throttle_time_ms;
    FindCoordinator(FindCoordinatorRequest) -> FindCoordinatorResponse: 0..=3, 1, |it| it.throttle_time_ms;
    OffsetCommit(OffsetCommitRequest) -> OffsetCommitResponse: 2..=8, 16, |it| it.throttle_time_ms;
}

#[derive(Debug, thiserror::Error)]
#[error("it speaks none of the versions {1:?} of {0:?}")]
pub(super) struct Unspoken(ApiKey, RangeInclusive<i16>);

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub(super) struct Connection {
    socket: Box<dyn Socket>,
    client_id: StrBytes,
    /// The broker's range of versions for each request.
    versions: Vec<(i16, RangeInclusive<i16>)>,
    correlation_id: i32,
    used_at: Instant,
    /// When the broker will end the session of the login.
    pub expires_at: Option<Instant>,
}

impl Connection {
    pub async fn open(
        server: &Address,
        tls: Option<&Arc<ClientConfig>>,
        client_id: StrBytes,
    ) -> anyhow::Result<Self> {
        let host = server.host.trim_matches(['[', ']']);
        let plain = TcpStream::connect((host, server.port)).await?;
        plain.set_nodelay(true)?;
        let socket: Box<dyn Socket> = match tls {
            Some(config) => {
                let name = ServerName::try_from(host.to_owned())?;
                Box::new(TlsConnector::from(config.clone()).connect(name, plain).await?)
            }
            None => Box::new(plain),
        };
        let (versions, used_at) = (vec![(ApiKey::ApiVersions as i16, 0..=0)], Instant::now());
        let mut connection =
            Self { socket, client_id, versions, correlation_id: 0, used_at, expires_at: None };
        let answer = connection.call(&ApiVersionsRequest::default()).await;
        let answer = answer.context("it does not answer as Kafka does; is security.protocol right?")?;
        checked(answer.error_code)?;
        connection.versions =
            answer.api_keys.iter().map(|api| (api.api_key, api.min_version..=api.max_version)).collect();
        Ok(connection)
    }

    pub fn is_fresh(&self) -> bool {
        self.used_at.elapsed() < MAX_IDLE && self.expires_at.is_none_or(|end| Instant::now() < end)
    }

    /// After an error, or if the future is dropped, the connection is out of step and must be dropped too.
    pub async fn call<R: Call>(&mut self, request: &R) -> anyhow::Result<R::Response> {
        let version = self.version::<R>()?;
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY as i16)
            .with_request_api_version(version)
            .with_correlation_id(self.correlation_id)
            .with_client_id(Some(self.client_id.clone()));
        let header_version = R::header_version(version);
        let length = header.compute_size(header_version)? + request.compute_size(version)?;
        let mut frame = Vec::with_capacity(4 + length);
        frame.put_i32(length.try_into()?);
        header.encode(&mut frame, header_version)?;
        request.encode(&mut frame, version)?;
        self.socket.write_all(&frame).await?;
        self.socket.flush().await?;

        let mut frame = self.receive(R::MAX_ANSWER_BYTES).await?;
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version))?;
        ensure!(header.correlation_id == self.correlation_id, "it has answered another request");
        self.used_at = Instant::now();
        R::Response::decode(&mut frame, version).context("its answer is malformed")
    }

    async fn receive(&mut self, max_bytes: usize) -> anyhow::Result<Bytes> {
        let length = self.socket.read_u32().await.context("it has closed the connection")? as usize;
        ensure!(length <= max_bytes, "it announces an answer of {length} bytes, which is too large");
        let mut frame = Vec::with_capacity(length).limit(length);
        while frame.has_remaining_mut() {
            ensure!(self.socket.read_buf(&mut frame).await? > 0, "it has closed the connection");
        }
        Ok(frame.into_inner().into())
    }

    fn version<R: Call>(&self) -> anyhow::Result<i16> {
        let offered = self.versions.iter().find(|(key, _)| *key == R::KEY as i16);
        let common =
            offered.and_then(|(_, offered)| R::SPOKEN.rev().find(|version| offered.contains(version)));
        Ok(common.ok_or(Unspoken(R::KEY, R::SPOKEN))?)
    }
}

pub(super) fn throttle<R: Call>(answer: &R::Response) -> Duration {
    Duration::from_millis(R::throttle_ms(answer).max(0) as u64).min(MAX_THROTTLE)
}
