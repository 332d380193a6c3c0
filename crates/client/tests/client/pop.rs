use std::collections::BTreeSet;
use std::time::Instant;

use apogee_client::admin::{RequestMode, Topic};
use apogee_client::{
    ConsumerBuilder, Filter, Leased, Message, PopConsumer, PopConsumerBuilder, Position,
    PushConsumer, Queue,
};
use tokio::time::sleep;

use crate::support::*;

fn popper(fixture: &Fixture) -> PopConsumerBuilder {
    fixture
        .client
        .pop_consumer(&fixture.group)
        .subscribe(&fixture.topic, Filter::all())
        .start_from(Position::Earliest)
}

async fn lease(consumer: &PopConsumer, count: usize) -> Vec<Leased> {
    let (mut leases, began) = (Vec::new(), Instant::now());
    while leases.len() < count {
        assert!(began.elapsed() < PATIENCE, "only {leases:?} came");
        leases.extend(consumer.receive().max(count - leases.len()).wait(SECOND).await.unwrap());
    }
    leases.sort_by_key(|lease| number(lease));
    leases
}

async fn in_pop_mode(fixture: &Fixture) -> ConsumerBuilder<PushConsumer> {
    let admin = fixture.client.admin();
    admin.set_request_mode(&fixture.topic, &fixture.group, RequestMode::Pop).await.unwrap();
    fixture.push(&fixture.another_client().await).assigned_by_broker().long_poll(SECOND)
}

#[tokio::test]
async fn a_lease_is_settled_extended_or_left_to_expire() {
    let fixture = Fixture::new(2).await;
    fixture.send(0..5).await;
    let consumer = popper(&fixture).invisible_for(5 * SECOND).start().await.unwrap();
    let [acked, dropped, retried, mut extended, dead] =
        lease(&consumer, 5).await.try_into().unwrap();
    acked.ack().await.unwrap();
    drop(dropped);
    retried.retry_after(SECOND).await.unwrap();
    extended.extend(120 * SECOND).await.unwrap();
    dead.dead_letter().await.unwrap();
    for (again, expected) in lease(&consumer, 2).await.into_iter().zip([1, 2]) {
        assert_eq!((number(&again), again.topic()), (expected, &*fixture.topic));
        assert!(again.retries() >= 1);
        again.ack().await.unwrap();
    }
    extended.retry_after(MOMENT).await.unwrap();
    let last = lease(&consumer, 1).await.remove(0);
    assert_eq!(number(&last), 3);
    last.ack().await.unwrap();
    assert_eq!(number(&fixture.dead_letters(1).await[0]), 4);
    assert!(consumer.receive().wait(8 * SECOND).await.unwrap().is_empty());
}

#[tokio::test]
async fn one_receive_waits_on_several_filtered_topics() {
    let (fixture, other) = (Fixture::new(1).await, unique("other"));
    fixture.client.admin().create_topic(Topic::new(&other)).await.unwrap();
    let consumer = popper(&fixture).subscribe(&other, Filter::sql("n = 2")).start().await.unwrap();
    let (received, ()) = tokio::join!(consumer.receive().wait(PATIENCE), async {
        sleep(4 * MOMENT).await;
        for n in ["1", "2"] {
            fixture.producer.send(Message::new(&other, n).property("n", n)).await.unwrap();
        }
    });
    assert!(received.unwrap().iter().map(|lease| number(lease)).eq([2]));
}

#[tokio::test]
async fn an_orderly_pop_waits_for_the_leases_before_it() {
    let fixture = Fixture::new(1).await;
    fixture.send(0..2).await;
    let consumer = popper(&fixture).orderly().start().await.unwrap();
    let first = lease(&consumer, 1).await.remove(0);
    assert!(consumer.receive().wait(4 * MOMENT).await.unwrap().is_empty());
    first.retry_after(MOMENT).await.unwrap();
    let first = lease(&consumer, 1).await.remove(0);
    assert_eq!((number(&first), first.retries()), (0, 1));
    first.ack().await.unwrap();
    assert_eq!(number(&lease(&consumer, 1).await[0]), 1);
}

#[tokio::test]
async fn push_consumers_in_pop_mode_share_one_queue() {
    let (fixture, seen) = (Fixture::new(1).await, Seen::default());
    let mut members = Vec::new();
    for _ in 0..2 {
        let handler =
            seen.judging(|message| if number(message) == 7 { Err("no".into()) } else { Ok(()) });
        let builder = in_pop_mode(&fixture).await.max_retries(1).retry_pause(SECOND);
        members.push(builder.start(handler).await.unwrap());
    }
    until(vec![1, 1], async || members.iter().map(|member| member.assignment().len()).collect())
        .await;
    fixture.send(0..50).await;
    assert_eq!(number(&fixture.dead_letters(1).await[0]), 7);
    seen.wait_for(0..50).await;
    assert_eq!((seen.retries_of(7), seen.all().len()), (vec![0, 1], 51));
    for member in members {
        member.drain().await.unwrap();
    }
}

#[tokio::test]
async fn members_that_share_with_one_other_give_each_queue_two_readers() {
    let (fixture, seen) = (Fixture::new(3).await, Seen::default());
    let (admin, mode) = (fixture.client.admin(), RequestMode::PopSharing(1));
    admin.set_request_mode(&fixture.topic, &fixture.group, mode).await.unwrap();
    let mut members = Vec::new();
    for _ in 0..3 {
        let builder = fixture.push(&fixture.another_client().await).assigned_by_broker();
        let builder = builder.long_poll(SECOND).rebalance_interval(4 * MOMENT);
        members.push(builder.start(seen.handler()).await.unwrap());
    }
    let share = |member: &PushConsumer| member.assignment().iter().map(Queue::id).collect();
    let shares = async || members.iter().map(share).collect::<BTreeSet<Vec<_>>>();
    until([vec![0, 1], vec![0, 2], vec![1, 2]].into(), shares).await;
    fixture.send(0..30).await;
    seen.wait_for(0..30).await;
    assert_eq!(seen.all().len(), 30);
}

#[tokio::test]
async fn orderly_pop_mode_keeps_order_through_failures_and_slow_handlers() {
    let (fixture, seen) = (Fixture::new(2).await, Seen::default());
    let mut members = Vec::new();
    for _ in 0..2 {
        let noted = seen.clone();
        let builder =
            in_pop_mode(&fixture).await.orderly().invisible_for(4 * SECOND).retry_pause(MOMENT);
        let member = builder.start(move |message| {
            noted.note(&message);
            async move {
                match (number(&message), message.retries()) {
                    (4, 0) => return Err("once".into()),
                    // Longer than the lease, which has to be renewed.
                    (9, _) => sleep(5 * SECOND).await,
                    _ => {}
                }
                Ok(())
            }
        });
        members.push(member.await.unwrap());
    }
    for number in 0..40 {
        let message = fixture.message(number).order_key(["a", "b"][number % 2]);
        fixture.producer.send(message).await.unwrap();
    }
    seen.wait_for(0..40).await;
    let (even, odd): (Vec<u32>, Vec<u32>) = seen.numbers().into_iter().partition(|n| n % 2 == 0);
    assert!(even.is_sorted() && odd.is_sorted(), "{even:?} {odd:?}");
    assert_eq!((even.len(), odd.len()), (21, 20));
}

#[tokio::test]
async fn a_running_consumer_follows_a_change_of_mode() {
    let (fixture, seen) = (Fixture::new(2).await, Seen::default());
    let mut members = Vec::new();
    for _ in 0..2 {
        let builder = fixture.push(&fixture.another_client().await).assigned_by_broker();
        members.push(builder.rebalance_interval(4 * MOMENT).start(seen.handler()).await.unwrap());
    }
    let shares = async || members.iter().map(|member| member.assignment().len()).collect();
    until(vec![1, 1], shares).await;
    fixture.send(0..10).await;
    seen.wait_for(0..10).await;
    let admin = fixture.client.admin();
    admin.set_request_mode(&fixture.topic, &fixture.group, RequestMode::Pop).await.unwrap();
    until(vec![2, 2], shares).await;
    fixture.send(10..20).await;
    seen.wait_for(0..20).await;
}

#[tokio::test]
async fn a_batch_acknowledges_its_messages_and_no_other() {
    let fixture = Fixture::new(2).await;
    fixture.send(0..20).await;
    let consumer = popper(&fixture).invisible_for(5 * SECOND).start().await.unwrap();
    let mut leases = lease(&consumer, 20).await;
    drop(leases.remove(7));
    Leased::ack_all(leases).await.unwrap();
    assert_eq!(number(&lease(&consumer, 1).await[0]), 7);
    assert!(consumer.receive().wait(2 * SECOND).await.unwrap().is_empty());
}

#[tokio::test]
async fn changing_a_topic_keeps_its_queues() {
    let fixture = Fixture::new(11).await;
    fixture.client.admin().create_topic(Topic::new(&fixture.topic)).await.unwrap();
    assert_eq!(fixture.another_client().await.queues(&fixture.topic).await.unwrap().len(), 11);
}
