use std::error::Error;
use std::time::Duration;

use dunlin_client::{Client, Producer, Reading, Subscription};
use dunlin_protocol::{Cell, EventsBuilder, NO_TIME, Value};

/// `peers` are addresses such as `127.0.0.1:7700`.
fn trade(peers: &[&str]) -> Result<(), Box<dyn Error>> {
    let client = Client::plain(peers, Duration::from_secs(30))?;
    let app = "define stream Trades (symbol string, price double);
               from Trades[price > 100] select symbol insert into Dear;";
    client.submit("shop", app)?;
    let mut results = Subscription::open(client.clone(), Reading::live(Some("shop"), "Dear"))?.rows();

    let (trades, mut events) = (client.stream("Trades")?, EventsBuilder::default());
    for (symbol, price) in [("ACME", 7.0), ("IBM", 101.5)] {
        events.push(&trades, NO_TIME, &[Cell::Text(symbol), Value::Double(price).into()])?;
    }
    Producer::new(client, true)?.send(&events.finish())?;

    let first = results.next().ok_or("the stream has ended")??;
    assert_eq!(first.event["symbol"], "IBM");
    Ok(())
}
