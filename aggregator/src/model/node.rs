use std::sync::Arc;

use spulse_proto::{ingest::NodeRow, v1::Capacity};

use super::{Name, gpu};

/// Bits of Slurm's `node_state`.
pub mod flag {
    pub const RESERVED: u32 = 1 << 5;
    pub const CLOUD: u32 = 1 << 7;
    pub const DRAIN: u32 = 1 << 9;
    pub const COMPLETING: u32 = 1 << 10;
    pub const NOT_RESPONDING: u32 = 1 << 11;
    pub const POWERED_DOWN: u32 = 1 << 12;
    pub const FAIL: u32 = 1 << 13;
    pub const POWERING_UP: u32 = 1 << 14;
    pub const MAINTENANCE: u32 = 1 << 15;
    pub const POWERING_DOWN: u32 = 1 << 18;
    pub const REBOOT_ISSUED: u32 = 1 << 20;
    pub const PLANNED: u32 = 1 << 21;
    pub const INVALID_REGISTRATION: u32 = 1 << 22;
    pub const POWER_DOWN_REQUESTED: u32 = 1 << 23;
    pub const BLOCKED: u32 = 1 << 27;

    pub(super) const NAMES: [(u32, &str); 17] = [
        (RESERVED, "reserved"),
        (CLOUD, "cloud"),
        (DRAIN, "drain"),
        (COMPLETING, "completing"),
        (NOT_RESPONDING, "not_responding"),
        (POWERED_DOWN, "powered_down"),
        (FAIL, "fail"),
        (POWERING_UP, "powering_up"),
        (MAINTENANCE, "maintenance"),
        (1 << 16, "reboot_requested"),
        (POWERING_DOWN, "powering_down"),
        (1 << 19 | 1 << 26, "dynamic"),
        (REBOOT_ISSUED, "reboot_issued"),
        (PLANNED, "planned"),
        (INVALID_REGISTRATION, "invalid_registration"),
        (POWER_DOWN_REQUESTED, "power_down_requested"),
        (BLOCKED, "blocked"),
    ];
}

const DOWN: u32 = 1;
const FUTURE: u32 = 6;

/// One of Slurm's node records, with what jobs hold of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub row: Arc<NodeRow>,
    /// The partitions, joined by commas.
    pub partition: Name,
    /// The active features, joined by commas.
    pub features: Name,
    pub held: Held,
    pub state: NodeState,
    stock: Stock,
}

/// What totals take from the row, so that a sum over all nodes need not look each row up.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Stock {
    /// Slurm's `node_state`.
    state: u32,
    cpus: u32,
    memory_mib: u64,
    gpus: u64,
    gpus_used: u64,
}

/// The sum of the jobs' shares of a node. Slurm's own figure is a cache that only sinfo refreshes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Held {
    pub cpus: u64,
    pub memory_mib: u64,
}

/// Whether the scheduler can give a node to a job, reservations aside. Explanations, metrics and the history of
/// outages all use this one rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Availability {
    /// It is on and takes jobs.
    Up,
    /// It is switched off or booting. It takes jobs, which start once it is on.
    Off,
    /// Power saving is switching it off, and it takes no jobs until that is done.
    SwitchingOff,
    /// It is down, drained, failing or not responding.
    OutOfService,
}

/// sinfo's state word without its suffix, folded into the standard metrics' twelve.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum NodeState {
    Alloc,
    Comp,
    Down,
    Drain,
    Err,
    Fail,
    Idle,
    Maint,
    Mix,
    Resv,
    Other,
    Planned,
}

impl NodeState {
    pub const NAMES: [&str; 12] = [
        "alloc", "comp", "down", "drain", "err", "fail", "idle", "maint", "mix", "resv", "other",
        "planned",
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    fn of(status: &str) -> Self {
        match without_suffix(status) {
            "allocated" => Self::Alloc,
            "completing" => Self::Comp,
            "down" => Self::Down,
            "drained" | "draining" => Self::Drain,
            "error" => Self::Err,
            "fail" | "failing" => Self::Fail,
            "idle" => Self::Idle,
            "maint" => Self::Maint,
            "mixed" => Self::Mix,
            "reserved" => Self::Resv,
            "planned" => Self::Planned,
            _ => Self::Other,
        }
    }
}

/// `idle` for `idle~`.
pub fn without_suffix(status: &str) -> &str {
    status.trim_end_matches(|suffix: char| !suffix.is_ascii_alphabetic())
}

impl Node {
    pub fn new(row: NodeRow, held: Held) -> Self {
        let (partition, features) = (
            row.partitions.join(",").into(),
            row.active_features.join(",").into(),
        );
        let gpus = row.gres.iter().filter(|gres| gres.name == "gpu");
        let (gpus_used, gpus) = gpus.fold((0, 0), |(used, total), gres| {
            (used + gpu::in_use(gres), total + gres.total)
        });
        let stock = Stock {
            state: row.state,
            cpus: row.cpus,
            memory_mib: row.memory_mib,
            gpus,
            gpus_used,
        };
        Node {
            row: Arc::new(row),
            partition,
            features,
            held,
            state: NodeState::Other,
            stock,
        }
        .holding(held)
    }

    pub fn holding(mut self, held: Held) -> Self {
        self.held = held;
        self.state = NodeState::of(self.status());
        self
    }

    /// What `sinfo -N -o %T` shows.
    pub fn status(&self) -> &str {
        let mixed = match self.held.cpus {
            0 => self.row.mixed_by_memory && self.held.memory_mib > 0,
            cpus => cpus < self.row.effective_cpus.into(),
        };
        if mixed {
            &self.row.mixed_state_word
        } else {
            &self.row.state_word
        }
    }

    /// Whether any of these [`flag`]s is set.
    pub fn has(&self, flags: u32) -> bool {
        self.stock.state & flags != 0
    }

    pub fn flags(&self) -> impl Iterator<Item = &'static str> {
        flag::NAMES
            .into_iter()
            .filter(|(bits, _)| self.has(*bits))
            .map(|(_, name)| name)
    }

    pub fn is_down(&self) -> bool {
        self.stock.state & 0xf == DOWN
    }

    /// A FUTURE node is a place kept for one that does not exist yet.
    pub fn is_future(row: &NodeRow) -> bool {
        row.state & 0xf == FUTURE
    }

    pub fn availability(&self) -> Availability {
        // A node that is off or booting is not expected to respond.
        let is_silent =
            self.has(flag::NOT_RESPONDING) && !self.has(flag::POWERING_UP | flag::POWERED_DOWN);
        let refuses_jobs =
            is_silent || self.has(flag::DRAIN | flag::FAIL | flag::INVALID_REGISTRATION);
        if self.is_down() {
            Availability::OutOfService
        } else if self.has(flag::POWERING_DOWN)
            || refuses_jobs && self.has(flag::POWER_DOWN_REQUESTED)
        {
            // Slurm drains a node that was asked to power down as soon as it can.
            Availability::SwitchingOff
        } else if refuses_jobs {
            Availability::OutOfService
        } else if self.is_powered_on() {
            Availability::Up
        } else {
            Availability::Off
        }
    }

    /// Whether the scheduler can give it to a job now, reservations aside.
    pub fn takes_jobs(&self) -> bool {
        match self.availability() {
            Availability::Up | Availability::Off => true,
            Availability::SwitchingOff | Availability::OutOfService => false,
        }
    }

    /// False while power saving has it off, or is switching it on or off.
    pub fn is_powered_on(&self) -> bool {
        !self.has(flag::POWERED_DOWN | flag::POWERING_DOWN | flag::POWERING_UP)
    }

    /// Whether the whole node is in a reservation that has begun.
    pub fn is_reserved(&self) -> bool {
        self.has(flag::RESERVED | flag::MAINTENANCE)
    }

    pub fn cpu_load(&self) -> Option<f64> {
        self.row.cpu_load.map(|load| f64::from(load) / 100.0)
    }

    pub fn cpus(&self) -> Capacity {
        self.split(self.held.cpus, self.stock.cpus.into())
    }

    pub fn memory_mib(&self) -> Capacity {
        self.split(self.held.memory_mib, self.stock.memory_mib)
    }

    pub fn gpus(&self) -> Capacity {
        self.split(self.stock.gpus_used, self.stock.gpus)
    }

    /// Splits a resource as sinfo splits CPUs, which the standard metrics must match. So "other" is narrower than
    /// [`Availability::OutOfService`]: only a down or drained node has any. Oversubscription cannot take more than
    /// there is.
    pub fn split(&self, used: u64, total: u64) -> Capacity {
        let allocated = used.min(total);
        let (idle, other) = if self.is_down() || self.has(flag::DRAIN) {
            (0, total - allocated)
        } else {
            (total - allocated, 0)
        };
        Capacity {
            allocated,
            idle,
            other,
            total,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Availability::*, flag::*, *};

    #[test]
    fn each_state_has_one_availability() {
        const IDLE: u32 = 2;
        for (state, expected) in [
            (IDLE, Up),
            (IDLE | RESERVED | MAINTENANCE, Up),
            (IDLE | POWER_DOWN_REQUESTED, Up),
            (IDLE | POWERED_DOWN, Off),
            (IDLE | POWERING_UP | NOT_RESPONDING, Off),
            (IDLE | POWERING_DOWN | NOT_RESPONDING, SwitchingOff),
            (IDLE | POWER_DOWN_REQUESTED | DRAIN, SwitchingOff),
            (IDLE | NOT_RESPONDING, OutOfService),
            (IDLE | FAIL, OutOfService),
            (IDLE | INVALID_REGISTRATION, OutOfService),
            (IDLE | DRAIN | POWERED_DOWN, OutOfService),
            (DOWN | POWERING_DOWN, OutOfService),
        ] {
            let row = NodeRow {
                state,
                ..NodeRow::default()
            };
            let node = Node::new(row, Held::default());
            assert_eq!(node.availability(), expected, "state {state:#x}");
        }
    }
}
