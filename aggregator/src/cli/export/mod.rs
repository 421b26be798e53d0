//! `spulse export`

mod parquet;

use std::{
    fs::File,
    io::{self, BufWriter, IsTerminal, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use spulse_history::{Batch, EXPORT_COLUMNS, export::Value, sacct};
use spulse_proto::v1::ExportAttemptsRequest;

use super::{
    connect::Client,
    output::{self, csv_error, inert},
    report::{SelectionArgs, connect},
};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Csv,
    /// One JSON object on each line
    #[value(alias = "json")]
    Jsonl,
    Parquet,
    /// As Open XDMoD asks sacct for it: 26 columns, no heading, times in UTC
    Sacct,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: SelectionArgs,
    /// The file to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// What to write [default: by the file's extension, else csv]
    #[arg(long, value_enum)]
    format: Option<Format>,
    #[command(flatten)]
    client: Client,
}

type Out = BufWriter<Box<dyn Write + Send>>;

pub async fn run(
    Args {
        selection,
        output,
        format,
        client,
    }: Args,
) -> Result<()> {
    let by_extension =
        || clap::ValueEnum::from_str(output.as_ref()?.extension()?.to_str()?, true).ok();
    let format = format.or_else(by_extension).unwrap_or(Format::Csv);
    ensure!(
        format != Format::Parquet || output.is_some() || !io::stdout().is_terminal(),
        "Parquet is not text; name a file with --output"
    );
    let request = ExportAttemptsRequest {
        selection: Some(selection.into()),
        packed: true,
    };
    let mut parts = connect(&client)
        .await?
        .export_attempts(request)
        .await?
        .into_inner();
    // A mistake in the request shows in the first answer, and must not cost the file's old contents.
    let mut part = parts.message().await?;
    if part.as_ref().is_none_or(|first| first.packed.is_empty()) {
        eprintln!("spulse: no attempts match");
    }
    let mut writer = Writer::new(
        format,
        BufWriter::with_capacity(1 << 16, open(output.as_deref())?),
    )?;
    while let Some(response) = part {
        if !response.packed.is_empty() {
            writer.write(&Batch::decode(&response.packed)?)?;
        }
        output::warn_of_trouble(&response.freshness);
        part = parts.message().await.context("the export is incomplete")?;
    }
    writer.finish()
}

fn open(path: Option<&Path>) -> Result<Box<dyn Write + Send>> {
    Ok(match path {
        Some(path) => Box::new(
            File::create(path).with_context(|| format!("cannot write {}", path.display()))?,
        ),
        None => Box::new(io::stdout()),
    })
}

enum Writer {
    Csv(Box<csv::Writer<Out>>),
    Jsonl(Out),
    Parquet(Box<parquet::Writer<Out>>),
    Sacct(Out),
}

impl Writer {
    fn new(format: Format, out: Out) -> Result<Self> {
        Ok(match format {
            Format::Csv => {
                let mut lines = csv::Writer::from_writer(out);
                lines
                    .write_record(EXPORT_COLUMNS.iter().map(|field| field.name))
                    .map_err(csv_error)?;
                Writer::Csv(lines.into())
            }
            Format::Jsonl => Writer::Jsonl(out),
            Format::Parquet => Writer::Parquet(parquet::Writer::new(out)?.into()),
            Format::Sacct => Writer::Sacct(out),
        })
    }

    fn write(&mut self, batch: &Batch) -> Result<()> {
        let mut text = String::new();
        match self {
            Writer::Csv(lines) => {
                for attempt in batch.attempts() {
                    for field in EXPORT_COLUMNS {
                        let written = match field.value(&attempt) {
                            Value::Text(text) => lines.write_field(&*inert(&text)),
                            Value::Whole(number) => {
                                lines.write_field(itoa::Buffer::new().format(number))
                            }
                            other => lines.write_field(other.spell(&mut text)),
                        };
                        written.map_err(csv_error)?;
                    }
                    lines.write_record(None::<&str>).map_err(csv_error)?;
                }
            }
            Writer::Jsonl(out) => {
                for attempt in batch.attempts() {
                    for (index, field) in EXPORT_COLUMNS.iter().enumerate() {
                        for part in [if index == 0 { "{\"" } else { ",\"" }, field.name, "\":"] {
                            out.write_all(part.as_bytes())?;
                        }
                        crate::json::write(out, &field.value(&attempt))?;
                    }
                    out.write_all(b"}\n")?;
                }
            }
            Writer::Parquet(file) => file.write(batch)?,
            Writer::Sacct(out) => {
                batch
                    .attempts()
                    .for_each(|attempt| sacct::write(&mut text, &attempt, sacct::Layout::Xdmod));
                out.write_all(text.as_bytes())?;
            }
        }
        Ok(())
    }

    fn finish(self) -> Result<()> {
        Ok(match self {
            Writer::Csv(mut lines) => lines.flush(),
            Writer::Jsonl(mut out) | Writer::Sacct(mut out) => out.flush(),
            Writer::Parquet(file) => file.finish()?.flush(),
        }?)
    }
}
