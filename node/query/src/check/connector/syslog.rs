//! The elements of a syslog source.

use super::elements::Elements;
use crate::connector::Syslog;
use crate::diagnostics::{Problem, Result};

pub(super) fn syslog(elements: &mut Elements<'_>) -> Result<Syslog> {
    let url = elements.require_any(&["url", "receiver.url"])?;
    let parsed = url.value.trim().split_once("://").and_then(|(scheme, address)| {
        let is_tcp = ["udp", "tcp"].iter().position(|known| known.eq_ignore_ascii_case(scheme))? == 1;
        Some(Syslog { address: address.parse().ok()?, is_tcp })
    });
    parsed.ok_or_else(|| {
        Problem::at(url.span, "expected udp://IP:PORT or tcp://IP:PORT, as in udp://0.0.0.0:5514")
    })
}
