//! Where is my message? One box takes either kind of id or a key, and a topic alone is browsed.

use apogee_client::admin::Admin;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};

use crate::call::{Answer, Call};
use crate::failure::Failure;
use crate::view::figure::counted;
use crate::view::form::field;
use crate::view::frame::Page;
use crate::view::{self, empty, link, pager};

/// More topics than this are not offered as suggestions.
const SUGGESTIONS_MAX: usize = 200;

pub async fn search(call: &Call) -> Answer {
    let (admin, topic) = (call.admin().await?, call.text("topic"));
    if let Some(text) = call.text("q")
        && let Ok(trace) = admin.trace(text, topic).await
    {
        let address = link::with(&link::at("/messages", text), &[("topic", &trace.topic)]);
        return Ok(Redirect::to(&address).into_response());
    }
    // The form stays, so that a mistake in it can be mended.
    let (status, results) = match results(call, &admin).await {
        Ok(results) => (StatusCode::OK, results),
        Err(failure) => (failure.status, empty("The search failed", failure.text)),
    };
    let topics =
        Some(call.topic_names(false).await?).filter(|topics| topics.len() <= SUGGESTIONS_MAX);
    let content = html! { section.card {
        form.filters.search {
            (field("Id or key", "", html! { input type="search" name="q" value=[call.text("q")] spellcheck="false"; }))
            (field("Topic", "", html! { input name="topic" value=[topic] list="topics" placeholder="Any" spellcheck="false"; }))
            (field("Browse from", "", html! { input name="until" value=[call.text("until")] placeholder="Now, 15m, or a time in UTC"; }))
            button.primary { "Search" }
            datalist #topics { @for topic in topics.as_deref().unwrap_or_default() { option value=(topic) {} } }
        }
        (results)
    } };
    Ok((status, Page { title: "Messages", content, ..Page::default() }.answer(call)?)
        .into_response())
}

async fn results(call: &Call, admin: &Admin) -> Result<Markup, Failure> {
    Ok(match (call.text("q"), call.text("topic")) {
        (Some(key), topic) => {
            let page = admin.find(key, topic, None, call.before()?, call.limit()?).await?;
            let (found, count) = (&page.items, counted(page.items.len() as u64, "message"));
            let advice =
                "It may have expired. A timer or an undecided transaction is found only by its id.";
            html! { @if found.is_empty() {
                (empty("No message has this id or key", advice))
            } @else {
                (view::messages(found, true))
                (pager(call, "before", page.next, &format!("{count} with this key, newest first")))
            } }
        }
        (None, Some(topic)) => {
            let page = admin.browse(topic, call.before()?, call.limit()?).await?;
            html! {
                @if page.items.is_empty() { (empty("No messages", "The topic holds none from that time or before.")) }
                @else { (view::messages(&page.items, false)) }
                (pager(call, "before", page.next, ""))
            }
        }
        (None, None) => empty(
            "Where is my message?",
            "Paste a message id, an offset id or a key such as an order number. Or name only a topic, \
             to browse it by time.",
        ),
    })
}
