//! What the one writer publishes after each commit, and all that readers see. It never changes once published.

use std::{cmp::Reverse, sync::Arc};

use anyhow::Result;
use imbl::OrdMap;
use spulse_proto::{
    ingest::{Health, sender::Role},
    v1::Freshness,
};

use crate::{
    live::Cluster,
    model::{MAX_SKEW_MS, Name, now_ms},
    series::{Own, Sample},
    store::{ClusterRecord, SenderRecord, Store},
};

/// A controller that has sent no heartbeat for this long is silent.
const PATIENCE_MS: i64 = 10_000;
/// One that has kept its plugin waiting for this long is hung. The plugin asks within 5 s and reports within another.
const HUNG_MS: u64 = 8_000;
/// Data older than this is stale.
const STALE_MS: i64 = 30_000;

pub type View = OrdMap<Name, Arc<ClusterView>>;

#[derive(Clone, Default)]
pub struct ClusterView {
    pub record: ClusterRecord,
    pub state: Cluster,
    /// The senders that have sent heartbeats, by role, host and id. A host's earlier processes are left out.
    senders: OrdMap<(i32, Name, u64), Arc<SenderRecord>>,
    /// What a replay of the log since the last checkpoint would cost, in rows.
    pub weight: usize,
    /// The latest sample for time series, and how many events have come since.
    pub sample: Arc<Sample>,
    pub unsampled: usize,
    /// Why the last write failed.
    pub trouble: Option<Name>,
    /// By job id, node and step id. After a restart, nodes report them again within a minute.
    pub steps: OrdMap<(u32, Name, u32), RunningStep>,
    /// When those were last checked for nodes that have fallen silent, in minutes since the epoch.
    pub steps_checked_minute: i64,
}

/// What a step was using on one node at its last report.
#[derive(Clone, Copy)]
pub struct RunningStep {
    /// Its owner, who may not be that of the job which has its id now.
    pub uid: u32,
    pub heard_ms: i64,
    /// What its whole job holds there.
    pub job_cpus: u32,
    /// Absent until it has run for a while.
    pub cpu_load: Option<f32>,
    pub memory_bytes: u64,
    pub gpu_load: Option<f32>,
}

/// The view as of the store's last commit.
pub fn recover(store: &Store) -> Result<View> {
    let mut view = View::new();
    for record in store.clusters()? {
        let name = Name::new(&record.name);
        let replayed = store.replay(&name, i64::MAX)?;
        let mut cluster = ClusterView {
            record,
            state: replayed.cluster,
            weight: replayed.weight,
            ..ClusterView::default()
        };
        cluster.sample = Arc::new(store.sample_at(&name, i64::MAX)?.unwrap_or_default());
        let mut senders: Vec<SenderRecord> = store.senders(&name).collect::<Result<_>>()?;
        senders.retain(|sender| sender.health.is_some());
        let now_ms = now_ms();
        senders.sort_by_key(|sender| Reverse(sender.silence_ms(now_ms)));
        for sender in senders {
            cluster.heard(sender);
        }
        view.insert(name, Arc::new(cluster));
    }
    Ok(view)
}

impl ClusterView {
    /// Notes a sender's latest heartbeat, and forgets the processes on its host that have fallen silent.
    pub fn heard(&mut self, record: SenderRecord) {
        let role = record.sender.role;
        let host = Name::new(&record.sender.host);
        let of_host = (role, host.clone(), 0)..=(role, host.clone(), u64::MAX);
        let silent: Vec<_> = self
            .senders
            .range(of_host)
            .filter(|(_, other)| other.silence_ms(record.heartbeat_ms) > PATIENCE_MS)
            .map(|(key, _)| key.clone())
            .collect();
        for key in silent {
            self.senders.remove(&key);
        }
        self.senders
            .insert((role, host, record.sender.id), Arc::new(record));
    }

    /// Cloud nodes come and go under new names.
    pub fn forget_senders(&mut self, before_ms: i64) {
        let kept = self
            .senders
            .iter()
            .filter(|(_, sender)| sender.heartbeat_ms >= before_ms);
        self.senders = kept
            .map(|(key, sender)| (key.clone(), sender.clone()))
            .collect();
    }

    pub fn senders(&self, role: Role) -> impl Iterator<Item = &SenderRecord> {
        let (from, to) = (
            (role as i32, Name::default(), 0),
            (role as i32 + 1, Name::default(), 0),
        );
        self.senders.range(from..to).map(|(_, sender)| &**sender)
    }

    /// The last heartbeat of the controller that counts, and whether it is recent.
    pub fn controller(&self, now_ms: i64) -> Option<(&Health, bool)> {
        let sender = self.controller_sender(now_ms)?;
        let is_alive = sender.silence_ms(now_ms) < PATIENCE_MS;
        Some((sender.health.as_ref()?, is_alive))
    }

    fn controller_sender(&self, now_ms: i64) -> Option<&SenderRecord> {
        self.senders(Role::Controller).max_by_key(|sender| {
            let silence_ms = sender.silence_ms(now_ms);
            let in_control = sender
                .health
                .as_ref()
                .is_some_and(|health| health.in_control);
            (silence_ms < PATIENCE_MS, in_control, Reverse(silence_ms))
        })
    }

    /// Says so if the controller's clock and ours are too far apart for the times that we show to be right.
    fn clock_trouble(&self, now_ms: i64) -> Option<String> {
        let sender = self.controller_sender(now_ms)?;
        let ahead_ms = sender.clock_ahead_ms()?;
        let is_alive = sender.silence_ms(now_ms) < PATIENCE_MS;
        if !is_alive || ahead_ms.saturating_abs() <= MAX_SKEW_MS {
            return None;
        }
        let seconds = ahead_ms.unsigned_abs() / 1000;
        let direction = if ahead_ms > 0 { "ahead of" } else { "behind" };
        Some(format!(
            "the controller's clock is {seconds} s {direction} the daemon's, so times are wrong. Set both with NTP"
        ))
    }

    pub fn own(&self, now_ms: i64) -> Own {
        let sweep_period_ms = self
            .controller(now_ms)
            .map_or(0, |(health, _)| health.sweep_period_ms);
        Own {
            totals: self.record.totals,
            events_received: self.record.events_received,
            sweep_period_ms,
        }
    }

    fn has_only_nodes(&self) -> bool {
        let has = |role| self.senders(role).next().is_some();
        self.state.time_ms == 0
            && !has(Role::Controller)
            && (has(Role::Node) || self.record.steps_since_ms > 0)
    }

    pub fn freshness(&self, now_ms: i64) -> Freshness {
        let health = self
            .controller(now_ms)
            .filter(|(_, alive)| *alive)
            .map(|(health, _)| health);
        let controller = match health {
            None if self.has_only_nodes() => "absent",
            None => "silent",
            Some(health) if !health.in_control => "standby",
            Some(health) if health.blind => "blind",
            Some(health) if health.blocked_ms >= HUNG_MS => "hung",
            Some(_) => "up",
        };
        let current_at_ms = Some(self.record.current_at_ms)
            .filter(|time| *time > 0)
            .unwrap_or(self.state.time_ms);
        let age_ms = if current_at_ms > 0 {
            // A time from before our clock was set back must not pass for the present.
            (now_ms - current_at_ms).abs()
        } else {
            0
        };
        let plugin_trouble = health.map(|health| health.trouble.clone());
        let trouble = (self.trouble.as_deref().map(str::to_owned))
            .or(plugin_trouble.filter(|trouble| !trouble.is_empty()))
            .or_else(|| self.clock_trouble(now_ms));
        let freshness = Freshness {
            cluster: self.record.name.clone(),
            controller: controller.into(),
            age_seconds: age_ms as f64 / 1000.0,
            stale: controller != "up" || age_ms > STALE_MS || self.record.controller.is_none(),
            trouble: trouble.unwrap_or_default(),
            possibly_incomplete: false,
        };
        qualified(freshness, self.state.settings.polled)
    }
}

/// Adds a warning if the answer covers a time that was `polled`.
pub fn qualified(mut freshness: Freshness, polled: bool) -> Freshness {
    const WARNING: &str =
        "possibly incomplete: short jobs may have been missed while the plugin polled Slurm";
    if polled && !freshness.possibly_incomplete {
        freshness.possibly_incomplete = true;
        freshness.trouble = format!(
            "{WARNING}{}{}",
            if freshness.trouble.is_empty() {
                ""
            } else {
                "; "
            },
            freshness.trouble
        );
    }
    freshness
}

#[cfg(test)]
mod tests {
    use spulse_proto::ingest::Sender;

    use super::*;

    #[test]
    fn a_controller_that_dies_or_hangs_is_down_within_15_seconds() {
        let state = |heartbeat_ms, blocked_ms, now_ms| {
            let (mut view, sender) = (
                ClusterView::default(),
                Sender {
                    role: Role::Controller.into(),
                    ..Sender::default()
                },
            );
            let health = Some(Health {
                in_control: true,
                blocked_ms,
                ..Health::default()
            });
            view.heard(SenderRecord {
                sender,
                health,
                heartbeat_ms,
                ..SenderRecord::default()
            });
            view.freshness(now_ms).controller
        };
        assert_eq!([state(0, 0, 5_000), state(0, 0, 15_000)], ["up", "silent"]);
        // At worst it hangs just after an answer, is asked again 5 s later, and its last heartbeat is a second old.
        assert_eq!(
            [state(9_000, 4_000, 10_000), state(14_000, 9_000, 15_000)],
            ["up", "hung"]
        );
    }

    #[test]
    fn polled_periods_are_remembered() {
        let mut record = ClusterRecord::default();
        for (polling, time) in [
            (false, 5),
            (true, 10),
            (true, 15),
            (false, 20),
            (false, 25),
            (true, 30),
        ] {
            record.note_polling(polling, time);
        }
        let periods = [(0, 9), (0, 10), (12, 13), (20, 29), (21, 29), (99, 100)];
        assert_eq!(
            periods.map(|(from, to)| record.was_polled(from, to)),
            [false, true, true, true, false, true]
        );
    }
}
