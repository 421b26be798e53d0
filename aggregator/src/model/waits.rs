//! What Slurm's reason codes mean, and how a job's wait divides among them.

use spulse_history::Waited;
use spulse_proto::v1::WaitSplit;

use super::{Job, job_state};

/// A job that is first seen this soon after its submission is taken to have had the same reason all along.
const FIRST_SIGHT_SECONDS: i64 = 60;

/// Slurm gives a requeued job a begin time, so that its old credential expires first. That takes two minutes by
/// default. A begin time more than this far from the requeue is taken to be one that somebody chose.
const REQUEUE_PAUSE_SECONDS: i64 = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Cause {
    /// Behind other jobs, or not looked at yet.
    Priority = 0,
    Resources = 1,
    Held = 2,
    Dependency = 3,
    Limit = 4,
}

impl Cause {
    pub fn of(reason: &str) -> Self {
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| reason.starts_with(prefix));
        match reason {
            "Priority" | "None" | "" | "SchedDefer" | "FedJobLock" => Cause::Priority,
            "Resources" | "MaxPoweredUpNodes" => Cause::Resources,
            "BeginTime" | "ReservationDeleted" | "JobLaunchFailure" => Cause::Held,
            _ if starts(&["JobHeld", "JobHold"]) => Cause::Held,
            _ if starts(&["Dependency"]) => Cause::Dependency,
            _ if starts(&["QOS", "Assoc", "Max", "Account", "Invalid"])
                || reason.ends_with("Limit") =>
            {
                Cause::Limit
            }
            _ => Cause::Resources,
        }
    }

    /// Whether only other jobs and the state of the nodes keep a job with this cause from starting.
    pub fn is_ready(self) -> bool {
        matches!(self, Cause::Priority | Cause::Resources)
    }
}

/// An attempt's wait: the seconds of each cause up to `since`, and the cause from then on.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Waits {
    #[prost(int64, tag = "1")]
    pub since: i64,
    #[prost(enumeration = "Cause", tag = "2")]
    pub cause: i32,
    #[prost(uint32, tag = "3")]
    priority: u32,
    #[prost(uint32, tag = "4")]
    resources: u32,
    #[prost(uint32, tag = "5")]
    held: u32,
    #[prost(uint32, tag = "6")]
    dependency: u32,
    #[prost(uint32, tag = "7")]
    limit: u32,
}

impl Waits {
    /// The seconds of each [`Cause`], in its order.
    fn parts(&mut self) -> [&mut u32; 5] {
        [
            &mut self.priority,
            &mut self.resources,
            &mut self.held,
            &mut self.dependency,
            &mut self.limit,
        ]
    }

    fn turn(&mut self, cause: Cause, time: i64) {
        let (seconds, before) = (
            (time - self.since).clamp(0, u32::MAX.into()) as u32,
            self.cause(),
        );
        let part = &mut *self.parts()[before as usize];
        *part = part.saturating_add(seconds);
        self.since = self.since.max(time);
        self.set_cause(cause);
    }

    /// Slurm records when a hold or dependency ended, which is more exact than when a sweep noticed.
    fn release(&mut self, eligible_time: i64, cause: Cause, time: i64) {
        if matches!(self.cause(), Cause::Held | Cause::Dependency)
            && (self.since + 1..time).contains(&eligible_time)
        {
            self.turn(cause, eligible_time);
        }
    }
}

impl Job {
    /// Carries on the wait of the job's earlier row, or of the array that it was pending in.
    pub fn inherit_waits(&mut self, before: Option<&Job>, now: i64) {
        let submitted = self.row.submit_time;
        if let Some(before) = before.filter(|before| before.row.submit_time == submitted) {
            self.waits = before.waits;
            return self.note_reason(now);
        }
        let seen = self.wait_end(now);
        self.waits = Waits {
            since: if seen - submitted <= FIRST_SIGHT_SECONDS {
                submitted
            } else {
                seen
            },
            ..Waits::default()
        };
        if self.is_waiting() && !self.has_started() {
            self.waits.set_cause(self.cause_of_wait());
        }
    }

    /// To be called when the reason may have changed.
    pub fn note_reason(&mut self, now: i64) {
        let cause = self.cause_of_wait();
        if self.is_waiting() && !self.has_started() && cause != self.waits.cause() {
            if cause.is_ready() {
                self.waits.release(self.row.eligible_time, cause, now);
            }
            if cause != self.waits.cause() {
                self.waits.turn(cause, now);
            }
        }
    }

    /// Whether the job only sits out the pause that Slurm puts after every requeue.
    pub fn is_paused_after_requeue(&self) -> bool {
        self.row.restart_count > 0
            && self.reason == "BeginTime"
            && self.row.eligible_time - self.row.submit_time <= REQUEUE_PAUSE_SECONDS
    }

    /// The part of its wait that the present moment counts under.
    fn cause_of_wait(&self) -> Cause {
        if self.is_paused_after_requeue() {
            Cause::Priority
        } else {
            Cause::of(&self.reason)
        }
    }

    /// When holds, dependencies and its begin time let it run, for a job that they do.
    pub fn eligible_since(&self) -> i64 {
        self.row.eligible_time.max(self.row.submit_time)
    }

    fn wait_end(&self, now: i64) -> i64 {
        match self.row.end_time {
            _ if self.has_started() => self.row.start_time,
            end if end > 0 && job_state::is_finished(self.row.state) => end,
            _ => now,
        }
    }

    /// The wait up to the start or, with none yet, to `now`.
    pub fn wait_split(&self, now: i64) -> WaitSplit {
        let (mut waits, end) = (self.waits, self.wait_end(now));
        if self.has_started() {
            waits.release(self.row.eligible_time, Cause::Priority, end);
        }
        waits.turn(Cause::Priority, end);
        // A reason can be heard a moment after the start that ended it.
        let total_seconds = (end - self.row.submit_time).max(0) as u64;
        let mut left = total_seconds;
        let [limit, dependency, held, resources, priority] = [4, 3, 2, 1, 0].map(|cause| {
            let seconds = left.min((*waits.parts()[cause]).into());
            left -= seconds;
            seconds
        });
        WaitSplit {
            total_seconds,
            held_seconds: held,
            dependency_seconds: dependency,
            limit_seconds: limit,
            priority_seconds: priority,
            resources_seconds: resources,
            unobserved_seconds: left,
        }
    }

    /// For the history: absent unless the whole wait was watched. What follows a resize has not waited.
    pub fn waited(&self, now: i64) -> Option<Waited> {
        let split = Some(self.wait_split(now)).filter(|split| split.unobserved_seconds == 0);
        split
            .filter(|_| self.progress.resized_at == 0)
            .map(|split| Waited {
                held: split.held_seconds as u32,
                dependency: split.dependency_seconds as u32,
                limit: split.limit_seconds as u32,
                priority: split.priority_seconds as u32,
                resources: split.resources_seconds as u32,
            })
    }
}
