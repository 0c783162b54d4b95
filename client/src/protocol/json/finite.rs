//! Finds what `serde_json` would write wrongly or overflow on.
//!
//! It writes NaN and the infinities as `null`, which would give different content the same id.

use serde::ser::{self, Error as _, Serialize};
use serde_json::Error;

use crate::protocol::limits::NESTING_MAX;

/// Refuses a value that holds a non-finite number or nests too deeply.
pub fn check_finite<T: Serialize + ?Sized>(value: &T) -> Result<(), Error> {
    value.serialize(Walk { depth: 0 })
}

#[derive(Clone, Copy)]
struct Walk {
    depth: usize,
}

impl Walk {
    fn deeper(self) -> Result<Self, Error> {
        // One spare level: `serde_json` passes raw text through as a struct.
        if self.depth > NESTING_MAX {
            return Err(Error::custom(format!("nesting is deeper than {NESTING_MAX} levels")));
        }
        Ok(Self { depth: self.depth + 1 })
    }
}

macro_rules! leaves {
    ($($method:ident($($argument:ty),*))*) => {
        $(fn $method(self $(, _: $argument)*) -> Result<(), Error> { Ok(()) })*
    };
}

macro_rules! containers {
    ($($associated:ident = $method:ident($($argument:ty),*))*) => {$(
        type $associated = Self;
        fn $method(self $(, _: $argument)*) -> Result<Self, Error> { self.deeper() }
    )*};
}

macro_rules! members {
    ($($container:ident { $($method:ident($($key:ty)?))* })*) => {$(
        impl ser::$container for Walk {
            type Ok = ();
            type Error = Error;
            $(fn $method<T: Serialize + ?Sized>(
                &mut self $(, _: $key)?, value: &T,
            ) -> Result<(), Error> {
                value.serialize(*self)
            })*
            fn end(self) -> Result<(), Error> { Ok(()) }
        }
    )*};
}

impl ser::Serializer for Walk {
    type Ok = ();
    type Error = Error;

    leaves! {
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_i128(i128) serialize_u128(u128) serialize_none() serialize_unit()
        serialize_unit_struct(&'static str) serialize_unit_variant(&'static str, u32, &'static str)
    }

    containers! {
        SerializeSeq = serialize_seq(Option<usize>)
        SerializeMap = serialize_map(Option<usize>)
        SerializeTuple = serialize_tuple(usize)
        SerializeStruct = serialize_struct(&'static str, usize)
        SerializeTupleStruct = serialize_tuple_struct(&'static str, usize)
        SerializeTupleVariant = serialize_tuple_variant(&'static str, u32, &'static str, usize)
        SerializeStructVariant = serialize_struct_variant(&'static str, u32, &'static str, usize)
    }

    fn serialize_f32(self, number: f32) -> Result<(), Error> {
        self.serialize_f64(number.into())
    }

    fn serialize_f64(self, number: f64) -> Result<(), Error> {
        if number.is_finite() {
            return Ok(());
        }
        Err(Error::custom(format!("the number {number} is not finite")))
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Error> {
        value.serialize(self)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        value: &T,
    ) -> Result<(), Error> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        value: &T,
    ) -> Result<(), Error> {
        value.serialize(self.deeper()?)
    }
}

members! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeStruct { serialize_field(&'static str) }
    SerializeStructVariant { serialize_field(&'static str) }
}
