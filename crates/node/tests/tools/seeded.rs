//! Random damage, a repair that the power may cut short, and a check of all that is left.

use std::collections::BTreeMap;
use std::ops::Range;

use apogee_store::disk::Fault;
use fastrand::Rng;

use super::*;

const QUEUES: u32 = 3;

/// `SEEDS=5000` runs more.
#[tokio::test(start_paused = true)]
async fn every_intact_message_stays_and_no_offset_comes_twice() {
    let seeds = std::env::var("SEEDS").map_or(60, |count| count.parse().unwrap());
    let mut repairs = 0;
    for seed in 0..seeds {
        println!("seed {seed}");
        repairs += u64::from(run(&mut Rng::with_seed(seed)).await);
    }
    assert!(repairs * 2 > seeds, "only {repairs} seeds needed a repair");
}

/// Returns whether there was anything to repair.
async fn run(random: &mut Rng) -> bool {
    let (rig, disk) = Rig::with_topic(small_segments(), &[]).await;
    rig.put_topic("t", QUEUES, &[]).await.unwrap();
    // A checkpoint holds the topic, so that it keeps its name whatever is lost.
    rig.node.stop().await.unwrap();
    let rig = restart(&rig, &disk).await;
    let pause_at = random.u32(..40);
    for round in 0..25 {
        let drafts: Vec<_> = (0..random.u32(1..5))
            .map(|it| {
                (random.u32(..QUEUES), format!("{round}-{it} {}", "x".repeat(random.usize(..90))))
            })
            .collect();
        let sends = drafts.iter().map(|(queue, body)| rig.send("t", *queue, body, &[]));
        futures_util::future::try_join_all(sends).await.unwrap();
        if round == pause_at {
            pass(SECOND).await;
        }
    }
    let sent = rig.read("t").await.unwrap();
    let is_killed = random.bool();
    let left = kill(&rig, &disk).await;
    let mut disk = if is_killed { left } else { disk };

    let mut segments = names(&*disk, Folder::Log);
    // Damage to what nothing vouches for is a torn tail.
    segments.truncate(segments.len() - if is_killed { 2 } else { 0 });
    random.shuffle(&mut segments);
    let mut touched = Vec::new();
    for name in segments.iter().take(random.usize(1..=3)) {
        let entries = locate(&read(&*disk, Folder::Log, name), &sent);
        let range = spoil(&disk, name, random);
        let hit = entries.iter().filter(|(_, at)| at.start < range.end && range.start < at.end);
        touched.extend(hit.map(|(position, _)| *position));
    }

    let report = verify(&*disk);
    if report.is_damaged() {
        disk.plan(Some((random.u32(..30), Fault::PowerCut)));
        let _ = try_repair(&*disk);
        disk = Arc::new(disk.reboot(random));
        // Somebody may try to start the node before the repair is run again.
        if random.bool()
            && let Ok(rig) = Rig::start(small_segments(), disk.clone(), rig.clock.clone()).await
        {
            disk = kill(&rig, &disk).await;
        }
        try_repair(&*disk).unwrap();
        assert_sound(&*disk);
    }

    let rig = restart(&rig, &disk).await;
    let kept = rig.read("t").await.unwrap();
    assert!(kept.iter().all(|got| sent.contains(got)));
    for lost in sent.iter().filter(|got| !kept.contains(got)) {
        assert!(touched.contains(&lost.position), "{lost:?} was intact");
        let is_listed = report.losses.iter().any(|loss| {
            matches!(loss, Loss::Messages { topic, queue, offsets } | Loss::Skipped { topic, queue, offsets }
                if topic == "t" && *queue as i32 == lost.queue && offsets.contains(&lost.offset))
        });
        assert!(is_listed, "{lost:?} is not among {:?}", report.losses);
    }
    for queue in 0..QUEUES {
        let new = rig.send("t", queue, "new", &[]).await.unwrap();
        assert!(sent.iter().all(|old| old.position < new.position));
        assert!(sent.iter().all(|old| old.queue != queue as i32 || old.offset < new.offset));
    }
    assert_eq!(rig.read("t").await.unwrap().len(), kept.len() + QUEUES as usize);
    rig.node.stop().await.unwrap();
    assert_sound(&*disk);
    report.is_damaged()
}

/// Where in a segment each message's entry is, by position.
fn locate(bytes: &[u8], messages: &[Got]) -> BTreeMap<u64, Range<usize>> {
    let mut wanted: Vec<_> = messages.iter().map(|got| got.position).collect();
    wanted.sort_unstable();
    let headers = bytes.windows(17).enumerate().filter(|(_, header)| header[16] == 1);
    let entries = headers.filter_map(|(start, header)| {
        let position = u64::from_be_bytes(header[8..16].try_into().unwrap());
        let length = u32::from_be_bytes(header[4..8].try_into().unwrap()) as usize;
        (wanted.binary_search(&position).is_ok() && (78..400).contains(&length))
            .then_some((position, start..start + length))
    });
    entries.collect()
}

/// Returns the bytes that it touched.
fn spoil(disk: &MemoryDisk, name: &str, random: &mut Rng) -> Range<usize> {
    let mut bytes = read(disk, Folder::Log, name);
    let within = if random.u8(..8) == 0 { 48 } else { bytes.len() };
    let start = random.usize(..within);
    let mut range = start..bytes.len().min(start + random.usize(1..1500));
    match random.u8(..6) {
        0 => {
            range.end = start + 1;
            bytes[start] ^= 1 << random.u8(..8);
        }
        1 => bytes[range.clone()].fill(0),
        2 => random.fill(&mut bytes[range.clone()]),
        3 => drop(bytes.drain(range.clone())),
        4 => {
            range.end = bytes.len();
            bytes.truncate(start);
        }
        _ => {
            disk.remove(Folder::Log, name).unwrap();
            disk.sync_folder(Folder::Log).unwrap();
            return 0..bytes.len();
        }
    }
    write(disk, Folder::Log, name, &bytes);
    range
}
