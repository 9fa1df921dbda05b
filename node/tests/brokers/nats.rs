use std::process::Command;

use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::{self, stream};
use futures::StreamExt;
use rustix::process::Signal;

use super::{
    Broker, PASSWORD, Server, USER, block_on, eventually, is_refused, nothing_is_lost, starts_at_the_latest,
};
use crate::connectors::await_events;
use crate::peer::Peer;
use crate::support::column;

struct Nats(Server);

impl Nats {
    async fn connect(&self) -> jetstream::Context {
        let options = async_nats::ConnectOptions::with_user_and_password(USER.into(), PASSWORD.into());
        let options = options.add_root_certificates(self.0.desk.path().join("cert.pem"));
        jetstream::new(options.connect(format!("tls://{}", self.0.address)).await.unwrap())
    }
}

impl Broker for Nats {
    const HAS_POSITIONS: bool = true;

    fn server(&self) -> &Server {
        &self.0
    }

    fn elements(&self) -> [String; 2] {
        let server = self.0.address;
        ["in.*", "out.all"]
            .map(|subject| format!("type='nats', server.urls='tls://{server}', destination='{subject}'"))
    }

    fn stop(&mut self) {
        self.0.stop(Signal::INT);
    }

    fn start(&mut self) {
        let mut command = Command::new("nats-server");
        command.args(
            "--addr 127.0.0.1 --jetstream --store_dir data --tls --tlscert cert.pem --tlskey key.pem"
                .split(' '),
        );
        command.args(["--port", &self.0.address.port().to_string(), "--user", USER, "--pass", PASSWORD]);
        self.0.start(command);
    }

    fn publish(&self, _: usize, messages: Vec<Vec<u8>>) {
        block_on(async {
            let jetstream = self.connect().await;
            jetstream.publish("other", "leaves a gap".into()).await.unwrap().await.unwrap();
            for message in messages {
                jetstream.publish("in.a", message.into()).await.unwrap().await.unwrap();
            }
        });
    }

    fn received(&self) -> String {
        block_on(async {
            let stream = self.connect().await.get_stream("out").await.unwrap();
            let config = pull::Config { ack_policy: AckPolicy::None, ..Default::default() };
            let messages = stream.create_consumer(config).await.unwrap().messages().await.unwrap();
            let stored = messages.take(stream.cached_info().state.messages as usize);
            stored
                .map(|message| format!("{}\n", str::from_utf8(&message.unwrap().payload).unwrap()))
                .collect()
                .await
        })
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_server_without_tls_or_password_is_read_and_written_unless_tls_is_asked_for() {
    let mut server = Server::new();
    let (address, mut command) = (server.address, Command::new("nats-server"));
    command.args("--addr 127.0.0.1 --jetstream --store_dir data --port".split(' '));
    command.arg(address.port().to_string());
    server.start(command);
    let connect = async || jetstream::new(async_nats::connect(address.to_string()).await.unwrap());
    block_on(async {
        let jetstream = connect().await;
        for name in ["in", "out"] {
            jetstream.create_stream(name).await.unwrap();
        }
        jetstream.publish("in", r#"{"n":7}"#.into()).await.unwrap().await.unwrap();
    });
    let flags = format!("--allow-host {address}");
    let elements = |subject| format!("type='nats', server.urls='nats://{address}', destination='{subject}'");
    let (peer, [source, sink]) = (Peer::node("n1", &flags), ["in", "out"].map(elements));
    let app = format!(
        "@source({source}) define stream In (n long); @sink({sink}) define stream Out (n long);
        from In insert into Out;"
    );
    peer.pipe("submit - --name a", &app).succeeds();
    let first = || {
        let message =
            block_on(async { connect().await.get_stream("out").await.unwrap().get_raw_message(1).await });
        message.map(|it| String::from_utf8_lossy(&it.payload).into_owned()).unwrap_or_default()
    };
    eventually(first, |message| message.contains(r#""event":{"n":7}"#));
    is_refused(&flags, &source.replace("nats://", "tls://"), "TLS");
}

#[test]
#[ignore = "needs nats-server"]
fn jetstream_loses_and_repeats_nothing() {
    let mut nats = Nats(Server::new());
    nats.start();
    block_on(async {
        for (name, subjects) in [("in", vec!["in.>".into(), "other".into()]), ("out", vec!["out.>".into()])] {
            let config = stream::Config { name: name.into(), subjects, ..Default::default() };
            nats.connect().await.create_stream(config).await.unwrap();
        }
    });
    nothing_is_lost(&mut nats);
    assert_eq!(nats.received().lines().count(), 5 * super::PHASE, "the server drops repeats by their ids");
    starts_at_the_latest(&nats, "");

    let [source, _] = nats.elements();
    // The server demands TLS, which `nats://` then uses too.
    is_refused(
        &nats.0.peer_flags(),
        &source.replace("tls://", "nats://").replace("in.*", "none"),
        "stores none",
    );
    is_refused(&nats.0.peer_flags(), &source.replace("in.*", "none"), "stream that stores none");
    is_refused(&format!("--allow-host {}", nats.0.address), &source, "certificate");
    is_refused(&nats.0.peer_flags(), &source.replace("in.*", "*.a"), "spans the streams in, out");

    let peer = Peer::node("n1", &nats.0.peer_flags());
    let recreate = |rows: &[&str]| {
        block_on(async {
            let jetstream = nats.connect().await;
            _ = jetstream.delete_stream("brief").await;
            jetstream.create_stream("brief").await.unwrap();
            for &row in rows {
                jetstream.publish("brief", row.to_owned().into()).await.unwrap().await.unwrap();
            }
        })
    };
    recreate(&["1"]);
    let source = source.replace("in.*", "brief");
    peer.pipe("submit - --name a", &format!("@source({source}, @map(type='csv')) define stream In (n int);"))
        .succeeds();
    await_events(&peer, "In", 1);
    recreate(&["2", "3", "4"]);
    assert_eq!(column(&await_events(&peer, "In", 4), "/event/n"), "1 2 3 4");
    assert!(await_events(&peer, "!In", 1).contains("a new stream brief has taken its place"));
}
