//! Tables, JSON and CSV. Users' text stays text in each: it cannot steer a terminal or run in a spreadsheet.

mod csv;
mod table;

use std::{
    io::{self, BufWriter, StdoutLock, Write},
    marker::PhantomData,
};

use serde::Serialize;
use spulse_proto::v1::Freshness;

pub use self::{
    csv::{csv_error, csv_header, csv_row},
    table::Table,
};
use super::words;
use crate::json;
pub use crate::model::words::{inert, printable};

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
}

pub type Out = BufWriter<StdoutLock<'static>>;

pub fn stdout() -> Out {
    BufWriter::with_capacity(1 << 16, io::stdout().lock())
}

/// Prints rows as a JSON array or as CSV, or else lets `human` write them.
pub fn print<T: Serialize + Default>(
    format: Format,
    rows: &[T],
    human: impl FnOnce(&mut Out) -> io::Result<()>,
) -> anyhow::Result<()> {
    if format == Format::Table {
        let mut out = stdout();
        return Ok(human(&mut out).and_then(|()| out.flush())?);
    }
    let mut out = Rows::new(format);
    rows.iter().try_for_each(|row| out.write(row))?;
    Ok(out.finish()?)
}

/// Prints rows as they come, as CSV or else as a JSON array.
pub struct Rows<T> {
    out: Out,
    is_csv: bool,
    begun: bool,
    rows: PhantomData<T>,
}

impl<T: Serialize + Default> Rows<T> {
    pub fn new(format: Format) -> Self {
        Rows {
            out: stdout(),
            is_csv: format == Format::Csv,
            begun: false,
            rows: PhantomData,
        }
    }

    pub fn write(&mut self, row: &T) -> io::Result<()> {
        let first = !std::mem::replace(&mut self.begun, true);
        if !self.is_csv {
            self.out.write_all(if first { b"[" } else { b"," })?;
            return json::write(&mut self.out, row);
        }
        if first {
            csv_header(&mut self.out, row)?;
        }
        csv_row(&mut self.out, row)
    }

    pub fn finish(mut self) -> io::Result<()> {
        match (self.is_csv, self.begun) {
            (true, false) => csv_header(&mut self.out, &T::default())?,
            (true, true) => {}
            (false, begun) => self.out.write_all(if begun { b"]\n" } else { b"[]\n" })?,
        }
        self.out.flush()
    }
}

pub fn json_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    json::write(out, value)?;
    writeln!(out)
}

/// Says on standard error which clusters' data cannot be trusted.
pub fn warn_if_stale(freshness: &[Freshness]) {
    if freshness.is_empty() {
        eprintln!("spulse: {}", words::NO_CLUSTER);
    }
    warn_of_trouble(freshness);
}

/// The same for a history, which needs no controller if it was only imported.
pub fn warn_of_trouble(freshness: &[Freshness]) {
    for cluster in freshness
        .iter()
        .filter(|cluster| cluster.stale || !cluster.trouble.is_empty())
    {
        eprintln!(
            "spulse: {}: {}",
            printable(&cluster.cluster),
            words::freshness(cluster)
        );
    }
}
