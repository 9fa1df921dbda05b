//! What the operator lets connectors reach, and with which credentials. Nothing is allowed by default.

use std::fs::File;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use dunlin_query::connector::{Address, Connector, Endpoint};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use dunlin_client::tls_provider;

/// Credentials are parsed after clap is done, since its messages would quote them.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Connectors")]
pub struct PermitFlags {
    /// A server that sources and sinks may connect to, by the name that apps or brokers use for it
    #[arg(long, value_name = "HOST:PORT", value_parser = address, value_delimiter = ',')]
    allow_host: Vec<Address>,
    /// A folder whose files sources may read
    #[arg(long, value_name = "DIR")]
    allow_read: Vec<PathBuf>,
    /// A folder in which sinks may create files, and append to them
    #[arg(long, value_name = "DIR")]
    allow_write: Vec<PathBuf>,
    /// What to log in to a server with: USER:PASSWORD, a token, or @FILE
    #[arg(long, value_name = "HOST:PORT=SECRET", hide_default_value = true)]
    credential: Vec<String>,
    /// Let connectors send credentials to other hosts without TLS
    #[arg(long)]
    allow_plain_credentials: bool,
    /// Trust the authorities in this PEM file, in place of the public ones
    #[arg(long, value_name = "FILE")]
    connector_ca: Option<PathBuf>,
}

fn address(text: &str) -> Result<Address, &'static str> {
    Address::parse(text.trim(), None).ok_or("expected HOST:PORT, as in broker.internal:9092")
}

#[derive(PartialEq)]
pub(super) enum Credential {
    Login { user: String, password: String },
    Token(String),
}

pub struct Permits {
    hosts: Vec<Address>,
    readable: Vec<PathBuf>,
    writable: Vec<PathBuf>,
    credentials: Vec<(Address, Credential)>,
    allows_plain_credentials: bool,
    pub(super) authorities: Option<Vec<CertificateDer<'static>>>,
}

impl PermitFlags {
    /// `secret` resolves `@FILE`.
    pub fn permits(&self, secret: impl Fn(&str) -> anyhow::Result<String>) -> anyhow::Result<Permits> {
        let credential = |given: &String| {
            let (server, given) = given.split_once('=').context("expected HOST:PORT=SECRET")?;
            let server = address(server).map_err(anyhow::Error::msg)?;
            ensure!(self.allow_host.contains(&server), "its server must also be named by --allow-host");
            let secret = secret(given)?;
            let secret = secret.trim_end_matches(['\r', '\n']);
            ensure!(!secret.is_empty() && !secret.contains(char::is_control), "a secret is one line of text");
            Ok(match secret.split_once(':') {
                Some((user, password)) => {
                    (server, Credential::Login { user: user.into(), password: password.into() })
                }
                None => (server, Credential::Token(secret.into())),
            })
        };
        let folders = |given: &[PathBuf]| {
            let folder = |path: &PathBuf| {
                ensure!(path.is_dir(), "cannot allow {}, which is not a folder", path.display());
                Ok([std::path::absolute(path)?, path.canonicalize()?])
            };
            anyhow::Ok(given.iter().map(folder).collect::<anyhow::Result<Vec<_>>>()?.concat())
        };
        let authorities = |path: &PathBuf| {
            let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
            let read = read.with_context(|| format!("cannot read certificates from {}", path.display()))?;
            ensure!(!read.is_empty(), "{} holds no certificate", path.display());
            Ok(read)
        };
        let credentials = self.credential.iter().map(credential).collect::<anyhow::Result<_>>();
        Ok(Permits {
            hosts: self.allow_host.clone(),
            readable: folders(&self.allow_read)?,
            writable: folders(&self.allow_write)?,
            credentials: credentials.context("cannot use --credential")?,
            allows_plain_credentials: self.allow_plain_credentials,
            authorities: self.connector_ca.as_ref().map(authorities).transpose()?,
        })
    }
}

impl Permits {
    pub fn admit(&self, connector: &Connector) -> anyhow::Result<()> {
        if let Endpoint::File(file) = &connector.endpoint {
            self.locate(Path::new(&file.path), !connector.is_source())?;
        }
        let servers = connector.endpoint.servers();
        servers.iter().try_for_each(|server| self.admit_host(server))?;
        let is_hidden = connector.endpoint.is_tls() || servers.iter().all(Address::is_loopback);
        ensure!(
            self.credential(servers)?.is_none() || is_hidden || self.allows_plain_credentials,
            "its credential would travel without TLS; peers need --allow-plain-credentials for that"
        );
        Ok(())
    }

    pub(super) fn admit_host(&self, server: &Address) -> anyhow::Result<()> {
        ensure!(self.hosts.contains(server), "{server} is not allowed; peers need --allow-host {server}");
        Ok(())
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

    pub(super) fn tls(&self) -> anyhow::Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        match &self.authorities {
            Some(own) => own.iter().try_for_each(|authority| roots.add(authority.clone()))?,
            None => roots.roots = webpki_roots::TLS_SERVER_ROOTS.to_vec(),
        }
        let builder =
            ClientConfig::builder_with_provider(tls_provider()).with_safe_default_protocol_versions()?;
        Ok(builder.with_root_certificates(Arc::new(roots)).with_no_client_auth())
    }

    /// The allowed folder that holds the path, and the path relative to it.
    fn locate<'a>(&'a self, path: &'a Path, to_write: bool) -> anyhow::Result<(&'a Path, &'a Path)> {
        let (folders, flag) = if to_write { (&self.writable, "write") } else { (&self.readable, "read") };
        let relatives =
            folders.iter().filter_map(|folder| Some((&**folder, path.strip_prefix(folder).ok()?)));
        let downward = relatives
            .filter(|(_, relative)| relative.components().all(|step| matches!(step, Component::Normal(_))));
        downward.min_by_key(|(_, relative)| relative.as_os_str().len()).with_context(|| {
            format!("{} is not allowed; peers need --allow-{flag} with a folder above it", path.display())
        })
    }

    /// Goes down from the allowed folder step by step and follows no link, so nothing can lead out of it.
    pub(super) fn open(&self, path: &Path, to_write: bool) -> anyhow::Result<File> {
        let (folder, relative) = self.locate(path, to_write)?;
        let failure = || format!("cannot open {}", path.display());
        let mut place = File::open(folder).with_context(failure)?;
        let mut steps = relative.components().peekable();
        while let Some(step) = steps.next() {
            let is_target = to_write && steps.peek().is_none();
            let access =
                if is_target { OFlags::RDWR | OFlags::APPEND | OFlags::CREATE } else { OFlags::RDONLY };
            // Opening a pipe would wait for its other end.
            let flags = access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
            place = match rustix::fs::openat(&place, step.as_os_str(), flags, Mode::from_raw_mode(0o666)) {
                Err(Errno::LOOP) => {
                    bail!("{} leads through a symbolic link, which is not followed", path.display())
                }
                opened => opened.map_err(std::io::Error::from).with_context(failure)?.into(),
            };
        }
        ensure!(place.metadata()?.is_file(), "{} is not a regular file", path.display());
        Ok(place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_leaves_the_host_without_tls_only_by_the_operators_leave() {
        let is_admitted = |url: &str, allow_plain_credentials| {
            let server = url.split_once("//").unwrap().1;
            let flags = PermitFlags {
                allow_host: vec![address(server).unwrap()],
                credential: vec![format!("{server}=token")],
                allow_plain_credentials,
                ..Default::default()
            };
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
