//! Typed views of a frame's header fields. Text is borrowed from the frame.

use crate::{DecodeError, Fields};

pub trait Header<'a>: Sized {
    fn read(fields: &'a Fields) -> Result<Self, DecodeError>;
    fn write(&self, fields: &mut impl Sink);
}

/// Takes the fields of a header, whose names never need escapes.
pub trait Sink {
    fn reserve(&mut self, _fields: usize) {}
    /// For a value that needs no escapes either.
    fn plain(&mut self, name: &str, value: &str);
    fn text(&mut self, name: &str, value: &str);
}

/// No fields.
impl Header<'_> for () {
    fn read(_: &Fields) -> Result<Self, DecodeError> {
        Ok(())
    }

    fn write(&self, _: &mut impl Sink) {}
}

/// A type that travels as the text of one field. `Option` makes the field optional.
trait Value<'a>: Sized {
    fn read(text: Option<&'a str>, name: &'static str) -> Result<Self, DecodeError>;
    fn write(&self, name: &str, fields: &mut impl Sink);
}

impl<'a> Value<'a> for &'a str {
    #[inline]
    fn read(text: Option<&'a str>, name: &'static str) -> Result<Self, DecodeError> {
        match text {
            Some(text) => Ok(text),
            None => Err(DecodeError::MissingField(name)),
        }
    }

    #[inline(always)]
    fn write(&self, name: &str, fields: &mut impl Sink) {
        fields.text(name, self);
    }
}

/// A missing flag is false, as in Java. The C++ client writes one as a number.
impl Value<'_> for bool {
    #[inline]
    fn read(text: Option<&str>, _: &'static str) -> Result<Self, DecodeError> {
        Ok(text.is_some_and(|text| text == "1" || text.eq_ignore_ascii_case("true")))
    }

    #[inline(always)]
    fn write(&self, name: &str, fields: &mut impl Sink) {
        fields.plain(name, if *self { "true" } else { "false" });
    }
}

impl<'a, T: Value<'a>> Value<'a> for Option<T> {
    #[inline]
    fn read(text: Option<&'a str>, name: &'static str) -> Result<Self, DecodeError> {
        text.filter(|text| !text.is_empty()).map(|text| T::read(Some(text), name)).transpose()
    }

    #[inline(always)]
    fn write(&self, name: &str, fields: &mut impl Sink) {
        if let Some(value) = self {
            value.write(name, fields);
        }
    }
}

macro_rules! integer_values {
    ($($integer:ty),*) => {$(
        impl Value<'_> for $integer {
            #[inline]
            fn read(text: Option<&str>, name: &'static str) -> Result<Self, DecodeError> {
                <&str>::read(text, name)?.parse().map_err(|_| DecodeError::InvalidField(name))
            }

            #[inline(always)]
            fn write(&self, name: &str, fields: &mut impl Sink) {
                fields.plain(name, itoa::Buffer::new().format(*self));
            }
        }
    )*};
}
integer_values!(i32, i64, u32, u64);

/// Declares headers. A field is written under its first name and read under any of them.
macro_rules! headers {
    ($(
        $(#[$attribute:meta])*
        $header:ident $(<$lifetime:lifetime>)? {
            $($(#[$field_attribute:meta])* $field:ident: $type:ty = $name:literal $(| $alias:literal)*,)*
        }
    )*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub struct $header $(<$lifetime>)? {
            $($(#[$field_attribute])* pub $field: $type,)*
        }

        impl<'a> $crate::Header<'a> for $header $(<$lifetime>)? {
            #[inline]
            fn read(fields: &'a $crate::Fields) -> Result<Self, $crate::DecodeError> {
                $(let mut $field = None;)*
                for (name, value) in fields.by_raw_name() {
                    use $crate::search::is_name;
                    $(if is_name(name, $name) $(|| is_name(name, $alias))* {
                        $field = Some(value);
                        continue;
                    })*
                }
                Ok(Self { $($field: $crate::header::Value::read($field, stringify!($field))?,)* })
            }

            #[inline]
            fn write(&self, fields: &mut impl $crate::header::Sink) {
                fields.reserve([$($name),*].len());
                $($crate::header::Value::write(&self.$field, $name, fields);)*
            }
        }
    )*};
}

mod admin;
mod consume;
mod lite;
mod namesrv;
mod pop;
mod produce;

pub use admin::*;
pub use consume::*;
pub use lite::*;
pub use namesrv::*;
pub use pop::*;
pub use produce::*;
