//! One node: its state, its jobs and its past.

use maud::html;
use spulse_proto::v1::{Event, Freshness, Job, Node};
use tonic::Status;

use super::{
    Context,
    frame::{self, Page},
    lists::job_table,
    parts::{badge, card, card_of, cells, count, events, facts, meter, table},
};
use crate::model::words;

pub struct NodePage {
    pub node: Node,
    pub jobs: Result<Vec<Job>, Status>,
    /// Newest first.
    pub events: Result<Vec<Event>, Status>,
    pub freshness: Vec<Freshness>,
}

impl NodePage {
    pub fn page(&self, context: &Context) -> Page {
        let node = &self.node;
        let reason = format!(
            "{} (by {}, {})",
            node.reason,
            node.reason_user,
            context.when(node.reason_time)
        );
        let details = [
            (
                "Reason",
                if node.reason.is_empty() {
                    String::new()
                } else {
                    reason
                },
            ),
            ("Flags", node.flags.join(", ").replace('_', " ")),
            ("Partitions", node.partitions.join(", ")),
            ("Features", node.features.join(", ")),
            (
                "Load",
                node.cpu_load
                    .map(|load| format!("{load:.2}"))
                    .unwrap_or_default(),
            ),
            (
                "Free memory",
                node.free_memory_mib.map(words::memory).unwrap_or_default(),
            ),
            (
                "Scratch",
                Some(node.scratch_mib)
                    .filter(|mib| *mib > 0)
                    .map(words::memory)
                    .unwrap_or_default(),
            ),
            ("Booted", context.when(node.boot_time)),
        ];
        let gres = node.gres.iter().map(|gres| {
            cells![
                format!("{} {}", gres.name, gres.r#type),
                format!("{} / {}", count(gres.used), count(gres.total))
            ]
        });
        let held = [
            cells!["CPUs", meter(node.cpus)],
            cells!["Memory, MiB", meter(node.memory_mib)],
        ]
        .into_iter()
        .chain(gres);
        let body = html! {
            (card(3, "The node", html! { p.lead { (badge(&node.status)) } (facts(details)) }))
            (card(3, "Resources", table(&["", "Allocated"], held)))
            (card_of(6, "Jobs on it", &self.jobs, |jobs| job_table(context, jobs)))
            (card_of(6, "States and reasons in the 30 days before", &self.events, |list| events(context, list)))
        };
        Page {
            title: format!("Node {}", node.name),
            subtitle: format!("{} · {}", node.cluster, frame::as_of(context)),
            section: "now",
            live: context.param("at").is_empty(),
            freshness: self.freshness.clone(),
            controls: frame::moment(context),
            body,
        }
    }
}
