//! Seeded clients that subscribe, receive, fail, suspend and leave, with power cuts between.
//! `SEEDS=0..1000` runs more seeds.

use std::collections::BTreeMap;

use apogee_broker::Hiding;
use apogee_protocol::lite::attribute::*;
use fastrand::Rng;

use super::*;

const CHILDREN: [&str; 4] = ["a", "ab", "b", "c"];
const CLIENTS: [&str; 3] = ["one", "two", "three"];

/// What a child's readers must see.
#[derive(Default)]
struct Model {
    sent: Vec<String>,
    /// By offset: how many of its deliveries count, until when it is hidden, and whether it is done.
    progress: Vec<(i32, i64, bool)>,
}

struct World {
    models: BTreeMap<String, Model>,
    /// Those whose receipts are current.
    held: Vec<Line>,
}

impl World {
    fn receive(&mut self, lines: Vec<Line>) {
        for batch in lines.chunk_by(|one, next| one.queue == next.queue) {
            let model = self.models.get_mut(&batch[0].queue).unwrap();
            let open = model.progress.iter().enumerate().filter(|(_, it)| !it.2);
            let open = Vec::from_iter(open.map(|(offset, it)| (offset as u64, it.1)));
            assert!(open.iter().all(|it| it.1 <= batch[0].pop_time), "two batches are out");
            let next = open.iter().map(|it| it.0).chain(model.progress.len() as u64..);
            assert!(batch.iter().map(|it| it.offset).eq(next.take(batch.len())), "out of order");
            self.held.retain(|line| line.queue != batch[0].queue);
            for line in batch {
                let offset = line.offset as usize;
                model.progress.resize(model.progress.len().max(offset + 1), Default::default());
                let earlier = model.progress[offset].0;
                assert_eq!((&line.body, line.attempts), (&model.sent[offset], earlier + 1));
                model.progress[offset] = (earlier + 1, line.pop_time + LEASE, false);
            }
            self.held.extend_from_slice(batch);
        }
    }

    fn progress(&mut self, line: &Line) -> &mut (i32, i64, bool) {
        &mut self.models.get_mut(&line.queue).unwrap().progress[line.offset as usize]
    }

    async fn step(&mut self, rig: &Rig, random: &mut Rng, is_wildcard: bool) {
        let (gateway, child) =
            (rig.gateway(CLIENTS[random.usize(..3)]), CHILDREN[random.usize(..4)]);
        let held = (!self.held.is_empty()).then(|| random.usize(..self.held.len()));
        match (random.u8(..20), held) {
            (0..6, _) => {
                let body = format!("{} {}", random.u32(..), "x".repeat(random.usize(..300)));
                rig.say(child, &body).await.unwrap();
                self.models.get_mut(&queue_of(child)).unwrap().sent.push(body);
            }
            (6..8, _) if !is_wildcard => _ = gateway.add(&[child]).await,
            (8, _) => {
                let action = [Action::Remove, Action::Replace, Action::Leave][random.usize(..3)];
                gateway.tell(action, &[child], None).await.unwrap();
            }
            (9, _) => pass(random.i64(0..LEASE)).await,
            (10, Some(index)) => {
                let (line, time) = (self.held[index].clone(), random.i64(0..LEASE));
                let hidden = rig.node.change_invisible_time(
                    gateway.settle(&line),
                    line.offset,
                    time,
                    Hiding::Unseen,
                );
                let (pop_time, time) = hidden.unwrap().await.unwrap();
                let is_behind = |it: &mut Line| it.queue == line.queue && it.offset >= line.offset;
                for line in Vec::from_iter(self.held.extract_if(.., is_behind)) {
                    *self.progress(&line) = (line.attempts - 1, pop_time + time, false);
                }
            }
            (11..16, Some(index)) => {
                let line = self.held.remove(index);
                gateway.ack(&line).await.unwrap();
                self.progress(&line).2 = true;
            }
            _ => {
                let shape = [Shape::Any, Shape::OneKey, Shape::OnePerKey][random.usize(..3)];
                let wish = gateway.wish(random.usize(1..6), shape);
                self.receive(gateway.take(&wish, random.i64(0..SECOND)).await.unwrap());
            }
        }
        pass(1).await;
    }
}

async fn run(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let kind = [(MODEL, "Shared"), (MODEL, "Exclusive"), (WILDCARD, "")][seed as usize % 3];
    let (mut rig, mut disk) = start(small_segments(), &[], &[]).await;
    rig.bind(GROUP, 1000, &[kind]).await.unwrap();
    let models = CHILDREN.map(|child| (queue_of(child), Model::default())).into();
    let mut world = World { models, held: Vec::new() };
    for _ in 0..4 {
        for _ in 0..random.usize(..150) {
            world.step(&rig, &mut random, kind.0 == WILDCARD).await;
        }
        let models =
            world.models.values().filter(|it| kind.0 == WILDCARD || !it.progress.is_empty());
        let unread = models.map(|it| it.sent.len() - it.progress.iter().filter(|it| it.2).count());
        assert_eq!(
            rig.children("", None, 0).await.totals.groups[0].unread as usize,
            unread.sum::<usize>()
        );
        rig = rig.reboot(small_segments(), &mut disk).await;
    }
    let gateway = rig.gateway("last");
    gateway.tell(Action::Replace, &CHILDREN, None).await.unwrap();
    while let lines @ [_, ..] = &gateway.receive(LEASE + 1).await[..] {
        world.receive(lines.to_vec());
        for line in lines {
            gateway.ack(line).await.unwrap();
            world.progress(line).2 = true;
        }
    }
    let is_done =
        |it: &Model| it.progress.len() == it.sent.len() && it.progress.iter().all(|it| it.2);
    assert!(world.models.values().all(is_done), "a message was not delivered");
    rig.node.stop().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn each_child_is_delivered_whole_and_in_order_with_true_counts() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..9".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS is FIRST..END");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        println!("seed {seed}");
        run(seed).await;
    }
}
