//! The groups that have dead letters, and those of one group.

use apogee_protocol::name::DEAD_LETTER_PREFIX;
use futures_util::future::join_all;
use maud::{Markup, html};

use crate::api::Names;
use crate::call::{Answer, Call};
use crate::view::figure::{self, counted, whole};
use crate::view::form::{self, Action, Dialog, field};
use crate::view::frame::Page;
use crate::view::{self, dash, empty, link, pager, table};

pub async fn list(call: &Call) -> Answer {
    let admin = &call.admin().await?;
    let topics = call.topic_names(true).await?;
    let groups =
        topics.iter().filter_map(|topic| Some(topic.strip_prefix(DEAD_LETTER_PREFIX)?.into()));
    let names = Names::select(call, &Vec::from_iter(groups))?;
    let details = names.items.iter().map(|group| async move {
        tokio::try_join!(admin.describe_group(group), admin.dead_letters(group, None, 1))
    });
    let details = join_all(details).await;
    let rows = html! { @for (name, detail) in names.items.iter().zip(details) { tr {
        td.name { a href=(link::at("/dead-letters", name)) { (name) } }
        @match detail {
            Ok((group, newest)) => {
                td.number { span.alarm[group.dead_letters > 0] { (whole(group.dead_letters)) } }
                td { (newest.items.first().map_or_else(dash, |it| figure::relative(it.message.stored_at()))) }
                td { (newest.items.first().map_or_else(dash, |it| link::to_topic(&it.original_topic))) }
            },
            Err(error) => td.wrap.faint colspan="3" { (error) },
        }
    } } };
    let content = html! { section.card {
        @if names.total > 0 {
            (table(&["Group", "#Not redriven", "Newest", "From topic"], rows))
            (pager(call, "after", names.next, &counted(names.total as u64, "group")))
        } @else {
            (empty("No dead letters", "A message comes here when a group has failed it too often."))
        }
    } };
    let subtitle = "Messages that a group gave up on.";
    Page { title: "Dead letters", subtitle, content, ..Page::default() }.answer(call)
}

pub async fn show(call: &Call) -> Answer {
    let (admin, name) = (call.admin().await?, &*call.name);
    let (group, page) = tokio::try_join!(
        admin.describe_group(name),
        admin.dead_letters(name, call.before()?, call.limit()?)
    )?;
    let rows = html! { @for letter in &page.items { @let message = &letter.message; tr {
        td { (figure::time(message.stored_at())) }
        td { (link::to_topic(&letter.original_topic)) }
        td { (link::to_message(message.offset_id(), message.id())) }
        td { (view::keys(message.keys())) }
        td.fill { (view::preview(message)) }
        td.actions { @if letter.redriven { (view::state("redriven")) } @else { (redrive_one(name, message.offset_id())) } }
    } } };
    let content = html! { section.card {
        @if page.items.is_empty() { (empty("No dead letters", "This group has given up on nothing.")) }
        @else { (table(&["Given up", "Topic", "Message", "Keys", "Body", ""], rows)) }
        (pager(call, "before", page.next, ""))
    } };
    let dialog = Dialog {
        opener: "Redrive many",
        is_primary: true,
        title: "Give dead letters back",
        submit: "Redrive",
    };
    let all =
        Action { method: "POST", url: &url(name), done: "{count} redriven.", ..Action::default() };
    let rate = html! { input name="rate" type="number" min="1" max="1000000" placeholder="100"; };
    let actions = html! {
        a.button href=(link::at("/groups", name)) { "Open group" }
        @if group.dead_letters > 0 { (all.dialog(dialog, html! {
            p { "Only group " strong { (name) } " gets them, each once. A round takes up to ten seconds; repeat it for more." }
            div.pair {
                (field("Topic", "", form::text("topic", "Any")))
                (field("Tag", "", form::text("tag", "Any")))
                (field("Key", "", form::text("key", "Any")))
                (field("Given up within", "", form::text("since", "Such as 2h")))
            }
            (field("Per second", "", rate))
        })) }
    };
    let subtitle = &format!("{} not redriven.", counted(group.dead_letters, "dead letter"));
    Page { title: name, subtitle, actions, content, ..Page::default() }.answer(call)
}

pub fn redrive_one(group: &str, id: &str) -> Markup {
    let action =
        Action { method: "POST", url: &url(group), done: "{count} redriven.", ..Action::default() };
    action.button("Redrive", "small", &[("id", id)])
}

fn url(group: &str) -> String {
    link::at("/api/v1/groups", group) + "/redrive"
}
