//! `spulse cloud`

use std::io::{self, Write};

use anyhow::Result;
use spulse_proto::v1::{ElasticCluster, ElasticRequest};

use super::{
    connect::LiveArgs,
    output::{self, Table},
    why::apart,
    words::{self, span},
};
use crate::model::unpriced::nodes_left_out;

#[derive(clap::Args)]
pub struct Args {
    /// Also list each node that is not switched off
    #[arg(short = 'N', long)]
    nodes: bool,
    #[command(flatten)]
    live: LiveArgs,
}

pub async fn run(Args { nodes, live }: Args) -> Result<()> {
    let request = ElasticRequest {
        scope: live.scope(),
        list_nodes: nodes,
    };
    let answer = live
        .explainer()
        .await?
        .get_elastic(request)
        .await?
        .into_inner();
    output::warn_if_stale(&answer.freshness);
    output::print(live.format, &answer.clusters, |out| {
        apart(out, &answer.clusters, cluster)
    })
}

fn cluster(out: &mut impl Write, cluster: &ElasticCluster) -> io::Result<()> {
    let mut table = Table::new(&["", ""]);
    let mut row = |label: &str, text: String| _ = table.text(label).text(&text);
    row("Cluster", cluster.cluster.clone());
    for (label, counts) in [
        ("Cloud nodes", cluster.cloud),
        ("Fixed nodes", cluster.fixed),
    ] {
        if let Some(n) = counts.filter(|counts| counts.max > 0) {
            row(
                label,
                format!(
                    "{} of {} alive, {} allocated, {} booting",
                    n.alive, n.max, n.allocated, n.booting
                ),
            );
        }
    }
    let reached = if cluster.quota_wait {
        "; reached, so nodes are being refused"
    } else {
        ""
    };
    row(
        "Quota",
        cluster
            .quota
            .map_or("not reported".into(), |quota| quota.to_string())
            + reached,
    );
    let mean = cluster.mean_boot_seconds.map_or(String::new(), |mean| {
        format!(" in {} on average", span(mean.round() as i64))
    });
    row(
        "Boots",
        format!(
            "{}{mean}; {} never answered",
            cluster.total_boots, cluster.total_boot_failures
        ),
    );
    row(
        "Idle",
        format!(
            "{:.1} node-hours",
            cluster.total_idle_seconds as f64 / 3600.0
        ),
    );
    match cluster.cost {
        Some(cost) => {
            row(
                "Hourly cost",
                format!(
                    "{:.2} of at most {:.2}; {:.2} idle",
                    cost.hourly, cost.hourly_max, cost.hourly_idle
                ),
            );
            row(
                "Cost so far",
                format!("{:.2}; {:.2} idle", cost.total, cost.total_idle),
            );
            if let Some(left_out) = nodes_left_out(&cost) {
                row("Left out", left_out);
            }
        }
        None => row(
            "Cost",
            "unknown; add [[cloud.prices]] to spulse.toml".into(),
        ),
    }
    let errors: Vec<_> = cluster
        .total_errors
        .iter()
        .map(|(operation, errors)| format!("{errors} {operation}"))
        .collect();
    row("Errors", errors.join(", "));
    for error in &cluster.errors {
        let quota = if error.quota { "(quota)" } else { "" };
        let parts = [
            &*words::time(error.time),
            &error.operation,
            &error.nodes,
            quota,
            &error.message,
        ]
        .map(str::to_owned);
        row(
            "",
            parts
                .into_iter()
                .filter(|part| !part.is_empty())
                .collect::<Vec<_>>()
                .join(" "),
        );
    }
    table.write(out)?;

    let mut table = Table::new(&["NODE", "PHASE", ">IDLE", ">UPTIME", ">HOURLY"]);
    for node in &cluster.nodes {
        let time =
            |seconds: Option<u64>| seconds.map_or("-".into(), |seconds| span(seconds as i64));
        table
            .text(&node.name)
            .text(&node.phase)
            .text(&time(node.idle_seconds))
            .text(&time(node.uptime_seconds));
        table.text(
            &node
                .hourly_price
                .map_or("-".into(), |price| price.to_string()),
        );
    }
    if cluster.nodes.is_empty() {
        Ok(())
    } else {
        writeln!(out).and_then(|()| table.write(out))
    }
}
