//! What an HTTP sink says.

use std::fmt;

use super::{Address, Template};

#[derive(Clone, Debug)]
pub struct Http {
    /// If it is a single attribute, that holds the whole URL. It may name secrets.
    pub url: Template,
    /// None if the event decides it.
    pub server: Option<Address>,
    pub is_tls: bool,
    pub method: &'static str,
    pub batch_size: usize,
    /// The name of the peer's secret that requests are signed with.
    pub signing_secret: Option<String>,
}

impl Http {
    pub fn has_body(&self) -> bool {
        !matches!(self.method, "GET" | "DELETE")
    }
}

/// It is written anew from its parts, so that the HTTP client cannot read another host into it than the one allowed.
pub struct Url {
    pub server: Address,
    pub is_tls: bool,
    path: String,
}

impl Url {
    /// The scheme may be left out.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("http", text.trim()));
        let is_tls = scheme.eq_ignore_ascii_case("https");
        let (server, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        if !is_tls && !scheme.eq_ignore_ascii_case("http") {
            return Err("expected a URL that begins with http:// or https://");
        } else if server.contains('@') {
            return Err("a URL may not hold credentials");
        }
        let server = Address::parse(server, Some(if is_tls { 443 } else { 80 }));
        let server = server.ok_or("expected a server as HOST:PORT")?;
        match path.bytes().all(|byte| byte.is_ascii_graphic() && !b"#\"<>\\{}`".contains(&byte)) {
            true => Ok(Self { server, is_tls, path: path.to_owned() }),
            false => Err("expected a URL in which odd characters are written as %20 and the like"),
        }
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, usual_port) = if self.is_tls { ("https", 443) } else { ("http", 80) };
        let slash = if self.path.starts_with('/') { "" } else { "/" };
        match self.server.port == usual_port {
            true => write!(f, "{scheme}://{}{slash}{}", self.server.host, self.path),
            false => write!(f, "{scheme}://{}{slash}{}", self.server, self.path),
        }
    }
}
