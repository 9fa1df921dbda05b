//! Webhooks.

use std::time::Duration;

use anyhow::{Context as _, anyhow};
use async_trait::async_trait;
use base64::Engine;
use dunlin_query::connector::{Http, SinkMap};
use ureq::Agent;
use ureq::http::Request;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::Context;
use super::encode::lines;
use super::message::Message;
use super::permits::Credential;
use super::sink::SinkConnection;
use super::stats::RetryAfter;
use dunlin_client::tls_provider;

/// Shorter than the sink's own timeout, so that no request is still under way when the next begins.
const REQUEST_LIMIT: Duration = Duration::from_secs(25);
const LONGEST_ASKED_PAUSE_S: u64 = 300;
/// An answer is read to its end only so that the connection can be used again.
const MAX_ANSWER_BYTES: u64 = 64 << 10;

pub(super) struct Webhook {
    agent: Agent,
    http: Http,
    media_type: &'static str,
    authorization: Option<String>,
}

impl Webhook {
    pub fn new(context: &Context, http: &Http, map: &SinkMap) -> anyhow::Result<Self> {
        let own = context.permits.authorities.as_ref().map(|authorities| {
            RootCerts::from(authorities.iter().map(|authority| Certificate::from_der(authority).to_owned()))
        });
        let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(tls_provider());
        // A redirect or a proxy would lead to a host that the operator has not allowed.
        let config = Agent::config_builder().max_redirects(0).proxy(None).http_status_as_error(false);
        let config = config.timeout_global(Some(REQUEST_LIMIT)).user_agent("dunlin");
        let authorization =
            context.permits.credential(std::slice::from_ref(&http.server))?.map(|secret| match secret {
                Credential::Login { user, password } => {
                    format!(
                        "Basic {}",
                        base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}"))
                    )
                }
                Credential::Token(token) => format!("Bearer {token}"),
            });
        Ok(Self {
            agent: config.tls_config(tls.root_certs(own.unwrap_or(RootCerts::WebPki)).build()).build().into(),
            media_type: match (map.is_csv, http.batch_size) {
                (true, _) => "text/csv; charset=utf-8",
                (false, 1) => "application/json",
                (false, _) => "application/x-ndjson",
            },
            http: http.clone(),
            authorization,
        })
    }
}

#[async_trait]
impl SinkConnection for Webhook {
    fn batch_size(&self) -> usize {
        self.http.batch_size
    }

    async fn deliver(&mut self, heading: &str, messages: &[Message]) -> anyhow::Result<()> {
        let key = match messages {
            [] => return Ok(()),
            [only] => only.id.clone(),
            [first, .., last] => format!("{}-{}", first.id, last.offset),
        };
        let mut request = Request::builder().method(self.http.method).uri(&self.http.url);
        request = request.header("content-type", self.media_type).header("idempotency-key", key);
        if let Some(authorization) = &self.authorization {
            request = request.header("authorization", authorization);
        }
        let (agent, request) = (self.agent.clone(), request.body(lines(heading, messages))?);
        let send = move || {
            let (head, mut body) = agent.run(request)?.into_parts();
            _ = body.with_config().limit(MAX_ANSWER_BYTES).read_to_vec();
            anyhow::Ok(head)
        };
        let server = &self.http.server;
        let head =
            tokio::task::spawn_blocking(send).await?.with_context(|| format!("cannot reach {server}"))?;
        if head.status.is_success() {
            return Ok(());
        }
        let hint = if head.status.is_redirection() { ", and redirects are not followed" } else { "" };
        let cause = format!("{server} answers {}{hint}", head.status);
        let asked =
            head.headers.get("retry-after").and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        Err(match asked {
            Some(seconds) => {
                anyhow!(RetryAfter(Duration::from_secs(seconds.min(LONGEST_ASKED_PAUSE_S)))).context(cause)
            }
            None => anyhow!(cause),
        })
    }
}
