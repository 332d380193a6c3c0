//! Timers and undecided transactions.

use maud::{Markup, html};

use crate::call::{Answer, Call};
use crate::view::form::{self, Action};
use crate::view::frame::Page;
use crate::view::{self, Tone, badge, empty, figure, link, pager, table};

pub async fn timers(call: &Call) -> Answer {
    let admin = call.admin().await?;
    let page = admin.timers(call.text("topic"), call.parsed("after")?, call.limit()?).await?;
    let rows = html! { @for timer in &page.items { tr {
        td { (figure::relative(timer.due_at)) }
        td.faint { (figure::time(timer.due_at)) }
        td { (link::to_topic(&timer.topic)) }
        td { (link::to_message(&timer.offset_id, &timer.id)) }
        td { (view::tag(timer.tag.as_deref())) }
        td { (view::keys(timer.keys.iter().map(String::as_str))) }
        td.actions { (cancel(&timer.offset_id, "small danger")) }
    } } };
    let content = html! { section.card {
        form.filters { (form::filter("topic", "Only this topic", call.text("topic"))) }
        @if page.items.is_empty() {
            (empty("No timer is pending here", html! { p { "A message waits here until its time:" } pre { "apogee produce orders 'later' --delay 1h" } }))
        } @else {
            (table(&["Due", "", "Topic", "Message", "Tag", "Keys", ""], rows))
        }
        (pager(call, "after", page.next, ""))
    } };
    let subtitle = "Delayed messages and retries that wait for their time, soonest first.";
    Page { title: "Timers", subtitle, content, ..Page::default() }.answer(call)
}

pub async fn transactions(call: &Call) -> Answer {
    let admin = call.admin().await?;
    let page = admin.transactions(call.text("topic"), call.parsed("after")?, call.limit()?).await?;
    let rows = html! { @for half in &page.items { tr {
        td { (figure::relative(half.stored_at)) }
        td { (link::to_topic(&half.topic)) }
        td { (link::to_message(&half.offset_id, &half.id)) }
        td { (view::keys(half.keys.iter().map(String::as_str))) }
        td { span.clip { (half.producer_group) } }
        td.number { @if half.parked { (badge(Tone::Warning, "Out of checks")) " " } (half.checks) }
        td.actions { (decide(&half.offset_id, None, "small")) }
    } } };
    let content = html! { section.card {
        form.filters { (form::filter("topic", "Only this topic", call.text("topic"))) }
        @if page.items.is_empty() {
            (empty("Nothing is undecided", "A transaction stays here until its producer commits it or rolls it back."))
        } @else {
            (table(&["Prepared", "Topic", "Message", "Keys", "Producer group", "#Checks", ""], rows))
        }
        (pager(call, "after", page.next, ""))
    } };
    let subtitle = "Messages whose producer has not decided yet, oldest first.";
    Page { title: "Transactions", subtitle, content, ..Page::default() }.answer(call)
}

pub fn cancel(id: &str, class: &str) -> Markup {
    let (url, confirm) =
        (&link::at("/api/v1/timers", id), Some("This message will never be delivered."));
    Action { method: "DELETE", url, done: "The timer is cancelled.", confirm, ..Action::default() }
        .button("Cancel timer", class, &[])
}

pub fn decide(id: &str, next: Option<&str>, class: &str) -> Markup {
    let button =
        |verb: &str, label, class: &str, done, question| {
            let url = &format!("{}/{verb}", link::at("/api/v1/transactions", id));
            Action { method: "POST", url, next, done, confirm: Some(question), is_raw: false }
                .button(label, class, &[])
        };
    html! {
        (button("rollback", "Roll back", &format!("{class} danger"), "Rolled back.", "This message will never be delivered, whatever its producer decides."))
        (button("commit", "Commit", class, "Committed.", "Consumers will get this message, whatever its producer decides."))
    }
}
