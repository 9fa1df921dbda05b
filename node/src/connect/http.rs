//! Webhooks.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use dunlin_client::tls_provider;
use dunlin_query::connector::{Address, Body, Http, SinkMap, Syntax, Template, Url};
use ring::hmac;
use ureq::Agent;
use ureq::http::{Request, StatusCode, request, response};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use super::encode::lines;
use super::message::{Message, is_reserved_in_url, percent_encoded};
use super::permits::Credential;
use super::sink::{BatchRefused, SinkConnection};
use super::stats::RetryAfter;
use super::{Context, Permits};
use crate::format::quote;

/// Shorter than the sink's own timeout, so that no request is still under way when the next begins.
const REQUEST_LIMIT: Duration = Duration::from_secs(25);
const LONGEST_ASKED_PAUSE_S: u64 = 300;
/// An answer is read to its end only so that the connection can be used again.
const MAX_ANSWER_BYTES: u64 = 64 << 10;

/// A client for one server, which must be an allowed one.
pub(super) fn agent(permits: &Permits, server: &Address) -> anyhow::Result<Agent> {
    permits.admit_host(server)?;
    let own = permits.authorities.as_ref().map(|authorities| {
        RootCerts::from(authorities.iter().map(|authority| Certificate::from_der(authority).to_owned()))
    });
    let identity = permits.identity(std::slice::from_ref(server)).map(|identity| {
        let chain: Vec<_> = identity.chain.iter().map(|it| Certificate::from_der(it).to_owned()).collect();
        PrivateKey::from_pem(identity.pem.as_bytes()).map(|key| ClientCert::new_with_certs(&chain, key))
    });
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(tls_provider());
    let tls = tls.root_certs(own.unwrap_or(RootCerts::WebPki)).client_cert(identity.transpose()?);
    // A redirect or a proxy would lead to a host that the operator has not allowed.
    let config = Agent::config_builder().max_redirects(0).proxy(None).http_status_as_error(false);
    Ok(config.timeout_global(Some(REQUEST_LIMIT)).user_agent("dunlin").tls_config(tls.build()).build().into())
}

/// The value of the header `Authorization`.
pub(super) fn authorization(credential: &Credential) -> anyhow::Result<String> {
    Ok(match credential {
        Credential::Login { user, password } => {
            format!("Basic {}", BASE64.encode(format!("{user}:{password}")))
        }
        Credential::Token(token) => format!("Bearer {token}"),
        Credential::NatsUser(_) => anyhow::bail!("its --credential is one for NATS"),
    })
}

pub(super) struct Webhook {
    context: Arc<Context>,
    http: Http,
    map: SinkMap,
    /// At most one for each allowed host.
    agents: Vec<(Address, Agent)>,
}

impl Webhook {
    pub fn new(context: &Arc<Context>, http: &Http, map: &SinkMap) -> Self {
        Self { context: context.clone(), http: http.clone(), map: map.clone(), agents: Vec::new() }
    }

    fn media_type(&self) -> &'static str {
        match (&self.map.body, self.http.batch_size) {
            _ if self.map.schema.is_some() => "application/octet-stream",
            (Body::Csv { .. }, _) => "text/csv; charset=utf-8",
            (Body::Payload { syntax: Syntax::Xml, .. }, 1) => "application/xml",
            (Body::Payload { syntax: Syntax::Xml | Syntax::Text, .. }, _) => "text/plain; charset=utf-8",
            (_, 1) => "application/json",
            _ => "application/x-ndjson",
        }
    }

    fn url_of(message: &Message, template: &Template) -> anyhow::Result<Url> {
        let text = message.fill(template, |value| match value.ok_or("it is null")? {
            whole if template.is_one_attribute() => Ok(whole),
            step if step == "." || step == ".." => Err("it would lead to another path"),
            value => Ok(percent_encoded(&value, is_reserved_in_url)),
        });
        // The error would show the template, which may hold a secret by now.
        let text = text.map_err(|_| message.undeliverable("a value for its URL is null, `.` or `..`"))?;
        Ok(Url::parse(&text)
            .map_err(|cause| message.undeliverable(format!("its URL is not sound: {cause}")))?)
    }

    /// All but the body and what depends on it. Secrets go into the templates before the event's values do, so no value
    /// can name one.
    fn head(&self, message: &Message) -> anyhow::Result<(Url, request::Builder)> {
        let Context { permits, connector, .. } = &*self.context;
        let without_secrets =
            self.http.url.map_text(|text| dunlin_query::connector::substitute(text, |_| Some("%20")));
        let Url { server, is_tls, .. } = Self::url_of(message, &without_secrets)?;
        let servers = std::slice::from_ref(&server);
        permits
            .admit_servers(connector, servers, is_tls)
            .map_err(|cause| message.undeliverable(cause.to_string()))?;
        let url = Self::url_of(message, &permits.with_secrets(&self.http.url, &server))?;
        anyhow::ensure!(url.server == server, "a secret in its URL names another server");
        let mut request = Request::builder().method(self.http.method).uri(url.to_string());
        for (name, value) in &self.map.headers {
            let is_reserved = |it: char| !it.is_ascii() || it.is_control();
            let escape =
                |value: Option<String>| Ok(percent_encoded(&value.ok_or("it is null")?, is_reserved));
            if let Ok(value) = message.fill(&permits.with_secrets(value, &server), escape) {
                request = request.header(&**name, value);
            }
        }
        if self.map.header("content-type").is_none() && self.http.has_body() {
            request = request.header("content-type", self.media_type());
        }
        if let (None, Some(credential)) =
            (self.map.header("authorization"), permits.login(connector, servers)?)
        {
            request = request.header("authorization", authorization(&credential)?);
        }
        Ok((url, request))
    }

    /// As the Standard Webhooks specification has it.
    fn sign(
        &self,
        request: request::Builder,
        server: &Address,
        id: &str,
        body: &[u8],
    ) -> anyhow::Result<request::Builder> {
        let Some(name) = &self.http.signing_secret else { return Ok(request) };
        let secret = self.context.permits.secret(server, name)?;
        let key = match secret.strip_prefix("whsec_") {
            Some(encoded) => BASE64
                .decode(encoded)
                .ok()
                .with_context(|| format!("the secret {name} is not base64 after `whsec_`"))?,
            None => secret.into(),
        };
        let now = jiff::Timestamp::now().as_second();
        let signed = [format!("{id}.{now}.").as_bytes(), body].concat();
        let signature = BASE64.encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), &signed));
        Ok(request
            .header("webhook-id", id)
            .header("webhook-timestamp", now)
            .header("webhook-signature", format!("v1,{signature}")))
    }

    async fn send(
        &mut self,
        server: &Address,
        request: Request<Vec<u8>>,
    ) -> anyhow::Result<(response::Parts, Vec<u8>)> {
        let known = self.agents.iter().find(|(known, _)| known == server).map(|(_, agent)| agent.clone());
        let agent = match known {
            Some(agent) => agent,
            None => self.agents.push_mut((server.clone(), agent(&self.context.permits, server)?)).1.clone(),
        };
        let has_body = self.http.has_body();
        let send = move || {
            let answer = if has_body { agent.run(request) } else { agent.run(request.map(drop)) };
            let (head, mut body) = answer?.into_parts();
            anyhow::Ok((head, body.with_config().limit(MAX_ANSWER_BYTES).read_to_vec().unwrap_or_default()))
        };
        tokio::task::spawn_blocking(send).await?.with_context(|| format!("cannot reach {server}"))
    }
}

/// Whether the same request will always get this answer. A refused login is the operator's to mend, and is no fault of
/// the event.
fn is_final(status: StatusCode) -> bool {
    status.is_client_error() && !matches!(status.as_u16(), 401 | 407 | 408 | 425 | 429)
}

#[async_trait]
impl SinkConnection for Webhook {
    fn batch_size(&self) -> usize {
        self.http.batch_size
    }

    fn belonging_together(&self, messages: &[Message]) -> usize {
        let url = |message: &Message| message.fill(&self.http.url, |value| Ok(format!("{value:?}"))).ok();
        let Some((first, first_url)) = messages.first().map(|first| (first, url(first))) else { return 0 };
        messages.iter().take_while(|it| it.headers == first.headers && url(it) == first_url).count()
    }

    async fn deliver(&mut self, heading: &str, messages: &[Message]) -> anyhow::Result<()> {
        let (first, key) = match messages {
            [] => return Ok(()),
            [only] => (only, only.id.clone()),
            [first, .., last] => (first, format!("{}-{}", first.id, last.offset)),
        };
        let body = match &self.map.body {
            _ if !self.http.has_body() => Vec::new(),
            Body::Payload { .. } if self.http.batch_size == 1 => first.body.clone(),
            _ => lines(heading, messages),
        };
        let (Url { server, .. }, request) = self.head(first)?;
        let request = self.sign(request, &server, &key, &body)?.header("idempotency-key", key).body(body);
        let request =
            request.map_err(|cause| first.undeliverable(format!("it makes no sound request: {cause}")))?;
        let (head, answer) = self.send(&server, request).await?;
        if head.status.is_success() {
            return Ok(());
        }
        let mut cause = format!("{server} answers {}", head.status);
        if head.status.is_redirection() {
            cause += ", and redirects are not followed";
        } else if is_final(head.status) {
            // An answer may repeat the request, with its secrets.
            if !answer.is_empty() && !self.context.permits.has_secrets_for(&server) {
                cause += &format!(": {}", quote(String::from_utf8_lossy(&answer).trim()));
            }
            return Err(if messages.len() > 1 {
                BatchRefused.into()
            } else {
                first.undeliverable(cause).into()
            });
        }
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
