//! Spaces a sweep's passes so that it holds locks for no more than its share of the time.

use std::time::{Duration, Instant};

const SHORTEST_PERIOD: Duration = Duration::from_millis(500);
const SHORTEST_IDLE_PERIOD: Duration = Duration::from_secs(1);
/// Some changes don't move Slurm's stamps, so passes go on without them, this many times further apart.
const IDLE_FACTOR: u32 = 5;

pub struct Pace {
    pub share: f64,
    /// The lock time of the last three passes. The least is what looking costs: the rest went on copying changes,
    /// which is work that no wait would save.
    costs: [Duration; 3],
    /// When the last pass began, also in seconds since the epoch.
    last: Option<(Instant, i64)>,
}

impl Pace {
    /// `share` is the fraction of time for which locks may be held while things change.
    pub fn new(share: f64) -> Self {
        Self {
            share,
            costs: Default::default(),
            last: None,
        }
    }

    /// The time between passes while things change.
    pub fn period(&self) -> Duration {
        self.cost().div_f64(self.share)
    }

    /// The part of its share that it needs, which on a small cluster is little.
    pub fn used(&self) -> f64 {
        self.cost().div_duration_f64(self.wait(true))
    }

    fn cost(&self) -> Duration {
        self.costs
            .into_iter()
            .filter(|cost| !cost.is_zero())
            .min()
            .unwrap_or_default()
    }

    /// `stamp` is when Slurm says that something last changed. It counts whole seconds, so its own second counts too.
    pub fn due(&self, now: Instant, stamp: i64) -> bool {
        self.last
            .is_none_or(|(began, second)| now - began >= self.wait(stamp >= second))
    }

    pub fn wait(&self, changing: bool) -> Duration {
        if changing {
            self.period().max(SHORTEST_PERIOD)
        } else {
            (self.period() * IDLE_FACTOR).max(SHORTEST_IDLE_PERIOD)
        }
    }

    pub fn record(&mut self, began: (Instant, i64), cost: Duration) {
        self.costs = [self.costs[1], self.costs[2], cost];
        self.last = Some(began);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_to_its_share_and_slows_when_idle() {
        let (start, mut pace) = (Instant::now(), Pace::new(0.001));
        assert!(pace.due(start, 0));
        for cost_ms in [200, 4, 90] {
            pace.record((start, 100), Duration::from_millis(cost_ms));
        }
        let due = |seconds, stamp| pace.due(start + Duration::from_secs(seconds), stamp);
        assert_eq!(
            [due(3, 100), due(5, 100), due(19, 99), due(21, 99)],
            [false, true, false, true]
        );
        assert_eq!(pace.used(), 0.001);
        pace.record((start, 100), Duration::from_micros(50));
        assert_eq!(pace.used(), 0.0001);
    }
}
