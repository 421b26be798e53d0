//! Any row of the API as a line of CSV. A field within another gets a column of its own.

use std::{
    borrow::Cow,
    io::{self, Write},
};

use serde::Serialize;
use serde_json::{
    Value,
    ser::{CharEscape, CompactFormatter, Formatter},
};

use super::inert;

/// The names of a row's fields. Those of a field within another are joined by `_`.
pub fn csv_header(out: &mut impl Write, row: &impl Serialize) -> io::Result<()> {
    fn names(name: String, value: &Value) -> Vec<String> {
        let Value::Object(fields) = value else {
            return vec![name];
        };
        let within = |key: &String| {
            if name.is_empty() {
                key.clone()
            } else {
                format!("{name}_{key}")
            }
        };
        fields
            .iter()
            .flat_map(|(key, value)| names(within(key), value))
            .collect()
    }
    line(
        out,
        names(String::new(), &serde_json::to_value(row)?)
            .into_iter()
            .map(|name| Ok(name.into())),
    )
}

pub fn csv_row(out: &mut impl Write, row: &impl Serialize) -> io::Result<()> {
    let mut values = Vec::with_capacity(512);
    row.serialize(&mut serde_json::Serializer::with_formatter(
        &mut values,
        Leaves::default(),
    ))?;
    line(
        out,
        str::from_utf8(&values)
            .map_err(io::Error::other)?
            .split('\n')
            .filter(|json| !json.is_empty())
            .map(cell),
    )
}

fn cell(json: &str) -> io::Result<Cow<'_, str>> {
    Ok(match json.as_bytes() {
        b"null" => "".into(),
        [b'"', text @ .., _] if !text.contains(&b'\\') => inert(&json[1..json.len() - 1]),
        [b'"', ..] => inert(&serde_json::from_str::<String>(json)?)
            .into_owned()
            .into(),
        [b'[', b'"' | b']', ..] => inert(&serde_json::from_str::<Vec<String>>(json)?.join(","))
            .into_owned()
            .into(),
        _ => json.into(),
    })
}

fn line<'a>(
    out: &mut impl Write,
    cells: impl Iterator<Item = io::Result<Cow<'a, str>>>,
) -> io::Result<()> {
    let mut line = csv::WriterBuilder::new()
        .buffer_capacity(512)
        .from_writer(Vec::new());
    for cell in cells {
        line.write_field(&*cell?)?;
    }
    line.write_record(None::<&str>)?;
    out.write_all(&line.into_inner().map_err(|error| error.into_error())?)
}

/// Keeps the kind of an I/O error, so that a closed pipe is still seen as one.
pub fn csv_error(error: csv::Error) -> io::Error {
    let kind = if let csv::ErrorKind::Io(cause) = error.kind() {
        cause.kind()
    } else {
        io::ErrorKind::Other
    };
    io::Error::new(kind, error)
}

/// Writes the JSON of each column's value on a line of its own, which is several times quicker than building a
/// [`Value`]. A list is one value, with all that it holds.
#[derive(Default)]
struct Leaves {
    lists: usize,
    in_name: bool,
}

impl Leaves {
    fn write<W: ?Sized + Write>(
        &self,
        out: &mut W,
        in_list: &str,
        outside: &str,
    ) -> io::Result<()> {
        out.write_all(if self.lists > 0 { in_list } else { outside }.as_bytes())
    }
}

impl Formatter for Leaves {
    fn begin_array<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.lists += 1;
        CompactFormatter.begin_array(out)
    }

    fn end_array<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.lists -= 1;
        CompactFormatter.end_array(out)
    }

    fn begin_object<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.write(out, "{", "")
    }

    fn end_object<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.write(out, "}", "")
    }

    fn begin_object_key<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.in_name = self.lists == 0;
        self.write(out, if first { "" } else { "," }, "\n")
    }

    fn begin_object_value<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.in_name = false;
        self.write(out, ":", "")
    }

    fn begin_string<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.write_string_fragment(out, "\"")
    }

    fn end_string<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.write_string_fragment(out, "\"")
    }

    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        if self.in_name {
            Ok(())
        } else {
            crate::json::write_fragment(out, text)
        }
    }

    fn write_char_escape<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        escape: CharEscape,
    ) -> io::Result<()> {
        if self.in_name {
            Ok(())
        } else {
            CompactFormatter.write_char_escape(out, escape)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn csv_flattens_and_runs_no_formula() {
        let row = serde_json::json!({"name": "=cmd()\x1b[2J", "cpus": {"idle": -1}, "list": ["a", "b"], "none": null});
        let mut out = Vec::new();
        csv_header(&mut out, &row)
            .and_then(|()| csv_row(&mut out, &row))
            .unwrap();
        assert_eq!(
            String::from_utf8(out).unwrap(),
            "name,cpus_idle,list,none\n'=cmd()\\u{1b}[2J,-1,\"a,b\",\n"
        );
    }

    #[test]
    fn every_kind_of_value_keeps_its_column() {
        let row = serde_json::json!({"a": "", "b\n": {}, "c": [], "d": [{"e": 1, "f": "x\ny"}], "g": {"h\"": "1\n2"}});
        let mut out = Vec::new();
        csv_header(&mut out, &row)
            .and_then(|()| csv_row(&mut out, &row))
            .unwrap();
        let lines = csv::ReaderBuilder::new()
            .has_headers(false)
            .from_reader(&*out)
            .into_deserialize();
        let lines: Vec<Vec<String>> = lines.map(Result::unwrap).collect();
        assert_eq!(
            lines,
            [
                ["a", "c", "d", "g_h\""],
                ["", "", r#"[{"e":1,"f":"x\ny"}]"#, "1\n2"]
            ]
        );
    }
}
