//! The elements of an MQTT connector.

use super::elements::{Elements, Scheme};
use crate::connector::{Mqtt, is_plain_name};
use crate::diagnostics::Result;

const MQTT: [Scheme; 4] =
    [("tcp", 1883, false), ("mqtt", 1883, false), ("ssl", 8883, true), ("mqtts", 8883, true)];

pub(super) fn mqtt(elements: &mut Elements<'_>, is_source: bool) -> Result<Mqtt> {
    let url = elements.require("url")?;
    let (mut servers, is_tls) = url.servers(&MQTT)?;
    url.expect(servers.len() == 1, "one server")?;
    let topic = elements.require("topic")?;
    let levels: Vec<_> = topic.value.split('/').collect();
    let is_level = |(at, level): (usize, &&str)| {
        !level.contains(['+', '#']) || is_source && (*level == "+" || *level == "#" && at + 1 == levels.len())
    };
    let is_sound = levels.iter().enumerate().all(is_level)
        && topic.value.len() <= 4_096
        && !topic.value.contains(char::is_control)
        && !topic.value.contains("{{")
        && (is_source || !topic.value.starts_with('$'));
    let topic =
        topic.expect(is_sound, "a topic such as 'plant/boiler'; only a source's may have wildcards")?;
    let client_id =
        elements.take("client.id").map(|id| id.expect(is_plain_name(id.value), "letters and digits"));
    elements.ignore(&["quality.of.service", "clean.session"], "messages always go at least once");
    Ok(Mqtt { server: servers.remove(0), topic, client_id: client_id.transpose()?, is_tls })
}
