use std::fmt;

/// The string pairs in a frame's header (`extFields`), in one buffer rather than a map of strings.
#[derive(Clone, Default)]
pub struct Fields {
    pub(crate) text: String,
    /// Where each name starts and ends in `text`, and where its value does.
    pub(crate) spans: Vec<[u32; 4]>,
}

impl Fields {
    pub fn with_capacity(pairs: usize, bytes: usize) -> Self {
        Self { text: String::with_capacity(bytes), spans: Vec::with_capacity(pairs) }
    }

    /// Adds a pair. Of two pairs with one name, the later counts.
    #[inline]
    pub fn push(&mut self, name: &str, value: &str) {
        let start = self.text.len() as u32;
        self.text.push_str(name);
        let middle = self.text.len() as u32;
        self.text.push_str(value);
        self.spans.push([start, middle, middle, self.text.len() as u32]);
    }

    /// About how much memory the names and values take.
    pub fn text_bytes(&self) -> usize {
        self.text.len()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().filter(|pair| pair.0 == name).last().map(|pair| pair.1)
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.spans.iter().map(|span| (self.part(span[0], span[1]), self.part(span[2], span[3])))
    }

    #[inline]
    fn part(&self, start: u32, end: u32) -> &str {
        &self.text[start as usize..end as usize]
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
