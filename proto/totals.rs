//! Adding up the API's totals.

use crate::v1::{Capacity, IdleCpus, NodeTotals, QueueTotals, WaitSplit};

impl QueueTotals {
    /// Takes in another group of jobs.
    pub fn add(&mut self, other: &Self) {
        if self.jobs == 0 || other.oldest_submit_time < self.oldest_submit_time {
            self.oldest_submit_time = other.oldest_submit_time;
        }
        self.jobs += other.jobs;
        self.cpus += other.cpus;
        self.gpus += other.gpus;
        self.nodes += other.nodes;
        self.memory_mib = self.memory_mib.saturating_add(other.memory_mib);
        self.largest_cpus = self.largest_cpus.max(other.largest_cpus);
        self.largest_gpus = self.largest_gpus.max(other.largest_gpus);
        self.largest_nodes = self.largest_nodes.max(other.largest_nodes);
    }
}

impl NodeTotals {
    /// Takes in another group of nodes.
    pub fn add(&mut self, other: &Self) {
        self.nodes += other.nodes;
        self.cpus
            .get_or_insert_default()
            .add(other.cpus.unwrap_or_default());
        self.gpus
            .get_or_insert_default()
            .add(other.gpus.unwrap_or_default());
        self.memory_mib
            .get_or_insert_default()
            .add(other.memory_mib.unwrap_or_default());
    }
}

impl Capacity {
    /// The three parts, by name.
    pub fn parts(self) -> [(&'static str, u64); 3] {
        [
            ("allocated", self.allocated),
            ("idle", self.idle),
            ("other", self.other),
        ]
    }

    /// Takes in more of the same resource.
    pub fn add(&mut self, other: Self) {
        self.allocated += other.allocated;
        self.idle += other.idle;
        self.other += other.other;
        self.total += other.total;
    }
}

impl IdleCpus {
    /// Each part, with its name.
    pub fn parts(self) -> [(&'static str, u64); 6] {
        [
            ("held", self.held),
            ("held_elsewhere", self.held_elsewhere),
            ("stranded_by_memory", self.stranded_by_memory),
            ("stranded_by_gpus", self.stranded_by_gpus),
            ("reserved", self.reserved),
            ("unwanted", self.unwanted),
        ]
    }
}

impl WaitSplit {
    /// Each part, with words that can follow "it waited".
    pub fn parts(self) -> [(&'static str, u64); 6] {
        [
            ("on hold", self.held_seconds),
            ("on a dependency", self.dependency_seconds),
            ("on a limit", self.limit_seconds),
            ("for its turn", self.priority_seconds),
            ("for resources", self.resources_seconds),
            ("before Spulse watched it", self.unobserved_seconds),
        ]
    }
}
