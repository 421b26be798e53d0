//! `spulse notify`. It runs inside resume and suspend scripts, so whatever goes wrong, it soon ends with status 0.

use std::{ffi::OsString, io::Write, time::Duration};

use anyhow::Result;
use spulse_proto::v1::{CloudError, NotifyRequest, explain_client::ExplainClient};

use super::connect::Client;
use crate::{query::OPERATIONS, store::Mode};

const PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Report that the provider refused or failed an operation
    CloudError {
        /// What was tried
        #[arg(long, value_parser = OPERATIONS)]
        operation: String,
        /// The nodes concerned, as a host list
        #[arg(
            long,
            value_name = "LIST",
            default_value = "",
            hide_default_value = true
        )]
        nodes: String,
        /// The cause was a quota
        #[arg(long)]
        quota: bool,
        /// The provider's own words
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        message: Option<OsString>,
        #[command(flatten)]
        target: Target,
    },
    /// Report how many nodes the provider allows
    #[command(alias = "cloud-quota")]
    Quota {
        /// The number of nodes
        nodes: u32,
        #[command(flatten)]
        target: Target,
    },
}

#[derive(clap::Args)]
pub struct Target {
    /// The cluster; not needed if only one has reported
    #[arg(short = 'M', long, env = "SLURM_CLUSTER_NAME", value_name = "NAME")]
    cluster: Option<String>,
    #[command(flatten)]
    client: Client,
}

/// Whether this process was run as `spulse notify`, whatever follows.
pub fn is_running() -> bool {
    std::env::args_os()
        .nth(1)
        .is_some_and(|word| word == "notify")
}

pub async fn run(command: Command) -> Result<()> {
    // A thread, since a name look-up or MUNGE can block where no timer of the runtime's would fire.
    std::thread::spawn(|| {
        std::thread::sleep(PATIENCE);
        let _ = writeln!(
            std::io::stderr(),
            "spulse: the daemon did not answer in time, so the report may be lost"
        );
        std::process::exit(0);
    });
    let (error, quota, target) = match command {
        Command::Quota { nodes, target } => (None, Some(nodes), target),
        Command::CloudError {
            operation,
            nodes,
            quota,
            message,
            target,
        } => {
            let message = message.unwrap_or_default().to_string_lossy().into();
            (
                Some(CloudError {
                    time: 0,
                    operation,
                    nodes,
                    quota,
                    message,
                }),
                None,
                target,
            )
        }
    };
    let request = NotifyRequest {
        cluster: target.cluster.unwrap_or_default(),
        error,
        quota,
    };
    ExplainClient::new(target.client.connect(Mode::Existing).await?)
        .notify(request)
        .await?;
    Ok(())
}
