//! The elements of an MQTT connector.

use dunlin_protocol::Schema;

use super::elements::{Elements, Scheme};
use crate::connector::{Mqtt, MqttVersion, is_mqtt_topic};
use crate::diagnostics::Result;

const MQTT: [Scheme; 4] =
    [("tcp", 1883, false), ("mqtt", 1883, false), ("ssl", 8883, true), ("mqtts", 8883, true)];
const MAX_FILTERS: usize = 64;

pub(super) fn mqtt(elements: &mut Elements<'_>, stream: &Schema, is_source: bool) -> Result<Mqtt> {
    let url = elements.require("url")?;
    let (mut servers, is_tls) = url.servers(&MQTT)?;
    url.expect(servers.len() == 1, "one server")?;
    let named = elements.require("topic")?;
    let topic = named.address(named.value, stream, is_source)?;
    let filters: Vec<_> = named.list().filter(|_| is_source).map(String::from).collect();
    let is_sound = match is_source {
        true => filters.len() <= MAX_FILTERS && filters.iter().all(|filter| is_mqtt_topic(filter, true)),
        false => is_mqtt_topic(&topic.example(), false),
    };
    named.expect(is_sound, "a topic such as 'plant/boiler'; only a source's may have wildcards")?;
    let client_id = elements.take("client.id").filter(|id| !id.value.is_empty()).map(|id| {
        id.expect(
            id.value.len() < 256 && id.value.bytes().all(|byte| byte.is_ascii_graphic()),
            "an id without spaces",
        )
    });
    elements.ignore(&["quality.of.service", "clean.session"], "messages always go at least once");
    elements.ignore(
        &["keep.alive", "connection.timeout", "automatic.reconnect", "max.inflight"],
        "the connector tends its connection by itself",
    );
    let versions = [("3.1.1", MqttVersion::Three), ("5", MqttVersion::Five), ("5.0", MqttVersion::Five)];
    let retain = if is_source { None } else { elements.take("message.retain") };
    Ok(Mqtt {
        server: servers.remove(0),
        filters,
        topic,
        client_id: client_id.transpose()?,
        is_tls,
        version: elements.take("version").map(|version| version.choice(&versions)).transpose()?,
        retains: retain.map_or(Ok(false), |retain| retain.flag())?,
    })
}
