use apogee_client::{ErrorKind, Filter, Position};
use futures_util::{StreamExt, TryStreamExt};
use tokio::time::timeout;

use crate::support::*;

#[tokio::test]
async fn only_what_is_committed_is_not_read_again() {
    let fixture = Fixture::new(1).await;
    fixture.send(0..10).await;
    let builder = || {
        fixture
            .client
            .pull_consumer(&fixture.group)
            .subscribe(&fixture.topic, Filter::all())
            .start_from(Position::Earliest)
    };
    let consumer = builder().start().await.unwrap();
    let messages: Vec<_> = consumer.messages().take(5).try_collect().await.unwrap();
    consumer.commit(&messages[2]).await.unwrap();
    consumer.drain().await.unwrap();

    let consumer = builder().start().await.unwrap();
    assert!(take(&consumer, 2).await.iter().map(number).eq([3, 4]));
    consumer.commit_all().await.unwrap();
    consumer.drain().await.unwrap();

    let consumer = builder().auto_commit().commit_interval(MOMENT).start().await.unwrap();
    assert!(take(&consumer, 2).await.iter().map(number).eq([5, 6]));
    until(Some(6), async || fixture.committed().await).await;
    consumer.drain().await.unwrap();
    assert_eq!(fixture.committed().await, Some(7));
}

#[tokio::test]
async fn assigned_queues_can_be_sought_paused_and_replaced() {
    let fixture = Fixture::new(2).await;
    let queues = fixture.client.queues(&fixture.topic).await.unwrap();
    for number in 0..6 {
        let queue = queues[number / 5].clone();
        fixture.producer.send(fixture.message(number).queue(queue)).await.unwrap();
        tokio::time::sleep(MOMENT / 10).await;
    }
    let (queue, builder) = (&queues[0], fixture.client.pull_consumer(&fixture.group));
    let builder = builder.assign([queue.clone()], Filter::all()).start_from(Position::Earliest);
    let consumer = builder.start().await.unwrap();
    let next = async || number(&take(&consumer, 1).await[0]);
    let all = take(&consumer, 5).await;
    assert_eq!(consumer.seek(queue, Position::Offset(1)).await.unwrap(), 1);
    assert_eq!(next().await, 1);
    assert_eq!(consumer.seek(queue, Position::Time(all[3].stored_at())).await.unwrap(), 3);
    assert_eq!(next().await, 3);

    consumer.pause(queue).unwrap();
    assert!(timeout(4 * MOMENT, consumer.recv()).await.is_err());
    consumer.resume(queue).unwrap();
    assert_eq!(next().await, 4);

    consumer.assign([queues[1].clone()], Filter::all()).await.unwrap();
    assert_eq!(next().await, 5);
    assert_eq!(consumer.commit(&all[0]).await.unwrap_err().kind(), ErrorKind::NotAssigned);
    assert_eq!(consumer.committed(queue).await.unwrap(), None);
    fixture.client.clone().close().await.unwrap();
    assert!(consumer.messages().next().await.is_none());
}

#[tokio::test]
async fn a_slow_reader_buffers_little() {
    let fixture = Fixture::new(1).await;
    fixture.send(0..40).await;
    let builder = || {
        fixture
            .client
            .pull_consumer(unique("group"))
            .subscribe(&fixture.topic, Filter::all())
            .start_from(Position::Earliest)
            .pull_size(1)
    };
    for (builder, limit) in
        [(builder().max_buffered_messages(8), 8), (builder().max_buffered_bytes(1), 1)]
    {
        let consumer = builder.start().await.unwrap();
        until(limit, async || consumer.statistics().pulled).await;
        tokio::time::sleep(4 * MOMENT).await;
        assert_eq!(consumer.statistics().pulled, limit);
        assert!(take(&consumer, 40).await.iter().map(number).eq(0..40));
    }
}

#[tokio::test]
async fn a_pull_that_unpacks_to_much_is_taken_in_parts_and_loses_nothing() {
    let fixture = Fixture::new(1).await;
    let producer = fixture.client.producer().timeout(PATIENCE).start().await.unwrap();
    for _ in 0..6 {
        producer.send(fixture.message("x".repeat(600_000))).await.unwrap();
    }
    let messages = fixture.read(&fixture.topic, 6).await;
    assert_eq!(
        messages.iter().map(|message| message.offset()).collect::<Vec<_>>(),
        [0, 1, 2, 3, 4, 5]
    );
}
