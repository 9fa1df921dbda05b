//! A source that keeps a session at an MQTT broker, and acknowledges a message when that has committed.

use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use dunlin_query::connector::{Mqtt, MqttVersion};

use super::link::{Link, News, Publication, QUEUED_NEWS};
use super::session::Session;
use super::usual_client_id;
use crate::connect::message::Properties;
use crate::connect::source::{Item, Receipt, SourceQueue};
use crate::connect::{Context, in_time};

/// The retained messages come within this time after the subscription, unless a long backlog is before them.
const REPLAY_TIME: Duration = Duration::from_secs(5);

/// Brokers give `$` their own meanings in a filter. Only that of shared subscriptions is the same for all.
fn matches(filter: &str, topic: &str) -> bool {
    let shared = filter.strip_prefix("$share/").and_then(|rest| Some(rest.split_once('/')?.1));
    let (filter, mut levels) = (shared.unwrap_or(filter), topic.split('/'));
    for wanted in filter.split('/') {
        if wanted == "#" || wanted.starts_with('$') {
            return true;
        } else if levels.next().is_none_or(|level| wanted != "+" && wanted != level) {
            return false;
        }
    }
    levels.next().is_none()
}

/// Connects, and brings the session's subscriptions in line with the app's.
async fn subscribe(
    context: &Context,
    mqtt: &Mqtt,
    queue: &mut SourceQueue,
) -> anyhow::Result<(Link, Session)> {
    let mut session =
        Session::parse(&queue.position).filter(|it| it.server == mqtt.server.to_string()).unwrap_or_default();
    // The session stays the same when the topics change, so nothing is missed on those that remain.
    let known = Some(session.client_id.clone()).filter(|id| !id.is_empty());
    let client_id =
        mqtt.client_id.clone().or(known.clone()).unwrap_or_else(|| usual_client_id(context, mqtt));
    let link = in_time(Link::open(context, mqtt, &client_id, false)).await?;
    let mut news = Vec::new();
    if !link.greeting.has_session && known.as_ref() == Some(&client_id) {
        let reason = "the broker has lost the session, and with it whatever was published meanwhile".into();
        news.push(Item::Fault { place: mqtt.topic.to_string(), reason, bytes: Vec::new() });
    }
    session
        .filters
        .iter()
        .filter(|old| !mqtt.filters.contains(old))
        .try_for_each(|old| link.unsubscribe(old))?;
    mqtt.filters.iter().try_for_each(|filter| link.subscribe(filter))?;
    session.filters.retain(|old| !mqtt.filters.contains(old));
    session.filters.extend(mqtt.filters.iter().cloned());
    (session.server, session.client_id) = (mqtt.server.to_string(), client_id);
    queue.deliver(news, session.spell(), None).await?;

    if let Some(seconds) = link.greeting.session_expiry {
        context
            .monitor
            .note_shortfall(&format!("the broker keeps messages for only {seconds} s while it is away"));
    }
    if link.version() == MqttVersion::Three {
        context
            .monitor
            .note_shortfall("with MQTT 3.1.1 the broker limits the rate, and may silently drop the excess");
    }
    Ok((link, session))
}

pub(in crate::connect) async fn read(
    context: &Context,
    mqtt: &Mqtt,
    queue: &mut SourceQueue,
) -> anyhow::Result<()> {
    let ((mut link, mut session), mut unanswered) =
        (subscribe(context, mqtt, queue).await?, mqtt.filters.iter());
    let began = Instant::now();
    loop {
        let (mut arrived, mut items, mut receipts, mut outcome) =
            (Vec::new(), Vec::new(), Vec::<Receipt>::new(), Ok(()));
        ensure!(link.news.recv_many(&mut arrived, QUEUED_NEWS).await > 0, "the connection was lost");
        if began.elapsed() > REPLAY_TIME {
            session.end_replay();
        }
        for news in arrived {
            match news {
                Ok(News::Published(Publication { topic, payload, headers, is_retained, acknowledge })) => {
                    receipts.push(acknowledge);
                    if !mqtt.filters.iter().any(|filter| matches(filter, &topic)) {
                        context
                            .monitor
                            .note_shortfall("it has dropped messages on topics that it no longer reads");
                    } else if !session.is_replay(link.version(), (&topic, &payload), is_retained) {
                        items.push(item(topic, payload, headers));
                    }
                }
                Ok(News::Subscribed(answer)) => {
                    let filter = unanswered.next().map_or("", String::as_str);
                    match answer {
                        Ok(true) => {}
                        Ok(false) => context.monitor.note_shortfall(&format!(
                            "the broker grants only QoS 0 for {filter}, so messages can be lost"
                        )),
                        Err(reason) => {
                            outcome =
                                Err(anyhow!("the broker refuses the subscription to {filter}: {reason}"))
                        }
                    }
                    // The broker answers in order, so it has also dropped the old ones.
                    if unanswered.len() == 0 && outcome.is_ok() {
                        session.filters.clone_from(&mqtt.filters);
                        context.monitor.succeeded();
                    }
                }
                Ok(News::Answered(_)) => {}
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        let acknowledge = Box::new(move || receipts.into_iter().for_each(|receipt| receipt()));
        queue.deliver(items, session.spell(), Some(acknowledge)).await?;
        outcome?;
    }
}

fn item(topic: String, bytes: Vec<u8>, headers: Vec<(String, String)>) -> Item {
    let headers = headers.into_iter().map(|(name, value)| (name, Some(value.into()))).collect();
    let properties = Properties { origin: topic.as_str().into(), headers, ..Properties::default() };
    Item::Message { place: topic, bytes, properties }
}

#[cfg(test)]
mod tests {
    #[test]
    fn filters_match_by_levels() {
        for (filter, topic) in
            [("a/#", "a"), ("a/+/c", "a/é/c"), ("#", "é"), ("$share/g/a/+", "a/b"), ("$SYS/#", "$SYS/x")]
        {
            assert!(super::matches(filter, topic), "{filter} {topic}");
        }
        for (filter, topic) in [("a/+", "a"), ("a/+", "a/b/c"), ("a", "ab"), ("$share/g/a", "b")] {
            assert!(!super::matches(filter, topic), "{filter} {topic}");
        }
    }
}
