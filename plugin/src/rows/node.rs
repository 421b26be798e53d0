//! A copy of a node record.

use spulse_proto::ingest::{NodeGres, NodeRow};

use super::{NO_VAL64, Names, NodeTexts, Texts, set, sorted_list, string};

#[derive(Clone, Default, Hash)]
pub struct RawNode {
    pub numbers: NodeNumbers,
    /// Packed [`NodeTexts`].
    pub texts: Texts,
    pub partitions: Texts,
    pub gres: Vec<RawGres>,
}

/// How much a node has of one generic resource of one type.
#[derive(Clone, Default, Hash)]
pub struct RawGres {
    pub name: Box<[u8]>,
    /// Empty for the part that has no type.
    pub r#type: Box<[u8]>,
    pub total: u64,
    pub used: u64,
    /// This and the rest tell how GPUs are shared, as in [`NodeGres`].
    pub blocked: u64,
    pub shared_gpus: u32,
    pub most_free_on_one_gpu: Option<u64>,
}

#[derive(Clone, Copy, Default, Hash)]
pub struct NodeNumbers {
    /// Changes whenever the GRES entries do, so that those need be read only then.
    pub gres_summary: u64,
    pub memory_mib: u64,
    pub free_memory_mib: u64,
    pub reason_time: i64,
    pub boot_time: i64,
    pub last_busy_time: i64,
    pub state: u32,
    pub scratch_mib: u32,
    pub cpu_load: u32,
    pub reason_uid: u32,
    pub cpus: u16,
    pub effective_cpus: u16,
}

impl RawNode {
    pub fn name(&self) -> &[u8] {
        NodeTexts::unpack(&self.texts).name
    }

    /// The memory that it takes, in bytes.
    pub fn weight(&self) -> usize {
        size_of::<Self>()
            + self.texts.weight()
            + self.partitions.weight()
            + size_of_val(&self.gres[..])
    }

    /// For a node from the public API, which does not say which GPUs the shards or MPS shares in use are on. They are
    /// taken to be on as few GPUs as can hold them.
    pub fn estimate_shared_gpus(&mut self) {
        let is_gpu = |gres: &RawGres| &*gres.name == b"gpu";
        let is_share = |gres: &&RawGres| matches!(&*gres.name, b"shard" | b"mps");
        let shares = self.gres.iter().filter(is_share);
        let shares_installed: u64 = shares.clone().map(|gres| gres.total).sum();
        let shares_used: u64 = shares.map(|gres| gres.used).sum();
        if shares_installed == 0 {
            return;
        }
        let gpus = self.gres.iter().filter(|gres| is_gpu(gres));
        let gpus_installed: u64 = gpus.map(|gres| gres.total).sum();
        let mut left = (shares_used * gpus_installed).div_ceil(shares_installed);
        for gpus in self.gres.iter_mut().filter(|gres| is_gpu(gres)) {
            gpus.blocked = left.min(gpus.total.saturating_sub(gpus.used));
            left -= gpus.blocked;
        }
    }

    pub fn row(&self, names: &mut impl Names) -> NodeRow {
        let n = &self.numbers;
        let texts = NodeTexts::unpack(&self.texts);
        let mut partitions: Vec<_> = self.partitions.iter().map(string).collect();
        partitions.sort_unstable();
        let gres = self.gres.iter().map(|gres| NodeGres {
            name: string(&gres.name),
            r#type: string(&gres.r#type),
            total: gres.total,
            used: gres.used,
            blocked: gres.blocked,
            shared_gpus: gres.shared_gpus,
            most_free_on_one_gpu: gres.most_free_on_one_gpu,
        });
        let (state_word, mixed_state_word) = names.node_state(n.state);
        // Both are 0, and not NO_VAL, on some releases until the node first answers.
        let answered = n.boot_time != 0;
        NodeRow {
            name: string(texts.name),
            state: n.state,
            state_word,
            mixed_state_word,
            mixed_by_memory: cfg!(slurm_23_11),
            partitions,
            active_features: sorted_list(texts.active_features),
            available_features: sorted_list(texts.available_features),
            cpus: n.cpus.into(),
            effective_cpus: n.effective_cpus.into(),
            memory_mib: n.memory_mib,
            scratch_mib: n.scratch_mib,
            gres: gres.collect(),
            cpu_load: set(n.cpu_load).filter(|_| answered),
            free_memory_mib: (answered && n.free_memory_mib < NO_VAL64)
                .then_some(n.free_memory_mib),
            reason: texts.reason.to_vec(),
            reason_time: n.reason_time,
            reason_user: set(n.reason_uid)
                .filter(|_| !texts.reason.is_empty())
                .map(|uid| names.user(uid))
                .unwrap_or_default(),
            boot_time: n.boot_time,
            last_busy_time: n.last_busy_time,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polled_shards_take_as_few_gpus_as_can_hold_them() {
        let entry = |name: &str, total, used| RawGres {
            name: name.as_bytes().into(),
            total,
            used,
            ..RawGres::default()
        };
        for (shards_used, gpus_blocked) in [(0, 0), (1, 1), (4, 1), (5, 2), (12, 3)] {
            let mut node = RawNode {
                gres: vec![entry("gpu", 4, 1), entry("shard", 16, shards_used)],
                ..RawNode::default()
            };
            node.estimate_shared_gpus();
            assert_eq!(node.gres[0].blocked, gpus_blocked, "{shards_used} shards");
        }
    }
}
