//! `ip:` and `geo:`: where on a network, and where on the globe.

use std::net::IpAddr;

use dunlin_protocol::Type;
use ipnet::{IpNet, Ipv4Net};

use super::Parameter::{Number, Text, Whole};
use super::{Datum, Entry, entry, string};

/// The mean of the Earth's.
const RADIUS_METRES: f64 = 6_371_008.8;
/// The bits before the IPv4 address in one such as `::ffff:10.0.0.1`.
const MAPPED_PREFIX: u8 = 96;

pub(super) const FUNCTIONS: &[Entry] = &[
    entry("ip:inRange", &[Text, Text], Type::Bool, |a| {
        Some(Datum::bool(ip_range(a[1].as_str()?)?.contains(&address(a[0].as_str()?)?)))
    }),
    entry("ip:network", &[Text, Whole], Type::String, |a| {
        let network = IpNet::new(address(a[0].as_str()?)?, a[1].as_i64()?.try_into().ok()?);
        network.map_or(Some(Datum::Null), |network| string(network.trunc().to_string()))
    }),
    entry("geo:distance", &[Number, Number, Number, Number], Type::Double, |a| {
        let angle = |at: usize, most: f64| a[at].as_f64().filter(|it| it.abs() <= most).map(f64::to_radians);
        let (from, to) = ((angle(0, 90.0)?, angle(1, 360.0)?), (angle(2, 90.0)?, angle(3, 360.0)?));
        let haversine = |angle: f64| libm::pow(libm::sin(angle / 2.0), 2.0);
        let chord = haversine(to.0 - from.0) + libm::cos(from.0) * libm::cos(to.0) * haversine(to.1 - from.1);
        Some(Datum::double(2.0 * RADIUS_METRES * libm::asin(libm::sqrt(chord.min(1.0)))))
    }),
];

/// Servers that listen on both kinds log an IPv4 client as `::ffff:10.0.0.1`, which is its IPv4 address here.
fn address(text: &str) -> Option<IpAddr> {
    let without_interface = text.split_once('%').map_or(text, |(address, _)| address);
    without_interface.parse().ok().map(|address: IpAddr| address.to_canonical())
}

/// `10.0.0.0/8`, `2001:db8::/32`, or one address. It prints as `ip:network` does.
pub fn ip_range(text: &str) -> Option<IpNet> {
    let range = text.parse::<IpNet>().ok().or_else(|| address(text).map(IpNet::from))?.trunc();
    match (range, range.addr().to_canonical()) {
        (IpNet::V6(_), IpAddr::V4(start)) => {
            Ipv4Net::new(start, range.prefix_len().checked_sub(MAPPED_PREFIX)?).ok().map(IpNet::V4)
        }
        _ => Some(range),
    }
}
