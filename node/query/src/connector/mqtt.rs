//! What an MQTT connector says.

use super::Address;

#[derive(Clone, Debug)]
pub struct Mqtt {
    pub server: Address,
    pub topic: String,
    pub client_id: Option<String>,
    pub is_tls: bool,
}
