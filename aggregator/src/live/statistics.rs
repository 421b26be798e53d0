//! Turns sdiag's figures, which restart, midnight, `sdiag -r` and 32 bits all reset, into totals that never fall.

use std::collections::BTreeMap;

use spulse_proto::ingest::{Cycles, Rpc, Statistics};

use super::counters::entry;

/// The row for calls that Slurm's table had no room for.
pub const UNATTRIBUTED: &str = "(unattributed)";
/// How long the totals of a message type or user outlive their row in Slurm's table.
const EXPIRY_SECONDS: i64 = 7 * 86_400;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Scheduling {
    /// The latest figures, but for the RPC tables below.
    #[prost(message, optional, tag = "1")]
    pub latest: Option<Statistics>,
    #[prost(message, required, tag = "2")]
    pub main: CycleCounters,
    #[prost(message, required, tag = "3")]
    pub backfill: CycleCounters,
    #[prost(uint64, tag = "4")]
    pub heterogeneous_since_start: u64,
    #[prost(message, required, tag = "5")]
    pub rpcs_by_type: RpcTable,
    #[prost(message, required, tag = "6")]
    pub rpcs_by_user: RpcTable,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct CycleCounters {
    #[prost(uint64, tag = "1")]
    pub count: u64,
    #[prost(uint64, tag = "2")]
    pub total_us: u64,
    #[prost(uint64, tag = "3")]
    pub depth: u64,
    #[prost(uint64, tag = "4")]
    pub tried: u64,
    #[prost(uint64, tag = "5")]
    pub queue_length: u64,
    #[prost(uint64, tag = "6")]
    pub table_size: u64,
    #[prost(btree_map = "string, uint64", tag = "7")]
    pub exits: BTreeMap<String, u64>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct RpcTable {
    #[prost(btree_map = "string, message", tag = "1")]
    pub rows: BTreeMap<String, RpcCounter>,
    /// Calls that only the other table had room for.
    #[prost(message, required, tag = "2")]
    pub unattributed: RpcCounter,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct RpcCounter {
    /// As sdiag shows them now; 0 if Slurm has no such row.
    #[prost(uint32, tag = "1")]
    pub calls: u32,
    #[prost(uint64, tag = "2")]
    pub time_us: u64,
    #[prost(uint64, tag = "3")]
    pub total_calls: u64,
    #[prost(uint64, tag = "4")]
    pub total_us: u64,
    #[prost(int64, tag = "5")]
    used_at: i64,
}

impl Scheduling {
    /// Leaves in the RPC tables only the rows that changed, with a row of zeros for each that went.
    pub(super) fn keep_differences(&self, statistics: &mut Statistics) {
        self.rpcs_by_type
            .keep_differences(&mut statistics.rpcs_by_type);
        self.rpcs_by_user
            .keep_differences(&mut statistics.rpcs_by_user);
    }

    pub(super) fn update(&mut self, mut new: Statistics) {
        let old = self.latest.take().unwrap_or_default();
        let restarted = new.controller_start_time != old.controller_start_time;
        let reset = restarted || new.since_time != old.since_time;
        self.main
            .update(old.main.as_ref(), new.main.as_ref(), reset);
        self.backfill
            .update(old.backfill.as_ref(), new.backfill.as_ref(), reset);
        let before = if restarted {
            0
        } else {
            self.heterogeneous_since_start
        };
        self.heterogeneous_since_start = before
            + rise(
                old.backfilled_heterogeneous.into(),
                new.backfilled_heterogeneous.into(),
                reset,
            );

        let by_type = self
            .rpcs_by_type
            .update(std::mem::take(&mut new.rpcs_by_type), new.time);
        let by_user = self
            .rpcs_by_user
            .update(std::mem::take(&mut new.rpcs_by_user), new.time);
        self.rpcs_by_type.leave_unattributed(by_type, by_user);
        self.rpcs_by_user.leave_unattributed(by_user, by_type);
        self.latest = Some(new);
    }
}

impl CycleCounters {
    fn update(&mut self, old: Option<&Cycles>, new: Option<&Cycles>, reset: bool) {
        let none = Cycles::default();
        let (old, Some(new)) = (old.unwrap_or(&none), new) else {
            return;
        };
        let reset = reset || new.count < old.count;
        let risen = |field: fn(&Cycles) -> u32| rise(field(old).into(), field(new).into(), reset);
        self.count += risen(|cycles| cycles.count);
        self.depth += risen(|cycles| cycles.depth_sum);
        self.tried += risen(|cycles| cycles.tried_sum);
        self.queue_length += risen(|cycles| cycles.queue_length_sum);
        self.table_size += risen(|cycles| cycles.table_size_sum);
        self.total_us += rise(old.total_us, new.total_us, reset);
        for exit in &new.exits {
            let before = old
                .exits
                .iter()
                .find(|old| old.reason == exit.reason)
                .map_or(0, |old| old.count);
            *entry(&mut self.exits, &exit.reason) += rise(before.into(), exit.count.into(), reset);
        }
    }
}

impl RpcTable {
    fn keep_differences(&self, rows: &mut Vec<Rpc>) {
        // Two uids can have one name.
        let mut new: BTreeMap<String, (u32, u64)> = BTreeMap::new();
        for row in rows.drain(..) {
            let sum = new.entry(row.name).or_default();
            *sum = (sum.0.wrapping_add(row.count), sum.1 + row.total_us);
        }
        for name in self.rows.keys() {
            entry(&mut new, name);
        }
        new.retain(|name, figures| {
            *figures
                != self
                    .rows
                    .get(name)
                    .map_or((0, 0), |row| (row.calls, row.time_us))
        });
        rows.extend(new.into_iter().map(|(name, (count, total_us))| Rpc {
            name,
            count,
            total_us,
        }));
    }

    /// Returns the calls and microseconds that were added.
    fn update(&mut self, changed: Vec<Rpc>, now: i64) -> (u64, u64) {
        // Slurm zeroes a whole table at once. Times are 64-bit, so one that fell is no wrap.
        let reset = changed.iter().any(|new| {
            self.rows
                .get(&new.name)
                .is_some_and(|old| new.total_us < old.time_us)
        });
        let mut added = (0, 0);
        for new in changed {
            let row = self.rows.entry(new.name).or_default();
            let (calls, us) = (
                rise(row.calls.into(), new.count.into(), reset),
                rise(row.time_us, new.total_us, reset),
            );
            let (total_calls, total_us) = (row.total_calls + calls, row.total_us + us);
            *row = RpcCounter {
                calls: new.count,
                time_us: new.total_us,
                total_calls,
                total_us,
                used_at: now,
            };
            added = (added.0 + calls, added.1 + us);
        }
        self.rows
            .retain(|_, row| row.calls > 0 || now - row.used_at < EXPIRY_SECONDS);
        added
    }

    fn leave_unattributed(&mut self, own: (u64, u64), other: (u64, u64)) {
        self.unattributed.total_calls += other.0.saturating_sub(own.0);
        self.unattributed.total_us += other.1.saturating_sub(own.1);
    }
}

/// How much a counter rose. A fall from the upper half of 32 bits is a wrap, and any other a reset.
fn rise(old: u64, new: u64, reset: bool) -> u64 {
    match new.checked_sub(old) {
        Some(rise) if !reset => rise,
        None if !reset && (1 << 31..1 << 32).contains(&old) => new + (1 << 32) - old,
        _ => new,
    }
}
