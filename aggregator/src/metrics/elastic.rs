//! Nodes that are switched on and off, and their cost.

use spulse_proto::v1::{NodeCost, PowerCounts};

use super::Exposition;
use crate::{live::Life, query::Sight};

pub(super) fn nodes(out: &mut Exposition) {
    out.topic("Elastic nodes");
    let clusters: Vec<_> = out
        .scrapes
        .iter()
        .map(|scrape| scrape.sight.elastic())
        .collect();
    let mut count = |name: &str, help, figure: fn(&PowerCounts) -> u32| {
        out.gauge(
            &format!("slurm_nodes_{name}"),
            &["kind"],
            help,
            |_, series| {
                let cluster = &clusters[series.index];
                for (kind, counts) in [("cloud", cluster.cloud), ("fixed", cluster.fixed)] {
                    counts
                        .filter(|counts| counts.max > 0)
                        .inspect(|counts| series.put(&[kind], figure(counts)));
                }
            },
        );
    };
    count(
        "max",
        "Nodes that Slurm may use, on or off. The kind is cloud (State=CLOUD) or fixed.",
        |all| all.max,
    );
    count("alive", "Nodes that are on and up.", |all| all.alive);
    count("allocated", "Nodes that are alive and have a job.", |all| {
        all.allocated
    });
    count(
        "booting",
        "Nodes that were asked for and have yet to answer.",
        |all| all.booting,
    );
    out.gauge(
        "slurm_nodes_quota",
        &[],
        "Nodes that the provider allows, once a script has said.",
        |_, series| {
            clusters[series.index]
                .quota
                .inspect(|quota| series.put(&[], *quota));
        },
    );

    let mut each_node = |name, help, figure: fn(&Sight, &Life) -> Option<u64>| {
        out.gauge(name, &["node"], help, |scrape, series| {
            for (node, life) in scrape
                .sight
                .state
                .elastic
                .lives()
                .take_while(|_| scrape.by_node)
            {
                figure(&scrape.sight, life).inspect(|seconds| series.put(&[node], *seconds));
            }
        });
    };
    each_node(
        "slurm_node_idle_seconds",
        "Time since the node came up or had a job. Only while it is idle.",
        Sight::idle_seconds,
    );
    each_node(
        "slurm_node_uptime_seconds",
        "Time since the node booted. Only while it is alive.",
        Sight::uptime_seconds,
    );
    out.counter(
        "slurm_nodes_idle_seconds_total",
        &[],
        "Time that nodes have been alive with no job.",
        |_, series| {
            series.put(&[], clusters[series.index].total_idle_seconds);
        },
    );
    let help = "Time from asking for a node until it answered.";
    out.family(
        "histogram",
        "slurm_node_boot_seconds",
        &[],
        help,
        |scrape, series| {
            series.put_histogram(&[], &scrape.sight.state.elastic.totals.boots);
        },
    );
    let help = "Nodes that were asked for and did not answer within ResumeTimeout.";
    out.counter("slurm_node_boot_failures_total", &[], help, |_, series| {
        series.put(&[], clusters[series.index].total_boot_failures);
    });
    let help = "The provider's errors, as scripts reported them: create, destroy or list.";
    out.counter(
        "slurm_cloud_errors_total",
        &["operation"],
        help,
        |_, series| {
            clusters[series.index]
                .total_errors
                .iter()
                .for_each(|(operation, errors)| series.put(&[operation], *errors));
        },
    );
    let help = "1 from a refusal for lack of quota until a later node boots, the quota rises, or an hour passes.";
    out.gauge("slurm_cloud_quota_wait", &[], help, |_, series| {
        series.put(&[], clusters[series.index].quota_wait)
    });

    let mut cost = |kind, name, help, figure: fn(&NodeCost) -> f64| {
        out.family(kind, name, &[], help, |_, series| {
            clusters[series.index]
                .cost
                .inspect(|cost| series.put(&[], figure(cost)));
        });
    };
    cost(
        "gauge",
        "slurm_cost_hourly",
        "What an hour of the nodes that are booting or on costs. Only with prices.",
        |all| all.hourly,
    );
    cost(
        "gauge",
        "slurm_cost_hourly_idle",
        "The part of that for idle nodes.",
        |all| all.hourly_idle,
    );
    cost(
        "gauge",
        "slurm_cost_hourly_max",
        "The configured maximum, or else the cost with every node on.",
        |all| all.hourly_max,
    );
    cost("counter", "slurm_cost_total", "Cost accrued.", |all| {
        all.total
    });
    cost(
        "counter",
        "slurm_cost_idle_total",
        "The part of that for idle nodes.",
        |all| all.total_idle,
    );
    cost(
        "gauge",
        "slurm_cost_unpriced_nodes",
        "Nodes that are booting or on and have no price, which the cost leaves out.",
        |all| all.unpriced_nodes.into(),
    );
    cost(
        "counter",
        "slurm_cost_unpriced_seconds_total",
        "Time of such nodes, which the accrued cost leaves out.",
        |all| all.total_unpriced_seconds as f64,
    );
}
