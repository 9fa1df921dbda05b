//! The syslog source.

use std::io::Write;
use std::net::{TcpStream, UdpSocket};

use dunlin::supervise::free_address;

use crate::connectors::{await_events, await_state};
use crate::peer::Peer;
use crate::support::column;

const NEW: &str =
    r#"<165>1 2026-03-04T10:00:00.5+01:00 web1 shop 77 ID4 [origin ip="10.0.0.9"] paid "twice""#;
const OLD: &str = "<38>Feb 29 10:00:01 gate sshd[912]: Failed password for root";

#[test]
fn both_forms_of_syslog_are_read_over_udp_and_in_both_framings_of_tcp() {
    let address = free_address().unwrap();
    let source = |scheme| {
        format!(
            "@source(type='syslog', name='{scheme}', url='{scheme}://{address}', @map(type='json', @attributes(ip='data.origin.ip')))"
        )
    };
    let app = format!(
        "{} {} define stream Log (facility string, level int, time long, host string, program string, pid string, ip string, message string);",
        source("udp"),
        source("tcp")
    );
    Peer::node("n1", "")
        .pipe("submit - --name a", &app)
        .exits(1, &format!("peers need --allow-listen {address}"));
    let peer = Peer::node("n1", &format!("--allow-listen {address}"));
    peer.pipe("submit - --name a", &app).succeeds();
    ["udp", "tcp"].into_iter().for_each(|name| await_state(&peer, name, "running", ""));

    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    [NEW, OLD].into_iter().for_each(|message| _ = socket.send_to(message.as_bytes(), address).unwrap());
    let events = await_events(&peer, "Log", 2);
    let new = r#"{"facility":"local4","level":5,"time":1772614800500,"host":"web1","program":"shop","pid":"77","ip":"10.0.0.9","message":"paid \"twice\""}"#;
    let old = r#"{"facility":"auth","level":6,"time":null,"host":"gate","program":"sshd","pid":"912","ip":null,"message":"Failed password for root"}"#;
    assert!(events.contains(new) && events.contains(old), "{events}");

    let counted = format!("{NEW}\nsecond line");
    write!(
        TcpStream::connect(address).unwrap(),
        "{OLD}\r\n{} {counted}hello\n{OLD}\n<11>bare\0\n99 <13>cut",
        counted.len()
    )
    .unwrap();
    let events = await_events(&peer, "Log", 6);
    assert_eq!(column(&events, "/event/pid"), "77 912 912 77 912 null");
    assert!(events.contains(r#""level":3,"#) && events.contains(r#""message":"bare""#), "{events}");
    assert!(events.contains(r#"\nsecond line"}"#), "{events}");
    assert_eq!(column(&await_events(&peer, "!Log", 2), "/event/_bytes"), "hello\\n <13>cut");
}
