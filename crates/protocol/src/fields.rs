use std::fmt;

use crate::header::Sink;
use crate::search;

/// The string pairs in a frame's header (`extFields`), in one buffer rather than a map of strings.
#[derive(Clone, Default)]
pub struct Fields {
    /// Pushed pairs lie here as `"name":"value",`, so that a JSON header takes them in one copy.
    text: String,
    /// Where each name starts and ends in `text`, and where its value does.
    spans: Vec<[u32; 4]>,
    /// The text holds something else too, or lacks escapes.
    needs_encoding: bool,
}

impl Fields {
    pub(crate) fn pointing_into(text: String, spans: Vec<[u32; 4]>) -> Self {
        Self { text, spans, needs_encoding: true }
    }

    /// Adds a pair. Of two pairs with one name, the later counts.
    pub fn push(&mut self, name: &str, value: &str) {
        self.note_escapes(name);
        self.text(name, value);
    }

    #[inline]
    fn note_escapes(&mut self, text: &str) {
        self.needs_encoding =
            self.needs_encoding || search::json_special(text.as_bytes()).is_some();
    }

    /// The members of a JSON object, each with a comma behind it, if they are ready to be copied.
    #[inline]
    pub(crate) fn as_json(&self) -> Option<&str> {
        (!self.needs_encoding).then_some(&self.text)
    }

    /// About how much memory the names and values take.
    #[inline]
    pub fn text_bytes(&self) -> usize {
        self.text.len()
    }

    #[inline]
    pub fn get(&self, name: &str) -> Option<&str> {
        let is_it = |span: &&[u32; 4]| search::is_name(self.raw_name(span), name);
        self.spans.iter().rfind(is_it).map(|span| self.part(span[2], span[3]))
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.spans.iter().map(|span| (self.part(span[0], span[1]), self.part(span[2], span[3])))
    }

    /// Spares each name the check that it is cut between characters.
    #[inline]
    pub(crate) fn by_raw_name(&self) -> impl Iterator<Item = (&[u8], &str)> {
        self.spans.iter().map(move |span| (self.raw_name(span), self.part(span[2], span[3])))
    }

    #[inline]
    fn raw_name(&self, span: &[u32; 4]) -> &[u8] {
        &self.text.as_bytes()[span[0] as usize..span[1] as usize]
    }

    #[inline]
    fn part(&self, start: u32, end: u32) -> &str {
        &self.text[start as usize..end as usize]
    }
}

impl Sink for Fields {
    #[inline]
    fn reserve(&mut self, fields: usize) {
        self.spans.reserve(fields);
        self.text.reserve(fields * 32);
    }

    /// Inlined, since a name whose length is known is copied without a call.
    #[inline(always)]
    fn plain(&mut self, name: &str, value: &str) {
        let name_start = self.text.len() + 1;
        let start = name_start + name.len() + 3;
        self.text.push('"');
        self.text.push_str(name);
        self.text.push_str("\":\"");
        self.text.push_str(value);
        self.text.push_str("\",");
        let span = [name_start, name_start + name.len(), start, start + value.len()];
        self.spans.push(span.map(|index| index as u32));
    }

    #[inline(always)]
    fn text(&mut self, name: &str, value: &str) {
        self.note_escapes(value);
        self.plain(name, value);
    }
}

impl PartialEq for Fields {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Eq for Fields {}

impl fmt::Debug for Fields {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.iter()).finish()
    }
}
