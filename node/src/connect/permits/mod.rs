//! What the operator lets connectors reach, and with which credentials. Nothing is allowed by default.

mod files;
mod flags;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use dunlin_client::tls_provider;
use dunlin_query::connector::{
    Address, Connector, Endpoint, Mapping, OwnSchema, Registry, SchemaFormat, Settings, Template, substitute,
};
pub use flags::PermitFlags;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

#[derive(Clone, PartialEq)]
pub(super) enum Credential {
    Login {
        user: String,
        password: String,
    },
    Token(String),
    /// The text of a `.creds` file.
    NatsUser(String),
}

/// A client certificate.
pub(super) struct Identity {
    pub chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
    pub pem: String,
}

pub struct Permits {
    hosts: Vec<Address>,
    readable: Vec<PathBuf>,
    writable: Vec<PathBuf>,
    listeners: Vec<SocketAddr>,
    credentials: Vec<(Address, Credential)>,
    identities: Vec<(Address, Identity)>,
    /// Each with the one server that may get it, and its name.
    secrets: Vec<(Address, String, String)>,
    pub settings: Arc<Settings>,
    allows_plain_credentials: bool,
    pub(super) authorities: Option<Vec<CertificateDer<'static>>>,
}

/// The secrets that a webhook sends in its URL and its headers.
fn secrets_sent_by(connector: &Connector) -> Vec<String> {
    let (Endpoint::Http(http), Mapping::Sink(map)) = (&connector.endpoint, &connector.mapping) else {
        return Vec::new();
    };
    let mut names = Vec::new();
    for template in map.headers.iter().map(|(_, value)| value).chain([&http.url]) {
        substitute(&template.filled_with(" "), |name| {
            names.push(name.to_owned());
            None
        });
    }
    names
}

impl Permits {
    pub fn admit(&self, connector: &Connector) -> anyhow::Result<()> {
        connector.schema_format().map(|format| self.admit_schemas(format)).transpose()?;
        match &connector.endpoint {
            Endpoint::Unresolved { cause } => bail!("{cause}"),
            Endpoint::File(file) => {
                self.locate(Path::new(&file.path.example()), !connector.is_source()).map(drop)
            }
            Endpoint::Syslog(syslog) if !self.listeners.contains(&syslog.address) => {
                bail!("{0} is not allowed; peers need --allow-listen {0}", syslog.address)
            }
            endpoint => self.admit_servers(connector, endpoint.servers(), endpoint.is_tls()),
        }
    }

    pub(super) fn admit_schemas(&self, format: &SchemaFormat) -> anyhow::Result<()> {
        if let Some(OwnSchema::File(path)) = &format.own {
            self.locate(Path::new(path), false)?;
        }
        let Some(Registry { server, is_tls, .. }) = &format.registry else { return Ok(()) };
        self.admit_host(server)?;
        let is_hidden = *is_tls || server.is_loopback();
        ensure!(
            self.credential(std::slice::from_ref(server))?.is_none()
                || is_hidden
                || self.allows_plain_credentials,
            "the registry's credential would travel without TLS; peers need --allow-plain-credentials for that"
        );
        Ok(())
    }

    /// Whether the connector may reach these servers, with all that it would tell them.
    pub(super) fn admit_servers(
        &self,
        connector: &Connector,
        servers: &[Address],
        is_tls: bool,
    ) -> anyhow::Result<()> {
        let sent = secrets_sent_by(connector);
        let signing =
            if let Endpoint::Http(http) = &connector.endpoint { http.signing_secret.as_ref() } else { None };
        for server in servers {
            self.admit_host(server)?;
            sent.iter().chain(signing).try_for_each(|name| self.secret(server, name).map(drop))?;
        }
        let is_hidden = is_tls || servers.iter().all(Address::is_loopback);
        ensure!(
            self.login(connector, servers)?.is_none() && sent.is_empty()
                || is_hidden
                || self.allows_plain_credentials,
            "its credential would travel without TLS; peers need --allow-plain-credentials for that"
        );
        Ok(())
    }

    pub(super) fn admit_host(&self, server: &Address) -> anyhow::Result<()> {
        ensure!(self.hosts.contains(server), "{server} is not allowed; peers need --allow-host {server}");
        Ok(())
    }

    /// What the connector logs in with: the user that it names, or else the servers' credential.
    pub(super) fn login(
        &self,
        connector: &Connector,
        servers: &[Address],
    ) -> anyhow::Result<Option<Credential>> {
        let Some(login) = &connector.login else { return Ok(self.credential(servers)?.cloned()) };
        let passwords = servers
            .iter()
            .map(|server| self.secret(server, &login.secret))
            .collect::<anyhow::Result<Vec<_>>>()?;
        ensure!(passwords.windows(2).all(|it| it[0] == it[1]), "its servers do not have the same --secret");
        Ok(passwords
            .first()
            .map(|&password| Credential::Login { user: login.user.clone(), password: password.into() }))
    }

    /// A client sends one credential to all of its servers, so the operator must have given them all the same one.
    pub(super) fn credential(&self, servers: &[Address]) -> anyhow::Result<Option<&Credential>> {
        let of =
            |server| self.credentials.iter().find(|(known, _)| known == server).map(|(_, secret)| secret);
        let first = servers.first().and_then(of);
        ensure!(
            servers.iter().all(|server| of(server) == first),
            "its servers do not have the same --credential"
        );
        Ok(first)
    }

    pub(super) fn secret(&self, server: &Address, name: &str) -> anyhow::Result<&str> {
        let found = self.secrets.iter().find(|(of, known, _)| of == server && known == name);
        let found = found.with_context(|| format!("peers need --secret {server}/{name}=SECRET"))?;
        Ok(&found.2)
    }

    pub(super) fn with_secrets(&self, template: &Template, server: &Address) -> Template {
        template.map_text(|text| substitute(text, |name| self.secret(server, name).ok()))
    }

    pub(super) fn has_secrets_for(&self, server: &Address) -> bool {
        self.secrets.iter().any(|(of, ..)| of == server)
            || self.credentials.iter().any(|(of, _)| of == server)
    }

    /// That of the first server that has one.
    pub(super) fn identity(&self, servers: &[Address]) -> Option<&Identity> {
        servers
            .iter()
            .find_map(|server| self.identities.iter().find(|(of, _)| of == server))
            .map(|(_, it)| it)
    }

    pub(super) fn tls(&self, servers: &[Address]) -> anyhow::Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        match &self.authorities {
            Some(own) => own.iter().try_for_each(|authority| roots.add(authority.clone()))?,
            None => roots.roots = webpki_roots::TLS_SERVER_ROOTS.to_vec(),
        }
        let builder =
            ClientConfig::builder_with_provider(tls_provider()).with_safe_default_protocol_versions()?;
        let builder = builder.with_root_certificates(Arc::new(roots));
        match self.identity(servers) {
            Some(Identity { chain, key, .. }) => builder
                .with_client_auth_cert(chain.clone(), key.clone_key())
                .context("cannot use its --client-cert"),
            None => Ok(builder.with_no_client_auth()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::flags::address;
    use super::*;

    #[test]
    fn a_credential_leaves_the_host_without_tls_only_by_the_operators_leave() {
        let is_admitted = |url: &str, allow_plain_credentials| {
            let server = url.split_once("//").unwrap().1;
            let mut flags = PermitFlags::default();
            (flags.allow_host, flags.credential) =
                (vec![address(server).unwrap()], vec![format!("{server}=token")]);
            flags.allow_plain_credentials = allow_plain_credentials;
            let text = format!("@sink(type='http', publisher.url='{url}') define stream S (n int);");
            let app = dunlin_query::compile(&text, &Default::default()).unwrap();
            flags.permits(|secret| Ok(secret.into())).unwrap().admit(app.connectors().next().unwrap()).is_ok()
        };
        assert!(!is_admitted("http://hooks.invalid:443", false));
        assert!(is_admitted("http://hooks.invalid:443", true));
        assert!(is_admitted("https://hooks.invalid:443", false));
        assert!(is_admitted("http://[::1]:80", false));
    }
}
