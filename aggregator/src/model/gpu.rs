//! GPUs that are shared as shards or with MPS.
//!
//! Slurm counts these as resources of their own, so its count of GPUs in use leaves them out. Here a node's GPU is in
//! use once any share of it is, since no job can then have it whole. A job is charged only for its own share.

use spulse_proto::ingest::{Gres, NodeGres};

use super::{HostList, Job, Node};

/// Whether a generic resource is a part of a GPU.
pub fn is_share(name: &str) -> bool {
    matches!(name, "shard" | "mps")
}

/// How much of one of a node's generic resources jobs hold. For GPUs, that includes those with shares in use.
pub fn in_use(gres: &NodeGres) -> u64 {
    if is_share(&gres.name) {
        gres.used
    } else {
        gres.used + gres.blocked
    }
}

impl Job {
    /// The first node of a job that holds shards or MPS shares. It is taken to be like the job's other nodes.
    pub fn node_with_shared_gpus<'a>(
        &self,
        node: impl Fn(&str) -> Option<&'a Node>,
    ) -> Option<&'a Node> {
        let held = self.row.allocation.as_deref()?;
        if !held.gres.iter().any(|gres| is_share(&gres.name)) {
            return None;
        }
        node(&HostList::lenient(&held.node_list).names().next()?)
    }

    /// The job's shards and MPS shares in thousandths of a GPU. `node` looks up a node by its name.
    pub fn shared_milli_gpus<'a>(&self, node: impl Fn(&str) -> Option<&'a Node>) -> u32 {
        let (Some(node), Some(held)) = (self.node_with_shared_gpus(node), &self.row.allocation)
        else {
            return 0;
        };
        let shares = held.gres.iter().filter(|gres| is_share(&gres.name));
        let milli_gpus: u64 = shares.map(|share| milli_gpus(share, node)).sum();
        milli_gpus.try_into().unwrap_or(u32::MAX)
    }
}

fn milli_gpus(share: &Gres, node: &Node) -> u64 {
    let installed = node.row.gres.iter();
    let of_any_type = installed.clone().filter(|own| own.name == share.name);
    let has_its_type = of_any_type.clone().any(|own| own.r#type == share.r#type);
    let pools = of_any_type.filter(|own| !has_its_type || own.r#type == share.r#type);
    let shares: u64 = pools.clone().map(|own| own.total).sum();
    let mut gpus: u64 = pools.map(|own| u64::from(own.shared_gpus)).sum();
    if gpus == 0 {
        // The row does not say which GPUs are shared, so all are taken to be.
        gpus = installed
            .filter(|own| own.name == "gpu")
            .map(|own| own.total)
            .sum();
    }
    let scaled = share.count.saturating_mul(1000).saturating_mul(gpus);
    scaled.checked_div(shares).unwrap_or(0)
}
