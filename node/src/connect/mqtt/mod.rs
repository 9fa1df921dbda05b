//! MQTT 5 and 3.1.1, at least once.

mod link;
mod publish;
mod read;
mod session;

use dunlin_protocol::hash;
use dunlin_query::connector::Mqtt;
pub(super) use publish::Publisher;
pub(super) use read::read;

use super::Context;

/// What a connector calls itself unless the app says. It is short enough for every broker.
fn usual_client_id(context: &Context, mqtt: &Mqtt) -> String {
    let own = hash::bytes(format!("{} {}", context.name(), mqtt.topic).as_bytes());
    // A source's names the session that an earlier release may have left, and so cannot depend on the cluster.
    let own = if context.connector.is_source() { own } else { hash::mix(own, context.cluster.0) };
    format!("dunlin{own:016x}")
}
