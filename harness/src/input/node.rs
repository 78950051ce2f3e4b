//! A YAML document as a tree in which everything knows its line.

use super::{Fault, Said};
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{MessageFormatter, Spanned, UserMessageFormatter};
use std::fmt;

pub type Node = Said<Value>;

pub enum Value {
    Null,
    Boolean(bool),
    /// Whole numbers too.
    Text(String),
    /// Its spelling is lost, and no option takes one.
    Fraction,
    List(Vec<Node>),
    Map(Vec<(Said<String>, Node)>),
}

impl Value {
    pub fn asks_nothing(&self) -> bool {
        match self {
            Self::Null | Self::Boolean(false) => true,
            Self::Text(text) => text.is_empty(),
            Self::List(items) => items.is_empty(),
            _ => false,
        }
    }
}

pub fn parse(text: &str) -> Result<Node, Fault> {
    let options = serde_saphyr::options! { with_snippet: false, leading_zero_numbers_as_strings: true };
    serde_saphyr::from_str_with_options(text, options).map(said).map_err(|error| Fault {
        line: error.location().map(|location| location.line()),
        cause: UserMessageFormatter.format_message(&error).into(),
    })
}

fn said<T>(spanned: Spanned<T>) -> Said<T> {
    Said { value: spanned.value, line: spanned.referenced.line() }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number, a list or a map")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(Value::Boolean(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(Value::Text(value.to_string()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(Value::Text(value.to_string()))
    }

    fn visit_f64<E>(self, _: f64) -> Result<Value, E> {
        Ok(Value::Fraction)
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(Value::Text(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element()? {
            items.push(said(item));
        }
        Ok(Value::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, value)) = map.next_entry()? {
            entries.push((said(key), said(value)));
        }
        Ok(Value::Map(entries))
    }
}
