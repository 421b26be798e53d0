//! `spulse doctor`: checks this host's part of an installation, then asks the daemon about the rest.

mod aggregator;
mod host;
mod probe;
mod slurm;
mod slurm_conf;

use std::io::{self, Write};

use anyhow::{Result, ensure};
use clap::builder::Resettable;
use spulse_proto::v1::{ExamineRequest, Finding};

use super::{
    connect::Client,
    output::{self, Format, Out, printable},
};
use crate::model::finding::ok;

#[derive(clap::Args)]
#[command(mut_arg("config", |config| config.requires(Resettable::Reset).help(CONFIG_HELP)))]
pub struct Args {
    /// How to print the findings
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    client: Client,
}

const CONFIG_HELP: &str =
    "The daemon's configuration [default: /etc/spulse/spulse.toml, if there is one]";

pub async fn run(Args { format, client }: Args) -> Result<()> {
    let mut findings = Vec::new();
    let (mut request, mut daemons) = (ExamineRequest::default(), Vec::new());
    match slurm_conf::locate() {
        Some(file) => daemons = slurm::examine(&file, &mut request, &mut findings),
        None => findings.push(ok(
            "slurm.conf",
            "this host has none; SLURM_CONF can name one",
        )),
    }
    let config = aggregator::examine_host(client.config.as_deref(), &mut findings);

    // With no word from the caller or from Slurm's files, the daemon is taken to be on this host.
    if client.server.is_some() || client.data_dir.is_some() || daemons.is_empty() {
        let own = config.map(|config| format!("unix:{}", config.socket.display()));
        let client = Client {
            server: client.server.or(own),
            ..client
        };
        if daemons
            .iter()
            .all(|(other, _)| other.server != client.server)
        {
            daemons.push((
                client,
                ExamineRequest {
                    cluster: String::new(),
                    slurm_uid: None,
                    ..request
                },
            ));
        }
    }
    for (client, request) in daemons {
        findings.extend(aggregator::ask(&client, request).await);
    }

    // The controller's side and the node's often lead to the same library and the same daemon.
    let mut distinct = Vec::new();
    for finding in findings {
        if !distinct.contains(&finding) {
            distinct.push(finding);
        }
    }
    output::print(format, &distinct, |out| write(out, &distinct))?;
    let errors = distinct
        .iter()
        .filter(|finding| finding.level == "error")
        .count();
    ensure!(errors == 0, "{errors} of {} checks failed", distinct.len());
    Ok(())
}

fn write(out: &mut Out, findings: &[Finding]) -> io::Result<()> {
    for Finding {
        level,
        check,
        detail,
        fix,
    } in findings
    {
        writeln!(
            out,
            "{:<8} {:<15} {}",
            printable(level),
            printable(check),
            printable(detail)
        )?;
        if !fix.is_empty() {
            writeln!(out, "{:<24} fix: {}", "", printable(fix))?;
        }
    }
    Ok(())
}
