//! Looks the advertised name up again and again.
//!
//! A peer that restarts on a new IP address often finds that its own name still leads to the old one, as it does
//! behind the DNS caches of Kubernetes.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::sync::mpsc;

use super::NetEvent;

const INTERVAL: Duration = Duration::from_secs(2);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

/// The addresses of a `host:port` that are of the same family as `like`. None if the lookup fails.
pub(super) async fn look_up(name: &str, like: SocketAddr) -> Option<Vec<SocketAddr>> {
    let found = tokio::time::timeout(LOOKUP_TIMEOUT, tokio::net::lookup_host(name)).await.ok()?.ok()?;
    Some(found.filter(|address| address.is_ipv4() == like.is_ipv4()).collect())
}

/// A name with several addresses may list them in any order, so the present one is kept while it is among them.
fn successor(present: SocketAddr, found: &[SocketAddr]) -> Option<SocketAddr> {
    found.iter().copied().find(|address| !address.ip().is_unspecified()).filter(|_| !found.contains(&present))
}

/// Reports each change of the name's address. Returns only when nobody listens.
pub(super) async fn follow(name: Option<String>, mut address: SocketAddr, events: mpsc::Sender<NetEvent>) {
    let Some(name) = name.filter(|name| name.parse::<SocketAddr>().is_err()) else {
        return events.closed().await;
    };
    loop {
        tokio::time::sleep(INTERVAL).await;
        if let Some(new) = successor(address, &look_up(&name, address).await.unwrap_or_default()) {
            tracing::info!("{name} has moved from {address} to {new}, which this peer now advertises");
            address = new;
            if events.send(NetEvent::Address(new)).await.is_err() {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_changes_only_when_the_name_has_left_it_for_a_usable_one() {
        let [old, new, none] =
            [[127, 0, 0, 1], [127, 0, 0, 2], [0; 4]].map(|ip| SocketAddr::from((ip, 7700)));
        assert_eq!(successor(old, &[none, new]), Some(new));
        for found in [&[new, old][..], &[none], &[]] {
            assert_eq!(successor(old, found), None);
        }
    }
}
