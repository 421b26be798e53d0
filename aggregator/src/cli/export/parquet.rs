//! Attempts as a Parquet file, with a row group for each block.

use std::{io::Write, sync::Arc};

use anyhow::{Context, Result};
use parquet::{
    basic::Compression,
    data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int64Type},
    file::{
        properties::{EnabledStatistics, WriterProperties},
        writer::{SerializedColumnWriter, SerializedFileWriter},
    },
    schema::parser::parse_message_type,
};
use spulse_history::{Batch, EXPORT_COLUMNS, export::Read};

pub struct Writer<W: Write + Send>(SerializedFileWriter<W>);

impl<W: Write + Send> Writer<W> {
    pub fn new(out: W) -> Result<Self> {
        let columns = EXPORT_COLUMNS.iter().map(|field| {
            let (kind, meaning) = match field.read {
                Read::Text(_) => ("binary", "(STRING)"),
                Read::Whole(_) => ("int64", ""),
                Read::Time(_) => ("int64", "(TIMESTAMP(MILLIS, true))"),
                Read::Real(_) => ("double", ""),
                Read::Flag(_) => ("boolean", ""),
            };
            format!("optional {kind} {} {meaning};", field.name)
        });
        let schema = parse_message_type(&format!(
            "message attempt {{ {} }}",
            columns.collect::<String>()
        ))?;
        let mut properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
        // Names are in no order, so their ranges would let a reader skip nothing.
        for field in EXPORT_COLUMNS
            .iter()
            .filter(|field| matches!(field.read, Read::Text(_)))
        {
            properties = properties
                .set_column_statistics_enabled(field.name.into(), EnabledStatistics::None);
        }
        Ok(Writer(SerializedFileWriter::new(
            out,
            Arc::new(schema),
            Arc::new(properties.build()),
        )?))
    }

    pub fn write(&mut self, batch: &Batch) -> Result<()> {
        let attempts: Vec<_> = batch.attempts().collect();
        let mut group = self.0.next_row_group()?;
        for field in EXPORT_COLUMNS {
            let (column, rows) = (
                group.next_column()?.context("the schema lacks a column")?,
                attempts.iter(),
            );
            match field.read {
                Read::Text(read) => {
                    // One allocation for the column, of which each value is a part.
                    let (mut text, mut ranges) = (String::new(), Vec::new());
                    for value in rows.map(read).map(Option::unwrap_or_default) {
                        ranges.push((text.len(), value.len()));
                        text.push_str(&value);
                    }
                    let text = ByteArray::from(text.into_bytes());
                    let value = |(start, len)| (len > 0).then(|| text.slice(start, len));
                    fill::<ByteArrayType>(column, ranges.into_iter().map(value))
                }
                Read::Whole(read) => fill::<Int64Type>(column, rows.map(read)),
                Read::Time(read) => {
                    fill::<Int64Type>(column, rows.map(|attempt| Some(read(attempt)? * 1000)))
                }
                Read::Real(read) => fill::<DoubleType>(column, rows.map(read)),
                Read::Flag(read) => fill::<BoolType>(column, rows.map(read)),
            }?;
        }
        group.close()?;
        Ok(())
    }

    pub fn finish(self) -> Result<W> {
        Ok(self.0.into_inner()?)
    }
}

fn fill<T: DataType>(
    mut column: SerializedColumnWriter,
    values: impl Iterator<Item = Option<T::T>>,
) -> Result<()> {
    let mut levels = Vec::new();
    let present: Vec<_> = values
        .inspect(|value| levels.push(i16::from(value.is_some())))
        .flatten()
        .collect();
    column
        .typed::<T>()
        .write_batch(&present, Some(&levels), None)?;
    Ok(column.close()?)
}

#[cfg(test)]
mod tests {
    use parquet::file::reader::{FileReader, SerializedFileReader};
    use spulse_history::Attempt;

    use super::*;

    #[test]
    fn reads_back_with_types_and_nulls() {
        let mut batch = Batch::default();
        batch
            .push(&Attempt {
                name: "計算",
                start_time: Some(60),
                end_time: 90,
                ..Attempt::default()
            })
            .unwrap();
        batch
            .push(&Attempt {
                milli_gpus: Some(250),
                ..Attempt::default()
            })
            .unwrap();
        let mut writer = Writer::new(tempfile::tempfile().unwrap()).unwrap();
        writer.write(&batch).unwrap();
        let file = SerializedFileReader::new(writer.finish().unwrap()).unwrap();
        let rows: Vec<_> = file
            .get_row_iter(None)
            .unwrap()
            .map(|row| row.unwrap().to_string())
            .collect();
        for (row, part) in [
            (0, "name: \"計算\""),
            (0, "run_seconds: 30"),
            (1, "start_time: null"),
            (1, "gpus: 0.25"),
            (1, "name: null"),
        ] {
            assert!(rows[row].contains(part), "{part} in {}", rows[row]);
        }
    }
}
