//! The list of topics, and one topic.

use std::collections::BTreeMap;

use apogee_client::admin::{Admin, TopicDescription};
use futures_util::future::join_all;
use maud::{Markup, html};

use crate::api;
use crate::call::{Answer, Call};
use crate::view::figure::{self, counted, whole};
use crate::view::form::{self, Action, Dialog, field};
use crate::view::frame::Page;
use crate::view::{self, Tone, badge, card, dash, empty, link, pager, table, tile};

const LATEST_MESSAGES: usize = 10;
const GROUPS_SHOWN: usize = 50;
const QUEUES_SHOWN: usize = 256;

pub async fn list(call: &Call) -> Answer {
    let (admin, names) = (call.admin().await?, api::topics::names(call).await?);
    let topics = join_all(names.items.iter().map(|name| admin.describe_topic(name))).await;
    let headings =
        ["Topic", "#Queues", "#Messages", "#Per second", "#Groups", "Retention", "Last message"];
    let rows = html! { @for (name, topic) in names.items.iter().zip(topics) { tr {
        td.name { (link::to_topic(name)) @if let Ok(topic) = &topic { (traits(topic)) } }
        @match topic {
            Ok(topic) => {
                td.number { (topic.queues.len()) }
                td.number { (whole(topic.messages)) }
                td.number { (figure::rough(topic.rate)) }
                td.number { (topic.groups.len()) }
                td { @match own_retention(&topic) { Some(own) => (own), None => span.faint { "Default" } } }
                td { (topic.queues.iter().filter_map(|it| it.last_stored_at).max().map_or_else(dash, figure::relative)) }
            },
            Err(error) => td.wrap.faint colspan="6" { (error) },
        }
    } } };
    let content = html! { section.card {
        form.filters {
            (form::filter("q", "Filter by name", call.text("q")))
            label.check { input type="checkbox" name="all" value="true" checked[call.text("all") == Some("true")] data-submits; "Show internal topics" }
        }
        @if names.total > 0 {
            (table(&headings, rows))
            (pager(call, "after", names.next, &counted(names.total as u64, "topic")))
        } @else if call.text("q").is_some() {
            (empty("No topic matches", "Try a shorter part of the name."))
        } @else {
            (empty("No topics yet", html! {
                p { "Create one here, or send a first message:" }
                pre { "apogee produce orders 'hello'" }
            }))
        }
    } };
    let create = Action {
        method: "PUT",
        url: "/api/v1/topics/{name}",
        next: Some("/topics/{name}"),
        done: "The topic is ready.",
        ..Action::default()
    };
    let dialog = Dialog {
        opener: "Create topic",
        is_primary: true,
        title: "Create a topic",
        submit: "Create",
    };
    let actions = create.dialog(dialog, html! { (form::name("orders")) (settings(None)) });
    Page { title: "Topics", actions, content, ..Page::default() }.answer(call)
}

pub async fn show(call: &Call) -> Answer {
    let (admin, name) = (call.admin().await?, &*call.name);
    let (topic, latest) =
        tokio::join!(admin.describe_topic(name), admin.browse(name, None, LATEST_MESSAGES));
    let (topic, is_live) = (topic?, call.text("live").is_some());
    let brokers = topic.queues.chunk_by(|one, next| one.broker == next.broker).count();
    let tools = html! {
        a.button.small href=(link::changed(call, "live", if is_live { "" } else { "1" })) {
            (if is_live { "Stop live tail" } else { "Live tail" })
        }
        a.button.small href=(link::with("/messages", &[("topic", name)])) { "Browse" }
    };
    let content = html! {
        dl.tiles {
            (tile("Messages", whole(topic.messages), "kept now"))
            (tile("Per second", figure::rough(topic.rate), "over the last minute"))
            (tile("Queues", topic.queues.len(), format!("on {}", counted(brokers as u64, "broker"))))
            @match own_retention(&topic) {
                Some(own) => (tile("Retention", own, "set for this topic")),
                None => (tile("Retention", default_retention(&admin, &topic).await, "the broker's default")),
            }
        }
        (card("Latest messages", tools, match latest {
            Ok(page) if page.items.is_empty() => empty("No messages yet", html! {
                p { "Send a test message from here, or from a shell:" }
                pre { "curl -d 'hello' " (origin(call)) (link::at("/api/v1/topics", name)) "/messages" }
            }),
            Ok(page) => view::messages(&page.items, false),
            Err(error) => empty("The messages cannot be read", error.to_string()),
        }))
        div.pair {
            (card("Subscribers", html! {}, subscribers(&admin, &topic).await))
            (card("Queues", html! {}, queues(&topic)))
        }
    };
    let (badges, actions) = (traits(&topic), actions(&topic));
    Page {
        title: name,
        badges,
        actions,
        refresh_seconds: is_live.then_some(2),
        content,
        ..Page::default()
    }
    .answer(call)
}

fn origin(call: &Call) -> String {
    let scheme = if call.arrival.is_encrypted { "https" } else { "http" };
    format!("{scheme}://{}", call.header("host").unwrap_or_default())
}

fn own_retention(topic: &TopicDescription) -> Option<String> {
    let text = topic.attributes.get("retention")?;
    Some(humantime::parse_duration(text).map_or(text.clone(), figure::span))
}

async fn default_retention(admin: &Admin, topic: &TopicDescription) -> String {
    let broker = topic.queues.first().map_or("", |queue| &queue.broker);
    let millis =
        admin.vitals(broker).await.ok().flatten().map(|it| it.retention_millis.unsigned_abs());
    millis.map_or("Default".into(), |millis| figure::span(std::time::Duration::from_millis(millis)))
}

fn traits(topic: &TopicDescription) -> Markup {
    html! {
        @if let Some(kind) = topic.attributes.get("message.type") { (badge(Tone::Plain, kind)) }
        @if topic.attributes.contains_key("dedup.window") { (badge(Tone::Busy, "Deduplicated")) }
        @if !topic.writable { (badge(Tone::Warning, "Not writable")) }
        @if !topic.readable { (badge(Tone::Warning, "Not readable")) }
    }
}

async fn subscribers(admin: &Admin, topic: &TopicDescription) -> Markup {
    if topic.groups.is_empty() {
        return empty(
            "Nobody subscribes",
            "A group shows here once one of its consumers has started.",
        );
    }
    let groups = topic.groups.iter().take(GROUPS_SHOWN).map(|group| admin.describe_group(group));
    let groups = join_all(groups).await;
    let rows = html! { @for (name, group) in topic.groups.iter().zip(&groups) { tr {
        td.name { (link::to_group(name)) }
        @match group {
            Ok(group) => {
                @let subscription = group.subscriptions.iter().find(|it| it.topic == topic.name);
                td { (view::keys(subscription.map(|it| &*it.filter))) }
                td.number { (group.members.len()) }
                td.number { (whole(group.queues.iter().filter(|it| it.topic == topic.name).map(|it| it.lag).sum())) }
            },
            Err(error) => td.wrap.faint colspan="3" { (error) },
        }
    } } };
    html! { (table(&["Group", "Filter", "#Members", "#Lag"], rows)) (view::rest(topic.groups.len(), GROUPS_SHOWN)) }
}

fn queues(topic: &TopicDescription) -> Markup {
    let rows = html! { @for queue in topic.queues.iter().take(QUEUES_SHOWN) { tr {
        td { (queue.broker) " / " (queue.queue) }
        td.number { (whole(queue.first)) }
        td.number { (whole(queue.end)) }
        td { (queue.last_stored_at.map_or_else(dash, figure::relative)) }
    } } };
    html! { (table(&["Queue", "#First", "#End", "Last message"], rows)) (view::rest(topic.queues.len(), QUEUES_SHOWN)) }
}

fn actions(topic: &TopicDescription) -> Markup {
    let url = &link::at("/api/v1/topics", &topic.name);
    let question = format!(
        "Topic {} and its {} will be deleted. This cannot be undone.",
        topic.name,
        counted(topic.messages, "message")
    );
    let delete = Action {
        method: "DELETE",
        url,
        next: Some("/topics"),
        done: "The topic is deleted.",
        confirm: Some(&question),
        is_raw: false,
    };
    let edit = Action { method: "PATCH", url, done: "The topic is changed.", ..Action::default() };
    let send = Action {
        method: "POST",
        url: &format!("{url}/messages"),
        done: "Sent as {id}.",
        is_raw: true,
        ..Action::default()
    };
    html! {
        (delete.button("Delete", "danger", &[]))
        (edit.dialog(Dialog { opener: "Edit", is_primary: false, title: "Edit the topic", submit: "Save" }, settings(Some(topic))))
        (send.dialog(Dialog { opener: "Send message", is_primary: true, title: "Send a message", submit: "Send" }, html! {
            (field("Body", "", html! { textarea name="body" rows="6" required spellcheck="false" {} }))
            div.pair {
                (field("Tag", "", form::text("tag", "Optional")))
                (field("Keys", "", form::text("key", "Separated by spaces")))
                (field("Order key", "", form::text("order_key", "Optional")))
                (field("Delay", "", form::text("delay", "Such as 30s or 2h")))
            }
        }))
    }
}

fn settings(topic: Option<&TopicDescription>) -> Markup {
    let none = BTreeMap::new();
    let attribute = |name: &str, placeholder: &str| {
        let value = topic.map_or(&none, |topic| &topic.attributes).get(name);
        html! { input name={ "attributes." (name) } value=[value] placeholder=(placeholder) data-null[value.is_some()] autocomplete="off"; }
    };
    // Left empty, the number stays as it is.
    let queues = topic.and_then(|topic| topic.queues.iter().map(|it| it.queue + 1).max());
    let count = html! { input name="queues" type="number" min="1" max="4096" placeholder=(queues.unwrap_or(8)); };
    html! {
        (field("Queues", "On each broker. A change moves order keys to other queues.", count))
        div.pair {
            (field("Retention", "Such as 12h or 7d", attribute("retention", "The broker's default")))
            (field("Deduplication window", "Such as 10m", attribute("dedup.window", "Off")))
        }
    }
}
