use std::fmt;

/// The string pairs in a frame's header (`extFields`), in one buffer rather than a map of strings.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Fields {
    /// Names and values in turn, with nothing between them.
    pub(crate) text: String,
    /// Where each name and its value end in `text`.
    pub(crate) ends: Vec<(u32, u32)>,
}

impl Fields {
    pub fn with_capacity(pairs: usize, bytes: usize) -> Self {
        Self { text: String::with_capacity(bytes), ends: Vec::with_capacity(pairs) }
    }

    /// Adds a pair. Of two pairs with one name, the later counts.
    #[inline]
    pub fn push(&mut self, name: &str, value: &str) {
        self.text.push_str(name);
        let name_end = self.text.len() as u32;
        self.text.push_str(value);
        self.ends.push((name_end, self.text.len() as u32));
    }

    /// The length of all names and values together.
    pub fn text_bytes(&self) -> usize {
        self.text.len()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().filter(|pair| pair.0 == name).last().map(|pair| pair.1)
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut start = 0;
        self.ends.iter().map(move |&(name_end, end)| {
            let (name_end, end) = (name_end as usize, end as usize);
            let pair = (&self.text[start..name_end], &self.text[name_end..end]);
            start = end;
            pair
        })
    }
}

impl fmt::Debug for Fields {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.iter()).finish()
    }
}
