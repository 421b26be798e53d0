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
#[derive(Clone, Hash)]
pub struct RawGres {
    pub name: Box<[u8]>,
    /// Empty for the part that has no type.
    pub r#type: Box<[u8]>,
    pub total: u64,
    pub used: u64,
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
