//! Children on several brokers, and who may reach them.

use apogee_client::admin::{Group, Topic};
use apogee_client::users::{Rule, UserSettings};
use apogee_client::{ErrorKind, Message};
use apogee_protocol::header::PullRequest;

use super::*;
use crate::lite::hear;

async fn chat(brokers: &[&str]) -> Site {
    let site = Site::start(brokers).await;
    let topic = Topic::new("chat").queues(2).attribute("message.type", "LITE");
    site.admin().create_topic(topic).await.unwrap();
    site.admin().create_group(Group::new("gateways").bind_to("chat")).await.unwrap();
    site
}

#[tokio::test]
async fn a_child_stays_on_its_broker_and_is_read_on_after_a_restart() {
    let mut site = chat(&["a", "b"]).await;
    let names = Vec::from_iter((0..12).map(|number| format!("user-{number}")));
    let round = async |site: &Site, number: u32| {
        for name in &names {
            site.producer.send(Message::new("chat", number.to_string()).child(name)).await.unwrap();
        }
    };
    round(&site, 0).await;
    site.admin().update_topic(Topic::new("chat").queues(7).broker("a")).await.unwrap();
    site.reconnect().await;
    round(&site, 1).await;
    let first = site.admin().children("chat", "", None, 7).await.unwrap();
    let rest = site.admin().children("chat", "", first.next.as_deref(), 7).await.unwrap();
    assert_eq!((first.count, first.items.len(), rest.items.len(), rest.next), (12, 7, 5, None));
    let all = Vec::from_iter(first.items.iter().chain(&rest.items));
    assert!(all.iter().all(|child| child.end == 2));
    assert!(["a", "b"].iter().all(|broker| all.iter().any(|child| child.broker == *broker)));

    let consumer = site.client.lite_consumer("gateways", "chat").start().await.unwrap();
    consumer.subscribe_all(&names).await.unwrap();
    assert!(
        hear(&consumer, 24).await.iter().all(|(_, offset, number)| *offset == u64::from(*number))
    );
    site.stop("b").await;
    site.run("b").await;
    site.reconnect().await;
    round(&site, 2).await;
    assert!(
        hear(&consumer, 12).await.iter().all(|(_, offset, number)| (*offset, *number) == (2, 2))
    );
}

#[tokio::test]
async fn a_child_has_its_parents_rights_and_a_light_queue_its_own() {
    let site = chat(&["a"]).await;
    let both = ["Pub", "Sub"];
    let rules = [
        Rule::allow(both, "*"),
        Rule::deny(both, "Topic:chat"),
        Rule::deny(both, "Topic:%LMQ%theirs*"),
    ];
    site.client
        .users()
        .create(UserSettings::new("team").secret("the team's secret"))
        .await
        .unwrap();
    site.client.users().put_rules("team", rules).await.unwrap();
    site.admin().create_topic(Topic::new("own")).await.unwrap();
    let team = client_as(&site.address, ("team", "the team's secret")).await;
    let producer = team.producer().start().await.unwrap();
    let send = async |queue| {
        producer.send(Message::new("own", "x").property("INNER_MULTI_DISPATCH", queue)).await
    };
    send("%LMQ%ours").await.unwrap();
    for queue in ["%LMQ%ours,%LMQ%theirs", "%LMQ%$chat$ann"] {
        assert_eq!(send(queue).await.unwrap_err().kind(), ErrorKind::Refused);
    }
    let link = apogee_client::raw::master(&team, "a").await.unwrap();
    let pull = async |topic| {
        let header =
            PullRequest { group: "%LMQ%device", topic, max_count: 1, ..PullRequest::default() };
        link.call(Command::new(request::PULL).with_header(&header)).await.map_err(|it| it.code())
    };
    assert!(pull("%LMQ%ours").await.is_ok());
    for queue in ["%LMQ%theirs", "%LMQ%$chat$ann"] {
        assert_eq!(
            pull(queue).await.unwrap_err(),
            Some(apogee_protocol::code::response::NO_PERMISSION)
        );
    }
}
