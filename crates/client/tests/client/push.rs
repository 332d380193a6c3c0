use std::sync::Arc;
use std::time::SystemTime;

use apogee_client::admin::Topic;
use apogee_client::offsets::FileStore;
use apogee_client::{ErrorKind, Filter, HandlerError, Message, Position, Received};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::support::*;

#[tokio::test]
async fn members_divide_the_queues_and_miss_nothing() {
    let (fixture, seen, shares) =
        (Fixture::new(6).await, Seen::default(), Arc::new(Mutex::new(vec![])));
    let noted = shares.clone();
    let first =
        fixture.push(&fixture.client).on_assignment(move |queues| noted.lock().push(queues.len()));
    let first = first.start(seen.handler()).await.unwrap();
    let twice = fixture.push(&fixture.client).start(seen.handler()).await.unwrap_err();
    assert!(twice.to_string().contains("already has a consumer in the group"), "{twice}");
    fixture.send(0..60).await;
    let second = fixture.push(&fixture.another_client().await).start(seen.handler()).await.unwrap();
    let queues = fixture.client.queues(&fixture.topic).await.unwrap();
    until(queues, async || {
        let mut owned = [first.assignment(), second.assignment()].concat();
        owned.sort();
        owned
    })
    .await;
    fixture.send(60..120).await;
    second.drain().await.unwrap();
    fixture.send(120..180).await;
    seen.wait_for(0..180).await;
    assert_eq!(*shares.lock(), [6, 3, 6]);
}

#[tokio::test]
async fn failures_panics_and_timeouts_are_retried_and_then_dead() {
    let (fixture, seen) = (Fixture::new(1).await, Seen::default());
    fixture.send(0..5).await;
    let noted = seen.clone();
    let consumer = fixture.push(&fixture.client).max_retries(2).handler_timeout(MOMENT).start(
        move |message| {
            noted.note(&message);
            async move {
                match number(&message) {
                    0 => Ok(()),
                    1 => Err("refused".into()),
                    2 => panic!("as planned"),
                    3 => std::future::pending().await,
                    _ => Err(HandlerError::from("hopeless").dead_letter()),
                }
            }
        },
    );
    let consumer = consumer.await.unwrap();
    let mut dead: Vec<_> = fixture.dead_letters(4).await.iter().map(number).collect();
    dead.sort();
    assert_eq!(dead, [1, 2, 3, 4]);
    let all = vec![0, 1, 2];
    assert_eq!(
        [0, 1, 2, 3, 4].map(|n| seen.retries_of(n)),
        [vec![0], all.clone(), all.clone(), all, vec![0]]
    );
    let statistics = consumer.statistics();
    assert_eq!((statistics.pulled, statistics.succeeded, statistics.failed), (11, 1, 10));
}

#[tokio::test]
async fn the_offset_and_the_pulls_wait_for_an_unfinished_message() {
    let (fixture, seen, gate) =
        (Fixture::new(1).await, Seen::default(), Arc::new(Semaphore::new(0)));
    fixture.send(0..60).await;
    let (noted, held) = (seen.clone(), gate.clone());
    let consumer =
        fixture.push(&fixture.client).pull_size(1).max_offset_span(20).start(move |message| {
            let (noted, held) = (noted.clone(), held.clone());
            async move {
                noted.note(&message);
                if number(&message) == 5 {
                    drop(held.acquire().await);
                }
                Ok(())
            }
        });
    let consumer = consumer.await.unwrap();
    seen.wait_for(0..25).await;
    until(Some(5), async || fixture.committed().await).await;
    sleep(6 * MOMENT).await;
    assert_eq!((fixture.committed().await, seen.all().len()), (Some(5), 25));
    assert_eq!(consumer.statistics().buffered_messages, 1);
    gate.add_permits(1);
    seen.wait_for(0..60).await;
    consumer.drain().await.unwrap();
    assert_eq!(fixture.committed().await, Some(60));
}

#[tokio::test]
async fn a_drain_finishes_work_in_flight_within_its_deadline() {
    let (fixture, seen) = (Fixture::new(1).await, Seen::default());
    fixture.send(0..10).await;
    let noted = seen.clone();
    let consumer = fixture.push(&fixture.client).concurrency(3).drain_timeout(3 * SECOND).start(
        move |message| {
            noted.note(&message);
            async move {
                sleep(if number(&message) < 2 { 2 * SECOND } else { PATIENCE }).await;
                Ok(())
            }
        },
    );
    let consumer = consumer.await.unwrap();
    until(true, async || seen.all().len() >= 3).await;
    assert_eq!(consumer.drain().await.unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!(fixture.committed().await, Some(2));
}

#[tokio::test]
async fn a_batch_retries_only_its_failed_part() {
    let (fixture, seen) = (Fixture::new(1).await, Seen::default());
    fixture.producer.send_batch((0..4).map(|number| fixture.message(number))).await.unwrap();
    fixture.read(&fixture.topic, 4).await;
    let noted = seen.clone();
    let consumer = fixture.push(&fixture.client).start_batched(8, move |batch: Vec<Received>| {
        batch.iter().for_each(|message| noted.note(message));
        let failure = HandlerError::from("half way").after(3).delay_level(1);
        std::future::ready(if batch.len() == 4 { Err(failure) } else { Ok(()) })
    });
    let _consumer = consumer.await.unwrap();
    until(vec![0, 1, 2, 3, 3], async || seen.numbers()).await;
}

#[tokio::test]
async fn a_new_group_starts_where_it_is_told() {
    let fixture = Fixture::new(1).await;
    fixture.send(0..3).await;
    sleep(MOMENT).await;
    let between = SystemTime::now();
    sleep(MOMENT).await;
    fixture.send(3..6).await;
    fixture.read(&fixture.topic, 6).await;
    let mut consumers = Vec::new();
    for (position, first) in [
        (Position::Earliest, 0),
        (Position::Offset(2), 2),
        (Position::Time(between), 3),
        (Position::Latest, 6),
    ] {
        let (seen, builder) = (Seen::default(), fixture.client.push_consumer(unique("group")));
        let builder = builder.subscribe(&fixture.topic, Filter::all()).start_from(position);
        consumers.push((builder.start(seen.handler()).await.unwrap(), seen, first));
    }
    fixture.send(6..8).await;
    for (_consumer, seen, first) in consumers {
        seen.wait_for(first..8).await;
    }
}

#[tokio::test]
async fn filters_select_and_can_change_while_running() {
    let (fixture, seen, other) = (Fixture::new(1).await, Seen::default(), unique("other"));
    fixture.client.admin().create_topic(Topic::new(&other).queues(1)).await.unwrap();
    // "Aa" and "BB" have one hash, which is all that Apache compares.
    let send = async |numbers: std::ops::Range<u32>| {
        for number in numbers {
            let message = fixture.message(number).tag(["Aa", "BB"][number as usize % 2]);
            fixture.producer.send(message.property("n", number.to_string())).await.unwrap();
        }
    };
    send(0..7).await;
    let builder = fixture.push(&fixture.client).subscribe(&fixture.topic, Filter::tags(["Aa"]));
    let consumer =
        builder.filter_hook(|message| number(message) != 2).start(seen.handler()).await.unwrap();
    seen.wait_for([0, 4, 6]).await;

    let bad = consumer.subscribe(&fixture.topic, Filter::sql("n >")).await.unwrap_err();
    assert_eq!(bad.kind(), ErrorKind::Invalid);
    consumer.subscribe(&fixture.topic, Filter::sql("n > 10 AND TAGS = 'BB'")).await.unwrap();
    send(7..14).await;
    seen.wait_for([0, 4, 6, 11, 13]).await;

    consumer.unsubscribe(&fixture.topic).await.unwrap();
    send(15..16).await;
    consumer.subscribe(&other, Filter::all()).await.unwrap();
    fixture.producer.send(Message::new(&other, "100")).await.unwrap();
    seen.wait_for([0, 4, 6, 11, 13, 100]).await;
    assert_eq!(consumer.assignment(), fixture.client.queues(&other).await.unwrap());
}

#[tokio::test]
async fn broadcasting_members_each_get_everything_and_keep_their_own_place() {
    let (fixture, directory) = (Fixture::new(2).await, tempfile::tempdir().unwrap());
    let start = async |file: &str| {
        let (seen, store) =
            (Seen::default(), FileStore::open(directory.path().join(file)).unwrap());
        let builder = fixture.push(&fixture.another_client().await).broadcast().orderly();
        (builder.offset_store(store).start(seen.handler()).await.unwrap(), seen)
    };
    let ((first, seen_by_first), (_second, seen_by_second)) = (start("a").await, start("b").await);
    fixture.send(0..10).await;
    seen_by_first.wait_for(0..10).await;
    first.drain().await.unwrap();
    fixture.send(10..20).await;
    let (_first, seen_after_restart) = start("a").await;
    seen_after_restart.wait_for(10..20).await;
    seen_by_second.wait_for(0..20).await;
    assert_eq!(fixture.committed().await, None);
}

#[tokio::test]
async fn wrong_settings_are_named_at_the_start() {
    let (fixture, seen) = (Fixture::new(1).await, Seen::default());
    let push = || fixture.push(&fixture.client);
    for (builder, complaint) in [
        (push().concurrency(0), "concurrency is 0"),
        (push().broadcast().assigned_by_broker(), "cannot broadcast"),
        (push().subscribe("a.b", Filter::all()), "illegal"),
        (fixture.client.push_consumer("idle"), "needs either a subscription"),
    ] {
        let error = builder.start(seen.handler()).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Invalid && error.to_string().contains(complaint),
            "{error}"
        );
    }
}
