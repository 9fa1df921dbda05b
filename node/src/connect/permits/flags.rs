//! The flags with which the operator gives permits.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use dunlin_query::connector::{Address, Settings, is_setting_name};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::{Credential, Identity, Permits};

/// Credentials are parsed after clap is done, since its messages would quote them.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Connectors")]
pub struct PermitFlags {
    /// A server that sources and sinks may connect to, by the name that apps or brokers use for it
    #[arg(long, value_name = "HOST:PORT", value_parser = address, value_delimiter = ',')]
    pub(super) allow_host: Vec<Address>,
    /// A folder whose files sources may read
    #[arg(long, value_name = "DIR")]
    allow_read: Vec<PathBuf>,
    /// A folder in which sinks may create files, and append to them
    #[arg(long, value_name = "DIR")]
    allow_write: Vec<PathBuf>,
    /// An address on which syslog sources may listen
    #[arg(long, value_name = "IP:PORT", value_delimiter = ',')]
    allow_listen: Vec<SocketAddr>,
    /// What ${NAME} stands for in the elements of sources and sinks. All who may submit an app can learn it
    #[arg(long, value_name = "NAME=VALUE")]
    setting: Vec<String>,
    /// What ${NAME} stands for in a password, or in a webhook's path, headers or signature. It goes to this server
    /// alone, and may be @FILE
    #[arg(long, value_name = "HOST:PORT/NAME=SECRET", hide_default_value = true)]
    secret: Vec<String>,
    /// A PEM file with the certificates and the private key to show to a server
    #[arg(long, value_name = "HOST:PORT=FILE")]
    client_cert: Vec<String>,
    /// What to log in to a server with: USER:PASSWORD, a token, or @FILE with one of those or NATS credentials
    #[arg(long, value_name = "HOST:PORT=SECRET", hide_default_value = true)]
    pub(super) credential: Vec<String>,
    /// Let connectors send credentials to other hosts without TLS
    #[arg(long)]
    pub(super) allow_plain_credentials: bool,
    /// Trust the authorities in this PEM file, in place of the public ones
    #[arg(long, value_name = "FILE")]
    connector_ca: Option<PathBuf>,
}

pub(super) fn address(text: &str) -> Result<Address, &'static str> {
    Address::parse(text.trim(), None).ok_or("expected HOST:PORT, as in broker.internal:9092")
}

fn one_line(secret: &str) -> anyhow::Result<&str> {
    let secret = secret.trim_end_matches(['\r', '\n']);
    ensure!(!secret.is_empty() && !secret.contains(char::is_control), "a secret is one line of text");
    Ok(secret)
}

fn credential(secret: &str) -> anyhow::Result<Credential> {
    if secret.contains("BEGIN NATS USER JWT") {
        return Ok(Credential::NatsUser(secret.into()));
    }
    Ok(match one_line(secret)?.split_once(':') {
        Some((user, password)) => Credential::Login { user: user.into(), password: password.into() },
        None => Credential::Token(one_line(secret)?.into()),
    })
}

fn certificates(pem: &str, path: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    let read = read.with_context(|| format!("cannot read certificates from {path}"))?;
    ensure!(!read.is_empty(), "{path} holds no certificate");
    Ok(read)
}

fn read(path: &str) -> anyhow::Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {path}"))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn identity(path: &str) -> anyhow::Result<Identity> {
    let pem = read(path)?;
    let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok();
    let key = key.with_context(|| format!("{path} holds no private key without a passphrase"))?;
    Ok(Identity { chain: certificates(&pem, path)?, key, pem })
}

fn folders(given: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    let folder = |path: &PathBuf| {
        ensure!(path.is_dir(), "cannot allow {}, which is not a folder", path.display());
        Ok([std::path::absolute(path)?, path.canonicalize()?])
    };
    Ok(given.iter().map(folder).collect::<anyhow::Result<Vec<_>>>()?.concat())
}

/// Parses each value of a flag that is written as `form`.
fn each<T>(
    (flag, form): (&str, &str),
    given: &[String],
    parse: impl Fn(&str, &str) -> anyhow::Result<T>,
) -> anyhow::Result<Vec<T>> {
    let one = |text: &String| {
        let (key, value) = text.split_once('=').with_context(|| format!("expected {form}"))?;
        parse(key, value)
    };
    given.iter().map(one).collect::<anyhow::Result<_>>().with_context(|| format!("cannot use --{flag}"))
}

impl PermitFlags {
    /// `secret` resolves `@FILE`.
    pub fn permits(&self, secret: impl Fn(&str) -> anyhow::Result<String>) -> anyhow::Result<Permits> {
        let server = |text: &str| {
            let server = address(text).map_err(anyhow::Error::msg)?;
            ensure!(self.allow_host.contains(&server), "its server must also be named by --allow-host");
            Ok(server)
        };
        let name = |text: &str| {
            ensure!(
                is_setting_name(text),
                "a name begins with a letter, and has letters, digits, `.`, `-` and `_`"
            );
            Ok(text.to_owned())
        };
        let values =
            each(("setting", "NAME=VALUE"), &self.setting, |key, value| Ok((name(key)?, value.to_owned())))?;
        let secrets = each(("secret", "HOST:PORT/NAME=SECRET"), &self.secret, |key, value| {
            let (host, key) = key.split_once('/').context("expected HOST:PORT/NAME=SECRET")?;
            ensure!(values.iter().all(|(known, _)| known != key), "a --setting has its name");
            Ok((server(host)?, name(key)?, one_line(&secret(value)?)?.to_owned()))
        })?;
        let settings = Settings {
            values: values.into_iter().collect(),
            secrets: secrets.iter().map(|(_, name, _)| name.clone()).collect(),
        };
        let authorities = self.connector_ca.as_ref().map(|path| path.to_string_lossy());
        Ok(Permits {
            hosts: self.allow_host.clone(),
            readable: folders(&self.allow_read)?,
            writable: folders(&self.allow_write)?,
            listeners: self.allow_listen.clone(),
            credentials: each(("credential", "HOST:PORT=SECRET"), &self.credential, |host, value| {
                Ok((server(host)?, credential(&secret(value)?)?))
            })?,
            identities: each(("client-cert", "HOST:PORT=FILE"), &self.client_cert, |host, path| {
                Ok((server(host)?, identity(path)?))
            })?,
            secrets,
            settings: Arc::new(settings),
            allows_plain_credentials: self.allow_plain_credentials,
            authorities: authorities.map(|path| certificates(&read(&path)?, &path)).transpose()?,
        })
    }
}
