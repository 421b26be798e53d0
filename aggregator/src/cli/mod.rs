//! The `spulse` command. Every client subcommand calls the gRPC services, of a daemon or within this process.

mod backup;
mod certificate;
mod cloud;
mod connect;
mod doctor;
mod events;
mod export;
mod heap;
mod import;
mod job;
mod job_table;
mod jobs;
mod manual;
mod nodes;
mod notify;
mod output;
mod report;
mod scheduler;
mod series;
mod serve;
mod status;
mod token;
mod verify;
mod when;
mod why;

use std::{io, process::ExitCode};

use crate::model::words;
use anyhow::Result;
use clap::{Parser, Subcommand};

/// Monitoring and accounting for Slurm clusters.
#[derive(Parser)]
#[command(name = "spulse", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon
    Serve(serve::Args),
    /// Show the cluster on one screen
    Status(status::Args),
    /// List jobs, as squeue does but at no cost to the scheduler
    Jobs(jobs::ListArgs),
    /// Show one job
    Job(job::Args),
    /// List nodes
    Nodes(nodes::Args),
    /// Say why a job waits or, with no job, what holds up each partition
    Why(why::Args),
    /// Show how backfill did over a period (the last day), who sent RPCs, and what to tune
    Scheduler(scheduler::Args),
    /// Show figures over time (the last day)
    Series(series::Args),
    /// Show nodes that are switched on and off, and what they cost
    Cloud(cloud::Args),
    /// Report a cloud provider's error or quota from a script; always ends with status 0
    #[command(subcommand)]
    Notify(notify::Command),
    /// Show what happened to jobs and nodes
    Events(events::Args),
    /// Report on usage, waits and availability over any period
    Report(report::Args),
    /// Write past jobs as CSV, JSON lines, Parquet or sacct text
    Export(export::Args),
    /// Copy the store, while the daemon runs
    Backup(backup::Args),
    /// Read a store or a backup whole, and say whether it is damaged
    Verify(verify::VerifyArgs),
    /// Make a new store of what can be saved from a damaged one
    Salvage(verify::SalvageArgs),
    /// Make the certificate and key for TLS
    Certificate(certificate::Args),
    /// Make, list and revoke tokens, for callers that have no MUNGE
    #[command(subcommand)]
    Token(token::Command),
    /// Check an installation, and say how to mend it
    Doctor(doctor::Args),
    /// Print a shell's completion script
    Completions(manual::CompletionArgs),
    /// Write the man pages
    #[command(hide = true)]
    ManPages(manual::ManArgs),
    /// Add accounting logs to the history
    Import(import::Args),
}

pub fn main() -> ExitCode {
    let command = match Cli::try_parse() {
        Ok(cli) => cli.command,
        Err(error) if notify::is_running() => {
            let _ = error.print();
            return ExitCode::SUCCESS;
        }
        Err(error) => error.exit(),
    };
    match run(command) {
        Ok(()) => ExitCode::SUCCESS,
        // As in `spulse jobs | head`.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|io| io.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            match error.downcast_ref::<tonic::Status>() {
                Some(status) => eprintln!("spulse: {}", output::printable(status.message())),
                None => eprintln!("spulse: {}", words::printable_lines(&format!("{error:#}"))),
            }
            if notify::is_running() {
                ExitCode::SUCCESS
            } else {
                ExitCode::FAILURE
            }
        }
    }
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Serve(args) => serve::run(args),
        Command::Certificate(args) => certificate::run(args),
        Command::Token(command) => block_on(token::run(command)),
        Command::Status(args) => block_on(status::run(args)),
        Command::Jobs(args) => block_on(jobs::list(args)),
        Command::Job(args) => block_on(job::run(args)),
        Command::Nodes(args) => block_on(nodes::run(args)),
        Command::Backup(args) => block_on(backup::run(args)),
        Command::Verify(args) => verify::verify(args),
        Command::Salvage(args) => verify::salvage(args),
        Command::Export(args) => block_on(export::run(args)),
        Command::Report(args) => block_on(report::run(args)),
        Command::Why(args) => block_on(why::run(args)),
        Command::Scheduler(args) => block_on(scheduler::run(args)),
        Command::Series(args) => block_on(series::run(args)),
        Command::Cloud(args) => block_on(cloud::run(args)),
        Command::Notify(command) => block_on(notify::run(command)),
        Command::Events(args) => block_on(events::run(args)),
        Command::Doctor(args) => block_on(doctor::run(args)),
        Command::Completions(args) => manual::completions(args),
        Command::ManPages(args) => manual::man_pages(args),
        Command::Import(args) => block_on(import::run(args)),
    }
}

/// One thread starts quickest, and a client needs no more.
fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    // The runtime goes first, and with it the services that use the stores.
    let result = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(command);
    connect::close_stores();
    result
}
