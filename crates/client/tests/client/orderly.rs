use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use apogee_client::{PushConsumer, Queue};
use parking_lot::Mutex;
use tokio::runtime::{self, Runtime};
use tokio::time::sleep;

use crate::support::*;

#[tokio::test]
async fn a_failure_holds_back_its_own_queue_until_it_is_dead() {
    let (fixture, seen) = (Fixture::new(2).await, Seen::default());
    for number in 0..8 {
        let message = fixture.message(number).order_key(["b", "a"][number % 2]);
        fixture.producer.send(message).await.unwrap();
    }
    let builder = fixture.push(&fixture.client).orderly().concurrency(1).max_retries(3);
    let handler =
        seen.judging(|message| if number(message) == 2 { Err("no".into()) } else { Ok(()) });
    let _consumer = builder.retry_pause(SECOND).start(handler).await.unwrap();
    seen.wait_for(0..8).await;
    let numbers = seen.numbers();
    assert!(numbers.iter().filter(|number| *number % 2 == 0).eq(&[0, 2, 2, 2, 2, 4, 6]));
    assert!(numbers.ends_with(&[2, 4, 6]), "the other queue did not wait: {numbers:?}");
    assert_eq!(seen.retries_of(2), [0, 1, 2, 3]);
    assert_eq!(number(&fixture.dead_letters(1).await[0]), 2);
}

const KEYS: u32 = 12;

#[derive(Default)]
struct Ledger {
    busy: BTreeSet<Queue>,
    /// The step that each key has reached.
    steps: BTreeMap<u32, u32>,
    repeats: usize,
    faults: Vec<String>,
}

/// Marks a queue as being handled, until the handler ends or is killed.
struct Busy(Arc<Mutex<Ledger>>, Queue);

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.lock().busy.remove(&self.1);
    }
}

/// A member on a runtime of its own, so that it can die with no chance to clean up.
struct Member {
    runtime: Runtime,
    consumer: PushConsumer,
}

impl Member {
    async fn start(fixture: &Fixture, name: &str, ledger: &Arc<Mutex<Ledger>>) -> Self {
        let runtime =
            runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let connecting =
            builder(&fixture.name_server).instance_name(format!("{}-{name}", fixture.group));
        let client = runtime.spawn(connecting.connect()).await.unwrap().unwrap();
        let ledger = ledger.clone();
        let starting = fixture.push(&client).orderly().start(move |message| {
            let (key, step) = (number(&message) % KEYS, number(&message) / KEYS);
            let mut entries = ledger.lock();
            let (expected, is_alone) = (
                *entries.steps.entry(key).or_default(),
                entries.busy.insert(message.queue().clone()),
            );
            if step > expected || !is_alone {
                entries.faults.push(format!("key {key}: {step} for {expected}, alone: {is_alone}"));
            }
            entries.repeats += usize::from(step < expected);
            entries.steps.insert(key, expected.max(step + 1));
            let busy = Busy(ledger.clone(), message.queue().clone());
            async move {
                sleep(MOMENT / 5).await;
                drop(busy);
                Ok(())
            }
        });
        Self { consumer: runtime.spawn(starting).await.unwrap().unwrap(), runtime }
    }

    async fn leave(self) {
        self.consumer.drain().await.unwrap();
        self.runtime.shutdown_background();
    }

    async fn kill(self) {
        tokio::task::spawn_blocking(move || drop(self)).await.unwrap();
    }
}

#[tokio::test]
async fn order_holds_while_members_join_leave_and_are_killed() {
    let (fixture, ledger) = (Fixture::new(6).await, Arc::<Mutex<Ledger>>::default());
    let mut sent = 0;
    let mut send = async |steps: u32| {
        for _ in 0..steps * KEYS {
            let message = fixture.message(sent).order_key((sent % KEYS).to_string());
            fixture.producer.send(message).await.unwrap();
            sent += 1;
        }
        sent
    };
    let handled = async || ledger.lock().steps.values().sum::<u32>();
    send(20).await;
    let a = Member::start(&fixture, "a", &ledger).await;
    send(10).await;
    let b = Member::start(&fixture, "b", &ledger).await;
    send(10).await;
    let c = Member::start(&fixture, "c", &ledger).await;
    send(10).await;
    a.leave().await;
    until([3, 3], async || [&b, &c].map(|member| member.consumer.assignment().len())).await;
    until(send(10).await, handled).await;
    assert_eq!(ledger.lock().repeats, 0, "a planned handover repeats nothing");

    // Under its old id, the successor gets the locks without waiting a minute for them to expire.
    send(30).await;
    b.kill().await;
    send(10).await;
    let b = Member::start(&fixture, "b", &ledger).await;
    until(send(10).await, handled).await;
    b.leave().await;
    c.leave().await;
    assert_eq!(ledger.lock().faults, [""; 0]);
}

#[tokio::test]
#[ignore = "waits a minute for a lock to expire"]
async fn a_killed_members_queues_move_on_when_its_locks_expire() {
    let (fixture, ledger) = (Fixture::new(2).await, Arc::<Mutex<Ledger>>::default());
    for number in 0..50 * KEYS {
        let message = fixture.message(number).order_key((number % KEYS).to_string());
        fixture.producer.send(message).await.unwrap();
    }
    let handled = async || ledger.lock().steps.values().sum::<u32>();
    let a = Member::start(&fixture, "a", &ledger).await;
    until(true, async || handled().await > 20).await;
    a.kill().await;
    let b = Member::start(&fixture, "b", &ledger).await;
    sleep(45 * SECOND).await;
    until(50 * KEYS, handled).await;
    b.leave().await;
    assert_eq!(ledger.lock().faults, [""; 0]);
}
