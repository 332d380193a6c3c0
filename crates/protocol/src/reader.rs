use crate::DecodeError;

/// Takes big-endian values from the front of untrusted bytes.
pub struct Reader<'a> {
    rest: &'a [u8],
    /// What is being read, for errors.
    subject: &'static str,
}

macro_rules! integers {
    ($($name:ident),*) => {$(
        #[inline(always)]
        pub fn $name(&mut self) -> Result<$name, DecodeError> {
            self.array().map($name::from_be_bytes)
        }
    )*};
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8], subject: &'static str) -> Self {
        Self { rest: bytes, subject }
    }

    integers!(u8, u16, u32, u64, i16, i32, i64);

    #[inline(always)]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (array, rest) = self.rest.split_first_chunk().ok_or_else(|| self.truncated())?;
        self.rest = rest;
        Ok(*array)
    }

    #[inline]
    pub fn bytes(&mut self, length: usize) -> Result<&'a [u8], DecodeError> {
        self.rest.split_off(..length).ok_or_else(|| self.truncated())
    }

    #[inline]
    pub fn text(&mut self, length: usize) -> Result<&'a str, DecodeError> {
        simdutf8::basic::from_utf8(self.bytes(length)?)
            .map_err(|_| DecodeError::NotText(self.subject))
    }

    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline(always)]
    fn truncated(&self) -> DecodeError {
        DecodeError::Truncated(self.subject)
    }
}
