//! What the columns of an export are made of. Each field lists its own in `fields.rs`.

use std::{borrow::Cow, fmt::Write};

use super::Attempt;

pub struct Column {
    pub name: &'static str,
    /// What pages call it, if it is one of an attempt's details: a field with no place of its own in the API.
    pub label: Option<&'static str>,
    pub read: Read,
}

/// A column's type, with the function that gives its value for an attempt. `None` is null.
#[derive(Clone, Copy)]
pub enum Read {
    Text(for<'a> fn(&Attempt<'a>) -> Option<Cow<'a, str>>),
    Whole(fn(&Attempt) -> Option<i64>),
    Time(fn(&Attempt) -> Option<i64>),
    Real(fn(&Attempt) -> Option<f64>),
    Flag(fn(&Attempt) -> Option<bool>),
}

/// One cell of an export.
#[derive(serde::Serialize)]
#[serde(untagged)]
pub enum Value<'a> {
    Null,
    Text(Cow<'a, str>),
    Whole(i64),
    Time(i64),
    Real(f64),
    Flag(bool),
}

impl Column {
    pub fn value<'a>(&self, attempt: &Attempt<'a>) -> Value<'a> {
        let value = match self.read {
            Read::Text(read) => read(attempt).map(Value::Text),
            Read::Whole(read) => read(attempt).map(Value::Whole),
            Read::Time(read) => read(attempt).map(Value::Time),
            Read::Real(read) => read(attempt).map(Value::Real),
            Read::Flag(read) => read(attempt).map(Value::Flag),
        };
        value.unwrap_or(Value::Null)
    }
}

impl Value<'_> {
    /// As a spreadsheet's cell.
    pub fn spell<'a>(&self, text: &'a mut String) -> &'a str {
        text.clear();
        let _ = match self {
            Value::Null => Ok(()),
            Value::Text(value) => text.write_str(value),
            Value::Whole(value) => write!(text, "{value}"),
            Value::Time(time) => write!(
                text,
                "{}",
                jiff::Timestamp::from_second(*time).unwrap_or_default()
            ),
            Value::Real(value) => write!(text, "{value}"),
            Value::Flag(value) => write!(text, "{value}"),
        };
        text
    }
}

/// Text that is exported as it is, even if it is empty.
pub(super) fn text<'a>(text: impl Into<Cow<'a, str>>) -> Option<Cow<'a, str>> {
    Some(text.into())
}

/// Text that is null where it is unknown.
pub fn unless_empty(text: &str) -> Option<Cow<'_, str>> {
    (!text.is_empty()).then_some(text.into())
}

pub(super) fn whole(number: Option<impl TryInto<i64>>) -> Option<i64> {
    number?.try_into().ok()
}

pub(super) fn thousandths(number: Option<impl Into<u64>>) -> Option<f64> {
    Some(number?.into() as f64 / 1000.0)
}
