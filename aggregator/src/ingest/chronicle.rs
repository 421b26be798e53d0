//! Writes what the live state's changes mean for the history: attempts that ended, and the time that nodes spent.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use spulse_history::{Attempt, Changes, Condition, Ending, Interval, Ledger, is_from_controller};
use spulse_proto::ingest::JobRow;

use crate::{
    live::{Change, Cluster, End},
    model::{Availability, Name, Node, gpu, node_flag as flag},
    store::{Store, Transaction},
};

/// The ledger's whole day is written each time, so not with every commit.
const SAVE_SECONDS: i64 = 5;

/// One cluster's. It is made from the live state and the store, and so can be dropped at any time.
pub(super) struct Chronicle {
    cluster: Name,
    ledger: Ledger,
    saved_at: i64,
    /// CPUs or GPUs by partitions, condition and, for GPUs, their type.
    levels: BTreeMap<(Name, Condition, Option<Name>), i64>,
    changes: Changes,
}

impl Chronicle {
    pub fn new(store: &Store, cluster: &str, state: &Cluster) -> Result<Self> {
        let ledger = Ledger::load(&store.history(), cluster)?;
        let mut chronicle = Chronicle {
            cluster: cluster.into(),
            ledger,
            saved_at: 0,
            levels: BTreeMap::new(),
            changes: Changes::new(),
        };
        state.nodes.iter().for_each(|node| chronicle.count(node, 1));
        chronicle.advance(state.time());
        Ok(chronicle)
    }

    /// Takes in one event's changes, and the state that it left.
    pub fn record(&mut self, changes: &[Change], state: &Cluster, transaction: &mut Transaction) {
        for change in changes {
            match change {
                Change::Ended(end) => self.put_end(end, false, state, transaction),
                Change::Continued(end) => self.put_end(end, true, state, transaction),
                Change::Gap { from, to } => {
                    self.advance(*from);
                    self.ledger.unobserved(*to, &mut self.changes);
                }
                // What jobs hold of a node in no special condition is not in the ledger.
                Change::Node {
                    before: Some(before),
                    after: Some(after),
                } if Arc::ptr_eq(&before.row, &after.row) && condition(after).is_none() => {}
                Change::Node { before, after } => {
                    self.advance(state.time());
                    before.iter().for_each(|node| self.count(node, -1));
                    after.iter().for_each(|node| self.count(node, 1));
                }
                _ => {}
            }
        }
    }

    pub fn save(&mut self, time: i64, transaction: &mut Transaction) {
        if time - self.saved_at >= SAVE_SECONDS {
            self.advance(time);
            self.ledger.save(&mut self.changes);
            self.saved_at = time;
        }
        transaction.change_history(std::mem::take(&mut self.changes));
    }

    /// Whether the end that a hook's row tells of is in the history already.
    pub fn knows(&self, store: &Store, state: &Cluster, row: &JobRow) -> Result<bool> {
        let mut changes = Vec::new();
        state
            .clone()
            .apply_late_end(row.clone(), true, &mut changes);
        let Some(Change::Ended(end)) = changes.last() else {
            return Ok(false);
        };
        let is_known = |attempt: &Attempt| is_from_controller(&store.history_snapshot(), attempt);
        Ok(self.with_attempt(end, state, is_known)?)
    }

    /// `followed` says that another attempt of the job comes after this one.
    fn put_end(&self, end: &End, followed: bool, state: &Cluster, transaction: &mut Transaction) {
        self.with_attempt(end, state, |attempt| {
            let attempt = Attempt {
                followed,
                ..*attempt
            };
            if end.job.is_pending_array() {
                transaction.put_ended_array(&attempt, &end.job.task_set());
            } else {
                transaction.put_attempt(&attempt);
            }
        });
    }

    fn with_attempt<T>(&self, end: &End, state: &Cluster, look: impl FnOnce(&Attempt) -> T) -> T {
        let ending = if end.inferred {
            Ending::Lost
        } else {
            Ending::Recorded
        };
        end.job.with_attempt(
            &self.cluster,
            (end.time, end.state, ending),
            |name| state.nodes.get(name),
            look,
        )
    }

    fn advance(&mut self, time: i64) {
        if time <= self.ledger.time() {
            return;
        }
        self.levels.retain(|_, amount| *amount != 0);
        let mut levels: Vec<Interval> = Vec::new();
        for ((partitions, condition, gpu_type), &amount) in &self.levels {
            let partitions: Vec<_> = partitions
                .split(',')
                .filter(|name| !name.is_empty())
                .map(str::to_owned)
                .collect();
            let (cpus, gpus) = if gpu_type.is_some() {
                (0.0, amount as f64)
            } else {
                (amount as f64, 0.0)
            };
            let gpu_type = gpu_type.as_deref().unwrap_or_default().to_owned();
            let level = Interval {
                partitions,
                gpu_type,
                condition: *condition,
                cpus,
                gpus,
                ..Interval::default()
            };
            // GPUs with no type come just after the CPUs, and the ledger keeps the two as one level.
            match levels.last_mut().filter(|last| {
                Interval {
                    cpus,
                    gpus,
                    ..(*last).clone()
                } == level
            }) {
                Some(last) => last.gpus = gpus,
                None => levels.push(level),
            }
        }
        self.ledger.observed(time, &levels, &mut self.changes);
    }

    fn count(&mut self, node: &Node, sign: i64) {
        let condition = condition(node);
        let mut add = |gpu_type: Option<Name>, total: u64, used: u64| {
            let unused = condition.map(|condition| (condition, total.saturating_sub(used)));
            for (condition, amount) in unused.into_iter().chain([(Condition::Installed, total)]) {
                let level =
                    self.levels
                        .entry((node.partition.clone(), condition, gpu_type.clone()));
                *level.or_default() += sign * amount.min(u32::MAX.into()) as i64;
            }
        };
        add(None, node.row.effective_cpus.into(), node.held.cpus);
        for gres in node.row.gres.iter().filter(|gres| gres.name == "gpu") {
            add(Some(Name::new(&gres.r#type)), gres.total, gpu::in_use(gres));
        }
    }
}

/// The condition of what jobs do not hold of a node; none if that is plainly idle.
fn condition(node: &Node) -> Option<Condition> {
    if node.has(flag::MAINTENANCE | flag::REBOOT_ISSUED) {
        return Some(Condition::Maintenance);
    }
    match node.availability() {
        Availability::OutOfService => Some(Condition::Down),
        Availability::Off | Availability::SwitchingOff => Some(Condition::PoweredDown),
        Availability::Up if node.has(flag::RESERVED) => Some(Condition::ReservedIdle),
        Availability::Up => node.has(flag::PLANNED).then_some(Condition::Planned),
    }
}
