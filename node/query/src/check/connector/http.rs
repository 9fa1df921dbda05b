//! The elements of HTTP sinks and sources.

use dunlin_protocol::Schema;

use super::elements::{Elements, WHERE_SECRETS_GO};
use super::only_nested;
use crate::check::Checker;
use crate::connector::{Http, Url, substitute};
use crate::diagnostics::{Problem, Result};
use crate::syntax::ast::Annotation;

const METHODS: [&str; 5] = ["POST", "PUT", "PATCH", "DELETE", "GET"];
const TUNING: &str = "it only tunes Siddhi's own connections and threads";
const OF_A_SINK: [&str; 29] = [
    "socket.idle.timeout",
    "chunk.disabled",
    "blocking.io",
    "max.redirect.count",
    "client.bootstrap.configuration",
    "client.bootstrap.configurations",
    "client.bootstrap.nodelay",
    "client.bootstrap.keepalive",
    "client.bootstrap.sendbuffersize",
    "client.bootstrap.recievebuffersize",
    "client.bootstrap.connect.timeout",
    "client.bootstrap.socket.reuse",
    "client.bootstrap.socket.timeout",
    "client.threadpool.configurations",
    "client.connection.pool.count",
    "client.max.active.connections.per.pool",
    "client.min.idle.connections.per.pool",
    "client.max.idle.connections.per.pool",
    "max.pool.active.connections",
    "min.pool.idle.connections",
    "max.pool.idle.connections",
    "min.evictable.idle.time",
    "time.between.eviction.runs",
    "max.wait.time",
    "test.on.borrow",
    "test.while.idle",
    "exhausted.action",
    "executor.service.threads",
    "sender.thread.count",
];
const OF_A_SOURCE: [&str; 9] = [
    "worker.count",
    "socket.idle.timeout",
    "request.size.validation.configurations",
    "header.validation.configurations",
    "server.bootstrap.configurations",
    "server.bootstrap.configuration",
    "server.bootstrap.boss.group.size",
    "server.bootstrap.worker.group.size",
    "trace.log.enabled",
];
const OF_TLS: [&str; 6] = [
    "ssl.configurations",
    "ssl.enabled.protocols",
    "ciphers",
    "parameters",
    "https.truststore.file",
    "https.truststore.password",
];

pub(super) fn http(elements: &mut Elements<'_>, stream: &Schema) -> Result<Http> {
    let named = elements.require_any(&["publisher.url", "url"])?;
    elements.ignore(&OF_A_SINK, TUNING);
    elements.ignore(&["tls.store.type"], "certificates come from the peer's flags");
    elements.refuse(&OF_TLS, "TLS is set up by the peer's --connector-ca and --client-cert")?;
    elements.allow_only("ssl.protocol", &["TLS", "TLSv1.2", "TLSv1.3"], "TLS 1.2 and 1.3 are spoken")?;
    elements.allow_only("ssl.verification.disabled", &["false"], "give the peers --connector-ca")?;
    elements.allow_only("hostname.verification.enabled", &["true"], "a certificate must name its host")?;
    let elsewhere = "it would lead to a host that the operator has not allowed";
    elements.allow_only("follow.redirect", &["false"], elsewhere)?;
    elements.refuse(&["proxy.host", "proxy.port", "proxy.username", "proxy.password"], elsewhere)?;
    elements.refuse(
        &[
            "oauth.username",
            "oauth.password",
            "oauth.scope",
            "consumer.key",
            "consumer.secret",
            "token.url",
            "refresh.token",
        ],
        "no token is fetched; give the peers one with --credential",
    )?;
    let url = named.template(named.value.trim(), stream)?;
    // With two values in turn, the examples differ where the event decides.
    let example = |value| {
        let text = substitute(&url.filled_with(value), |_| Some("%20"));
        Url::parse(&text).map_err(|cause| match text.contains('@') || named.value.contains("${") {
            true => Problem::at(named.span, cause).help(format!("{WHERE_SECRETS_GO} in the path")),
            false => Problem::at(named.span, cause),
        })
    };
    let (one, other) = (example("1")?, example("2")?);
    let method =
        elements.take("method").map_or(Ok("POST"), |it| it.choice(&METHODS.map(|name| (name, name))))?;
    let most = if matches!(method, "GET" | "DELETE") { 1 } else { 10_000 };
    Ok(Http {
        server: (one.server == other.server).then_some(one.server),
        is_tls: one.is_tls,
        url,
        method,
        batch_size: elements.take("batch.size").map_or(Ok(1), |size| size.number(size.value, 1..=most))?,
        signing_secret: elements.take("signing.secret").map(|it| it.secret()).transpose()?,
    })
}

impl Checker<'_> {
    /// It makes no connector, since every peer takes events for every stream.
    pub(super) fn http_source(&mut self, annotation: &Annotation<'_>, stream: &Schema) -> Result<()> {
        let (mut elements, route) = (
            Elements::of(annotation),
            format!("every peer takes POST /v1/streams/{}/events", stream.stream.name),
        );
        elements.take_any(&["type", "name", "receiver.url"]);
        elements.ignore(&OF_A_SOURCE, TUNING);
        elements.ignore(&["ssl.protocol", "tls.store.type"], "TLS is set up by the peer's flags");
        elements.refuse(&["ssl.verify.client", "ssl.configurations"], "TLS is set up by the peer's flags")?;
        elements.allow_only("basic.auth.enabled", &["false"], "the peer's tokens say who may send")?;
        if let Some(map) = only_nested(annotation, "map")? {
            let mut elements = Elements::of(map);
            elements.require("type")?.choice(&[("json", ()), ("csv", ())])?;
            elements.ignore(&["fail.on.missing.attribute"], "an attribute that an event lacks is null");
            if elements.finish().is_err() || !map.nested.is_empty() {
                let problem = Problem::at(map.name.span, "the `@map` of an HTTP source has only a type");
                return Err(problem.help(format!("{route}, with parameters such as ?column=")));
            }
        }
        elements.finish()?.into_iter().for_each(|warning| self.warn(warning));
        self.warn(*Problem::at(annotation.name.span, "an HTTP source opens no port of its own").help(route));
        Ok(())
    }
}
