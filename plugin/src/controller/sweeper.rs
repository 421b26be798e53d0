//! The thread that reads Slurm's memory: which pass runs when, and how a snapshot is made of them.

use std::{
    mem,
    sync::atomic::Ordering::Relaxed,
    thread,
    time::{Duration, Instant},
};

use spulse_proto::ingest::{Gap, Mark, Slurmdbd, event::Kind};

use super::{
    Side, accounting::AccountingSweep, channel::Message, jobs::JobSweep, nodes::NodeSweep,
    pace::Pace, tables::TableSweep,
};
use crate::{
    slurm::{Controller, Halt, os},
    status,
};

const TICK: Duration = Duration::from_millis(100);
/// Slurm's locks prefer readers, so writers need a gap between our slices.
const BETWEEN_SLICES: Duration = Duration::from_micros(200);
/// The share of the time for which the passes together may hold locks. It leaves room under 0.2% for passes that cost
/// more than the last ones did. The jobs get what the others do not use of theirs.
const ALL_SHARES: f64 = 0.0018;
const NODE_SHARE: f64 = 0.0002;
const TABLE_SHARE: f64 = 0.0001;
const ACCOUNTING_SHARE: f64 = 0.0001;
/// Higher, since someone who is no longer an operator must soon stop seeing everything.
const PRIVILEGE_SHARE: f64 = 0.0003;
/// For the public API, by the time that its calls take, of which the lock time is a part.
const POLL_SHARE: f64 = 0.009;
/// However often the aggregator asks, snapshots take no more than this.
const SNAPSHOT_SHARE: f64 = 0.01;

/// What a pass needs.
#[derive(Clone, Copy)]
pub struct Sweep<'a> {
    side: &'a Side,
    pub controller: &'a Controller,
    term: u64,
}

impl Sweep<'_> {
    /// Comes before each slice. It leaves a gap for writers, and waits until the slice's rows will have room.
    pub fn pause(&self) -> Result<(), Halt> {
        thread::sleep(BETWEEN_SLICES);
        self.wait_for_room()
    }

    fn wait_for_room(&self) -> Result<(), Halt> {
        while self.controller.term() == Some(self.term) {
            if self.side.channel.is_calm() && !self.side.spool.congested() {
                return Ok(());
            }
            thread::sleep(Duration::from_millis(10));
        }
        Err(Halt::Pause)
    }

    pub fn slurmdbd(&self) -> Slurmdbd {
        self.side.slurmdbd.get()
    }

    pub fn push(&self, message: Message) {
        self.side.channel.push(message);
    }

    pub fn emit(&self, events: impl IntoIterator<Item = Kind>) -> Result<(), Halt> {
        let mut events = events.into_iter().peekable();
        while events.peek().is_some() {
            self.wait_for_room()?;
            self.push(Message::Events(events.by_ref().take(256).collect()));
        }
        Ok(())
    }
}

/// What has been sent. A snapshot begins by forgetting it.
#[derive(Default)]
struct Sent {
    jobs: JobSweep,
    nodes: NodeSweep,
    tables: TableSweep,
    accounting: AccountingSweep,
}

struct Sweeper {
    sent: Sent,
    jobs: Pace,
    nodes: Pace,
    tables: Pace,
    privileges: Pace,
    accounting: Pace,
    poll: Pace,
    /// The term of the last complete snapshot. Without one, what has been sent is unknown.
    snapshot_term: Option<u64>,
    /// When the last tick that ran to its end began. Until then, the end hook was reporting too.
    watched_ms: Option<i64>,
    next_snapshot: Instant,
    /// A change of privileges forces a pass over the associations, but those are spaced as snapshots are.
    new_privileges: bool,
    next_forced: Instant,
    edits: u64,
}

pub fn run(side: &Side, controller: &Controller) {
    let mut sweeper = Sweeper {
        sent: Sent::default(),
        jobs: Pace::new(ALL_SHARES),
        nodes: Pace::new(NODE_SHARE),
        tables: Pace::new(TABLE_SHARE),
        privileges: Pace::new(PRIVILEGE_SHARE),
        accounting: Pace::new(ACCOUNTING_SHARE),
        poll: Pace::new(POLL_SHARE),
        snapshot_term: None,
        watched_ms: None,
        next_snapshot: Instant::now(),
        new_privileges: false,
        next_forced: Instant::now(),
        edits: 0,
    };
    loop {
        if controller.term().is_none() {
            // The term stays the same through a time in which the plugin is disabled.
            sweeper.snapshot_term = None;
        }
        // Slurm loads us halfway through reading its state. Once it answers a request, that is over.
        if let Some(term) = controller
            .term()
            .filter(|&term| side.watch.has_answered(term))
            && let Err(halt) = sweeper.tick(Sweep {
                side,
                controller,
                term,
            })
        {
            sweeper.snapshot_term = None;
            if let (Halt::Layout(cause), true) = (halt, controller.layout.ok()) {
                controller.layout.condemn();
                super::mismatch(
                    &cause,
                    "Rows come from Slurm's public API meanwhile, which may miss short jobs",
                );
            }
        }
        thread::sleep(TICK);
    }
}

impl Sweeper {
    fn tick(&mut self, sweep: Sweep) -> Result<(), Halt> {
        let (side, controller, began) = (sweep.side, sweep.controller, Instant::now());
        let began_ms = status::now_ms();
        let reading = controller.layout.ok();
        // A kind of record that does not exist yet can't be checked, and has no rows either.
        let (nodes, jobs) = if reading {
            (controller.check_nodes()?, controller.check_jobs()?)
        } else {
            (false, false)
        };

        let may_begin = began >= self.next_snapshot;
        let snapshot =
            may_begin && (side.snapshots.take() | (self.snapshot_term != Some(sweep.term)));
        let meter = Meter::start();
        if snapshot {
            self.sent = Sent {
                jobs: mem::take(&mut self.sent.jobs).forget(),
                ..Sent::default()
            };
            self.next_snapshot = began + Duration::from_secs(1);
            // After the plugin was disabled or Slurm was not in control, jobs may have ended unreported.
            let was_interrupted = self.snapshot_term != Some(sweep.term);
            if let Some(since_ms) = self.watched_ms.filter(|_| was_interrupted) {
                sweep.emit([Kind::Gap(Gap {
                    since_ms,
                    only_ends: false,
                })])?;
            }
            sweep.emit([Kind::SnapshotBegin(Mark {})])?;
            self.sent.tables.cluster(sweep)?;
        } else if self.snapshot_term != Some(sweep.term) {
            return Ok(());
        }

        let others = [
            &self.nodes,
            &self.tables,
            &self.privileges,
            &self.accounting,
        ];
        self.jobs.share = ALL_SHARES - others.map(Pace::used).iter().sum::<f64>();
        let sent = &mut self.sent;
        sent.tables.slurmdbd(sweep)?;
        sent.jobs
            .look_again(mem::take(&mut *status::lock(&side.ended)));
        let (job_stamp, node_stamp) = (controller.last_job_update(), controller.last_node_update());
        let any_stamp = job_stamp.max(node_stamp);
        if reading {
            paced(&mut self.tables, snapshot, any_stamp, || {
                sent.tables.cluster(sweep)?;
                sent.tables.small(sweep, controller.tables()?)
            })?;
            paced(&mut self.nodes, snapshot, node_stamp, || {
                if nodes {
                    sent.nodes.pass(sweep)
                } else {
                    Ok(())
                }
            })?;
            // The scheduler moves the jobs' stamp whenever it looks at the queue. A start moves the nodes' too,
            // and a user's edit shows in the count of requests.
            let edits = side.watch.edits();
            sent.jobs.calm &= mem::replace(&mut self.edits, edits) == edits;
            let calm = self.jobs.due(began, job_stamp) && sent.jobs.is_calm(sweep)?;
            let job_stamp = if calm { node_stamp } else { job_stamp };
            paced(&mut self.jobs, snapshot, job_stamp, || {
                if jobs { sent.jobs.pass(sweep) } else { Ok(()) }
            })?;
        } else if snapshot || self.poll.due(began, any_stamp) {
            let (asked, poll) = (now(), controller.poll()?);
            self.poll.record(asked, asked.0.elapsed());
            sent.tables.cluster(sweep)?;
            sent.tables.small(sweep, poll.tables())?;
            sent.nodes.polled(sweep, &poll)?;
            sent.jobs.polled(sweep, &poll)?;
        }
        // Nothing stamps a change of fair share or of a limit.
        let changed = &mut self.new_privileges;
        paced(&mut self.privileges, snapshot, i64::MAX, || {
            sent.accounting.privileges(sweep).map(|new| *changed |= new)
        })?;
        let (forced, forced_meter) = (
            snapshot || self.new_privileges && began >= self.next_forced,
            Meter::start(),
        );
        paced(&mut self.accounting, forced, i64::MAX, || {
            sent.accounting.pass(sweep)
        })?;
        if forced {
            (self.new_privileges, self.next_forced) =
                (false, began + forced_meter.cost().div_f64(SNAPSHOT_SHARE));
        }
        let period = if reading {
            self.jobs.wait(!sent.jobs.calm)
        } else {
            self.poll.wait(true)
        };
        side.sweep_period_ms
            .store(period.as_millis() as u64, Relaxed);

        if snapshot {
            sweep.emit([Kind::SnapshotEnd(Mark {})])?;
            self.snapshot_term = Some(sweep.term);
            let cost = if reading {
                meter.cost()
            } else {
                began.elapsed()
            };
            self.next_snapshot = self.next_snapshot.max(began + cost.div_f64(SNAPSHOT_SHARE));
        }
        self.watched_ms = Some(began_ms);
        Ok(())
    }
}

/// Runs a pass if it is due, or part of a snapshot. That copies every row, which says nothing of the next pass's cost.
fn paced(
    pace: &mut Pace,
    snapshot: bool,
    stamp: i64,
    pass: impl FnOnce() -> Result<(), Halt>,
) -> Result<(), Halt> {
    let began = now();
    if snapshot || pace.due(began.0, stamp) {
        let meter = Meter::start();
        pass()?;
        pace.record(
            began,
            if snapshot {
                Duration::ZERO
            } else {
                meter.cost()
            },
        );
    }
    Ok(())
}

/// Also in seconds, to compare with Slurm's stamps. Their clock is coarse, and can lag ours by a few milliseconds.
fn now() -> (Instant, i64) {
    (Instant::now(), (status::now_ms() - 20) / 1000)
}

struct Meter {
    lock_ns: u64,
    cpu: Duration,
}

impl Meter {
    fn start() -> Self {
        Self {
            lock_ns: status::LOCK_NS.get(),
            cpu: os::thread_time(),
        }
    }

    /// Lock time, but no more than CPU time: being preempted during a hold must not put the next pass off for minutes.
    fn cost(&self) -> Duration {
        Duration::from_nanos(status::LOCK_NS.get() - self.lock_ns).min(os::thread_time() - self.cpu)
    }
}
