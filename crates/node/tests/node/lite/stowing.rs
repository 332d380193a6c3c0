//! Idle children leave the heap, and nobody can tell.

use futures_util::future::join_all;

use super::*;

const CHILDREN: usize = 10_000;

async fn is_stowed(rig: &Rig, child: &'static str) -> bool {
    // A disk in memory has no page cache, so all that is stowed counts as absent.
    let absent = rig.node.study(move |view, _| view.absent([Name::Child { parent: CHAT, child }]));
    !absent.await.unwrap().is_empty()
}

#[tokio::test(start_paused = true)]
async fn idle_children_leave_the_heap_and_go_on_where_they_were() {
    let (rig, mut disk) = start(Config::default(), &[], &[]).await;
    let names = Vec::from_iter((0..CHILDREN).map(|number| format!("user-{number:04}")));
    for some in names.chunks(500) {
        let sent = join_all(some.iter().map(|child| rig.say(child, "first"))).await;
        sent.into_iter().for_each(Result::unwrap);
    }
    assert_eq!(texts(&rig.gateway("one").add(&["user-5000"]).await.drain().await), ["first"]);
    let snapshot = async |rig: &Rig| rig.node.study(|view, _| view.snapshot()).await.unwrap();
    let before = snapshot(&rig).await;
    assert!(!is_stowed(&rig, "user-5000").await);
    pass(45 * SECOND).await;
    for child in ["user-0000", "user-5000", "user-9999"] {
        assert!(is_stowed(&rig, child).await, "{child}");
    }
    assert!(snapshot(&rig).await == before);

    // Each waits for the page, and none may overtake another.
    let sends = [("user-5000", "second"), ("user-5000", "third"), ("user-5000x", "new")];
    let sent = join_all(sends.map(|(child, body)| rig.say(child, body))).await;
    sent.into_iter().for_each(Result::unwrap);
    let lines = rig.gateway("one").drain().await;
    assert_eq!((texts(&lines), lines[0].offset), (vec!["second", "third"], 1));
    assert_eq!(texts(&rig.gateway("two").add(&["user-0007"]).await.drain().await), ["first"]);
    assert!(is_stowed(&rig, "user-9999").await);

    pass(2 * 60 * SECOND).await;
    let rig = rig.reboot(Config::default(), &mut disk).await;
    let totals = rig.children("", None, 0).await.totals;
    assert_eq!(totals.children, CHILDREN as u64 + 1);
    let gateway = rig.gateway("one").add(&["user-0007", "user-5000", "user-9999"]).await;
    let lines = gateway.drain().await;
    assert_eq!((texts(&lines), &lines[0].queue), (vec!["first"], &queue_of("user-9999")));
}
