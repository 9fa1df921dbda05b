//! What an MQTT connector says.

use super::{Address, Template};

#[derive(Clone, Debug)]
pub struct Mqtt {
    pub server: Address,
    /// What a source subscribes to.
    pub filters: Vec<String>,
    /// Where a sink publishes. For a source it is the filters as they were written.
    pub topic: Template,
    pub client_id: Option<String>,
    pub is_tls: bool,
    /// None stands for the latest that the broker speaks.
    pub version: Option<MqttVersion>,
    pub retains: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MqttVersion {
    /// 3.1.1
    Three,
    Five,
}

pub fn is_mqtt_topic(topic: &str, is_filter: bool) -> bool {
    let levels: Vec<_> = topic.split('/').collect();
    let is_level = |(at, level): (usize, &&str)| {
        !level.contains(['+', '#']) || is_filter && (*level == "+" || *level == "#" && at + 1 == levels.len())
    };
    levels.iter().enumerate().all(is_level)
        && (1..=4_096).contains(&topic.len())
        && !topic.contains(char::is_control)
        && (is_filter || !topic.starts_with('$'))
}
