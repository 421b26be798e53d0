//! `spulse import`

mod summary;

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::tz::TimeZone;
use spulse_history::{self as history, Batch};
use spulse_import::{Input, Options, Recall, load};
use spulse_proto::v1::{imports_client::ImportsClient, *};
use summary::Summary;
use tokio::runtime::Handle;
use tonic::Code;

use super::{
    connect::{Channel, Client},
    output::{self, Format, Table},
    words,
};
use crate::store::Mode;

#[derive(clap::Args)]
#[command(after_help = format!(
    "Reads sacct, sacctmgr events, jobcomp/filetxt, Grid Engine, Torque, PBS Pro and SWF, told by content.\n\n\
     All of Slurm's jobs:\n  {} | spulse import -\n\nIts outages and capacity:\n  {} | spulse import -",
    spulse_import::SACCT_COMMAND,
    spulse_import::EVENTS_COMMAND
))]
pub struct Args {
    /// Logs or folders of them, plain or gzipped; - is standard input
    #[arg(value_name = "FILE", required_unless_present_any = ["list", "undo"])]
    files: Vec<PathBuf>,
    /// File every record under this cluster, whatever the log says
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    cluster: Option<String>,
    /// The zone of times that have no offset, such as Europe/Oslo [default: this machine's; UTC for XDMoD's export]
    #[arg(long, value_name = "ZONE", value_parser = TimeZone::get)]
    timezone: Option<TimeZone>,
    /// The columns of sacct output that has no header, as given to sacct -o
    #[arg(long, value_name = "LIST")]
    columns: Option<String>,
    /// Read and count, but store nothing
    #[arg(long)]
    dry_run: bool,
    /// Show earlier imports and their numbers
    #[arg(long, conflicts_with_all = ["files", "undo", "dry_run"])]
    list: bool,
    /// Take back the import with this number
    #[arg(long, value_name = "NUMBER", conflicts_with_all = ["files", "dry_run"])]
    undo: Option<u32>,
    /// How to print the answer
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    client: Client,
}

pub async fn run(args: Args) -> Result<()> {
    let inputs = Input::list(&args.files)?;
    let channel = args
        .client
        .connect(if args.list { Mode::Read } else { Mode::Write })
        .await?;
    let mut client = ImportsClient::new(channel).max_decoding_message_size(usize::MAX);
    if let Some(number) = args.undo {
        let undone = client
            .undo_import(UndoImportRequest { number })
            .await?
            .into_inner();
        return output::print(args.format, &[undone], |out| {
            write!(
                out,
                "Import {number} is undone: {} records removed",
                undone.removed
            )?;
            match undone.kept {
                0 => writeln!(out, "."),
                kept => writeln!(
                    out,
                    ", and {kept} kept because another import has them too."
                ),
            }
        });
    }
    let ListImportsResponse {
        imports,
        live_clusters,
        stored_clusters,
    } = client
        .list_imports(ListImportsRequest {})
        .await?
        .into_inner();
    if args.list {
        return list(args.format, &imports);
    }
    let (runtime, cluster_is_chosen) = (Handle::current(), args.cluster.is_some());
    let options = Options {
        recall: recall(client.clone(), runtime.clone()),
        cluster: args.cluster,
        known_clusters: live_clusters,
        stored_clusters,
        zone_is_chosen: args.timezone.is_some(),
        columns: args.columns,
        ..Options::new(args.timezone.unwrap_or_else(TimeZone::system))
    };
    let summary = Summary::new(args.dry_run, &options.zone);
    let mut upload = Upload {
        client,
        label: label(&args.files),
        cluster_is_chosen,
        summary,
    };
    let summary = tokio::task::spawn_blocking(move || {
        let bar = progress_bar(&inputs);
        let loaded = load(&inputs, options, &|bytes| bar.inc(bytes), |batch| {
            runtime.block_on(upload.add(batch))
        });
        bar.finish_and_clear();
        let mut loaded = loaded?;
        if let Some(carried) = loaded.carry_over.take().filter(|_| !upload.summary.dry_run) {
            runtime.block_on(upload.carry_over(carried))?;
        }
        anyhow::Ok(upload.summary.with(&inputs, loaded))
    })
    .await??;
    summary.print(args.format)?;
    let failed = summary.failed_files();
    ensure!(
        failed == 0,
        "{failed} of the files could not be read in full"
    );
    Ok(())
}

fn recall(client: ImportsClient<Channel>, runtime: Handle) -> Box<Recall> {
    Box::new(move |cluster, time| {
        let answer = runtime.block_on(client.clone().get_carry_over(GetCarryOverRequest {
            cluster: cluster.into(),
            time,
        }));
        let carried = answer
            .map_err(|status| io::Error::other(status.message()))?
            .into_inner()
            .carry_over;
        Ok(carried.map(
            |CarryOver {
                 cluster,
                 time,
                 state,
             }| history::CarryOver {
                cluster,
                time,
                bytes: state,
            },
        ))
    })
}

struct Upload {
    client: ImportsClient<Channel>,
    label: String,
    cluster_is_chosen: bool,
    summary: Summary,
}

impl Upload {
    /// The import gets its number when it first has something to store.
    async fn number(&mut self) -> Result<u32> {
        if self.summary.import.is_none() && !self.summary.dry_run {
            let begun = self
                .client
                .begin_import(BeginImportRequest {
                    label: self.label.clone(),
                })
                .await?;
            self.summary.import = Some(begun.get_ref().number);
        }
        Ok(self.summary.import.unwrap_or(0))
    }

    async fn carry_over(
        &mut self,
        history::CarryOver {
            cluster,
            time,
            bytes,
        }: history::CarryOver,
    ) -> Result<()> {
        let (number, carry_over) = (
            self.number().await?,
            Some(CarryOver {
                cluster,
                time,
                state: bytes,
            }),
        );
        Ok(self
            .client
            .save_carry_over(SaveCarryOverRequest { number, carry_over })
            .await
            .map(drop)?)
    }

    async fn add(&mut self, batch: Batch) -> Result<()> {
        let (number, cluster_is_chosen) = (self.number().await?, self.cluster_is_chosen);
        let Self {
            client, summary, ..
        } = self;
        let request = AddBatchRequest {
            number,
            dry_run: summary.dry_run,
            batch: batch.encode(),
            cluster_is_chosen,
        };
        drop(batch);
        match client.add_batch(request).await {
            Ok(outcome) => {
                summary.added += outcome.get_ref().added;
                summary.updated += outcome.get_ref().updated;
                summary.renamed.extend(outcome.into_inner().renamed);
                Ok(())
            }
            Err(status) if status.code() == Code::FailedPrecondition => {
                // The batches before the overlap have the same wrong times or name.
                if !summary.dry_run {
                    let undone = client.undo_import(UndoImportRequest { number }).await;
                    undone.with_context(|| {
                        format!("{}. Import {number} could not be undone", status.message())
                    })?;
                }
                Err(anyhow!("{}. Nothing was imported", status.message()))
            }
            Err(status) => Err(anyhow!(
                "{}. The import stopped; it is safe to run it again",
                status.message()
            )),
        }
    }
}

fn label(paths: &[PathBuf]) -> String {
    let mut names: Vec<_> = paths
        .iter()
        .take(3)
        .map(|path| summary::name(path))
        .collect();
    if paths.len() > names.len() {
        names.push(format!("and {} more", paths.len() - names.len()));
    }
    names.join(", ")
}

/// It shows only on a terminal.
fn progress_bar(inputs: &[Input]) -> ProgressBar {
    let (bar, template) = match inputs.iter().map(|input| input.bytes).sum() {
        Some(bytes) => (
            ProgressBar::new(bytes),
            "{wide_bar} {bytes} of {total_bytes}, {eta} left",
        ),
        None => (ProgressBar::no_length(), "{spinner} {bytes} read"),
    };
    bar.with_style(ProgressStyle::with_template(template).expect("the template is valid"))
}

fn list(format: Format, imports: &[Import]) -> Result<()> {
    output::print(format, imports, |out| {
        if imports.is_empty() {
            return writeln!(out, "Nothing has been imported.");
        }
        let mut table = Table::new(&[">NUMBER", "TIME", ">ADDED", ">UPDATED", "STATE", "FILES"]);
        for import in imports {
            table
                .value(import.number)
                .text(&words::time(import.time))
                .value(import.added)
                .value(import.updated);
            table
                .text(if import.undone { "undone" } else { "kept" })
                .text(&import.label);
        }
        table.write(out)
    })
}
