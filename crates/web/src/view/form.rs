//! Forms that call the API. The page's script sends them, as `assets/console.js` describes.

use maud::{Markup, html};

/// A request to the API, and what follows it.
#[derive(Default)]
pub struct Action<'a> {
    pub method: &'a str,
    /// `{field}` in this and in `next` stands for that field's value.
    pub url: &'a str,
    /// The page to go on to. By default this one is loaded again.
    pub next: Option<&'a str>,
    /// Shown afterwards. `{field}` stands for that field of the answer.
    pub done: &'a str,
    /// A question to ask first.
    pub confirm: Option<&'a str>,
    /// The field `body` is the request's body, and the others are its query.
    pub is_raw: bool,
}

impl Action<'_> {
    pub fn form(&self, content: Markup) -> Markup {
        html! {
            form method="post" data-method=(self.method) data-url=(self.url) data-next=[self.next]
                data-done=(self.done) data-confirm=[self.confirm] data-raw[self.is_raw] { (content) }
        }
    }

    /// A form that is one button. Its fields are fixed.
    pub fn button(&self, label: &str, class: &str, fields: &[(&str, &str)]) -> Markup {
        self.form(html! {
            @for (name, value) in fields { input type="hidden" name=(name) value=(value); }
            button class=(class) { (label) }
        })
    }

    /// A button that opens this form in a dialog.
    pub fn dialog(&self, dialog: Dialog, fields: Markup) -> Markup {
        dialog.around(self.form(html! { (fields) (dialog.footer()) }))
    }
}

#[derive(Clone, Copy)]
pub struct Dialog<'a> {
    pub opener: &'a str,
    pub is_primary: bool,
    pub title: &'a str,
    pub submit: &'a str,
}

impl Dialog<'_> {
    pub fn around(self, form: Markup) -> Markup {
        html! {
            button.primary[self.is_primary] type="button" data-opens { (self.opener) }
            dialog aria-label=(self.title) { h2 { (self.title) } (form) }
        }
    }

    pub fn footer(self) -> Markup {
        html! {
            p.problem role="alert" {}
            footer { button type="button" data-closes { "Cancel" } button.primary { (self.submit) } }
        }
    }
}

pub fn field(label: &str, hint: &str, input: Markup) -> Markup {
    html! { div.field { label { span { (label) } (input) } @if !hint.is_empty() { small { (hint) } } } }
}

pub fn text(name: &str, placeholder: &str) -> Markup {
    html! { input name=(name) placeholder=(placeholder) autocomplete="off" spellcheck="false"; }
}

/// For the name of a topic or a group.
pub fn name(placeholder: &str) -> Markup {
    let input = html! {
        input name="name" required pattern=r"[A-Za-z0-9_%\|\-]+" placeholder=(placeholder)
            autocomplete="off" spellcheck="false";
    };
    field("Name", "Letters, digits and the signs _ - % |", input)
}

/// Narrows a list by one parameter of the query.
pub fn filter(name: &str, label: &str, value: Option<&str>) -> Markup {
    html! { input type="search" name=(name) value=[value] placeholder=(label) aria-label=(label) spellcheck="false"; }
}
