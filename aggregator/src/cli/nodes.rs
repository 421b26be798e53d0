//! `spulse nodes`

use std::io::{self, Write};

use anyhow::Result;
use spulse_proto::v1::{ListNodesRequest, Node, NodeFilter};

use super::{
    connect::LiveArgs,
    output::{self, Table},
    words,
};

const PAGE_SIZE: u32 = 10_000;

#[derive(clap::Args)]
pub struct Args {
    /// Only these nodes, as in c[1-4]
    #[arg(value_name = "NODE", value_delimiter = ',')]
    names: Vec<String>,
    /// Only nodes in these partitions
    #[arg(short, long = "partition", value_name = "NAME", value_delimiter = ',')]
    partitions: Vec<String>,
    /// Only nodes in these states, such as idle, mixed, drain or down
    #[arg(
        short = 't',
        long,
        alias = "state",
        value_name = "STATE",
        value_delimiter = ','
    )]
    states: Vec<String>,
    /// Only nodes with any of these active features
    #[arg(long = "feature", value_name = "NAME", value_delimiter = ',')]
    features: Vec<String>,
    #[command(flatten)]
    live: LiveArgs,
}

pub async fn run(
    Args {
        names,
        partitions,
        states,
        features,
        live,
    }: Args,
) -> Result<()> {
    let mut client = live.connect().await?;
    let filter = Some(NodeFilter {
        names,
        partitions,
        states,
        features,
    });
    let mut request = ListNodesRequest {
        scope: live.scope(),
        filter,
        page_size: PAGE_SIZE,
        page_token: String::new(),
    };
    let mut nodes = Vec::new();
    let freshness = loop {
        let mut page = client.list_nodes(request.clone()).await?.into_inner();
        nodes.append(&mut page.nodes);
        if page.next_page_token.is_empty() {
            break page.freshness;
        }
        request.page_token = page.next_page_token;
    };
    output::warn_if_stale(&freshness);
    nodes.sort_by_cached_key(|node| (node.cluster.clone(), words::natural(&node.name)));
    output::print(live.format, &nodes, |out| {
        table(out, &nodes, freshness.len() > 1)
    })
}

fn table(out: &mut impl Write, nodes: &[Node], several: bool) -> io::Result<()> {
    let headings = [
        "CLUSTER",
        "NODE",
        "STATE",
        "PARTITIONS",
        ">CPUS",
        ">GPUS",
        ">MEMORY MIB",
        ">LOAD",
        "REASON",
    ];
    let mut table = Table::new(&headings[usize::from(!several)..]);
    for node in nodes {
        if several {
            table.text(&node.cluster);
        }
        table
            .text(&node.name)
            .text(&node.status)
            .text(&node.partitions.join(","));
        [node.cpus, node.gpus, node.memory_mib]
            .into_iter()
            .for_each(|capacity| _ = table.text(&words::in_use(capacity)));
        table
            .text(
                &node
                    .cpu_load
                    .map_or("-".into(), |load| format!("{load:.2}")),
            )
            .text(&node.reason);
    }
    table.write(out)
}
