//! The one process per slurmd that measures its steps and sends the reports. It lives as long as slurmd does.

mod followed;

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use followed::Followed;
use spulse_proto::ingest::{Event, Health, Sender, StepUsage, event::Kind, sender::Role};

use super::{gpu, note, processes::Census};
use crate::{
    directory,
    options::Options,
    slurm::{
        Release,
        process::{self, Lifeline},
        spank::Slurmd,
    },
    spool::{Room, Spool, segment::create_folder},
    status::{self, Topic, now_ms},
    uplink,
};

/// A step is sampled fifty times in its life so far, within these bounds, so that what follows the last sample is small.
const SAMPLE_PERIODS: (Duration, Duration) = (Duration::from_millis(40), Duration::from_secs(5));
const GPU_PERIODS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(10));
/// However many processes the steps have, sampling takes at most one part in this many of one CPU.
const THRIFT: u32 = 50;
const HEARTBEAT_EVERY: Duration = Duration::from_secs(60);
/// A cloud node may be about to vanish, so the last reports get this long to be delivered.
const FAREWELL: Duration = Duration::from_secs(2);
/// Notes may have piled up while there was no agent.
const NEW_NOTES_PER_ROUND: usize = 1000;

struct Agent {
    slurmd: Slurmd,
    folder: PathBuf,
    spool: Arc<Spool>,
    running: BTreeMap<PathBuf, Followed>,
    /// The notes of steps that are over, each until the spool has kept the event with this number.
    over: BTreeMap<PathBuf, u64>,
    census: Census,
    probe: gpu::Probe,
    sampled: Instant,
    sampling_cost: Duration,
}

pub fn start(slurmd: Slurmd, cluster: String, words: &[String]) {
    if let Err(error) = process::detach(c"spulse-node", |lifeline| {
        run(slurmd, cluster, words, lifeline)
    }) {
        status::raise(
            Topic::Panic,
            format!("can't start spulse-node: {error}. Usage waits until slurmd restarts"),
        );
    }
}

fn run(slurmd: Slurmd, cluster: String, words: &[String], mut lifeline: Lifeline) {
    let (options, problems) = Options::parse(words.iter().map(String::as_str));
    if !problems.is_empty() {
        status::raise(
            Topic::Options,
            format!(
                "in plugstack.conf, {}. Mend it and restart slurmd",
                problems.join("; ")
            ),
        );
    }
    let folder = note::folder(&slurmd);
    let Some(_turn) = take_turn(&folder, &lifeline) else {
        return;
    };
    let idle = Duration::from_secs(if lifeline.watch(&folder) { 10 } else { 1 });

    let sender = Sender {
        cluster,
        host: slurmd.node.clone(),
        role: Role::Node.into(),
        id: status::random(),
    };
    let spool_folder = options
        .spool
        .clone()
        .unwrap_or_else(|| slurmd.spool_folder.join("spulse"));
    let spool = Arc::new(Spool::new(spool_folder, options.spool_limit, sender));
    uplink::start(
        options,
        spool.clone(),
        Arc::new(Heart {
            spool: spool.clone(),
            beat: Mutex::default(),
        }),
    );
    let mut agent = Agent {
        slurmd,
        folder,
        spool,
        running: BTreeMap::new(),
        over: BTreeMap::new(),
        census: Census::default(),
        probe: gpu::Probe::default(),
        sampled: Instant::now(),
        sampling_cost: Duration::ZERO,
    };
    while lifeline.wait(agent.round(false).unwrap_or(idle)) {
        // A burst of launches is one round's work.
        thread::sleep(Duration::from_millis(5));
    }
    agent.round(true);
    let (left, last) = (Instant::now(), agent.spool.append(Vec::new()));
    while agent.spool.acknowledged() < last && left.elapsed() < FAREWELL {
        thread::sleep(Duration::from_millis(20));
    }
    agent.remove_kept_notes();
}

/// The previous slurmd's agent may still be saying farewell. `None` if ours has gone meanwhile.
fn take_turn(folder: &Path, lifeline: &Lifeline) -> Option<File> {
    loop {
        match create_folder(folder).and_then(|()| File::open(folder)) {
            Ok(turn) if !matches!(turn.try_lock(), Err(fs::TryLockError::WouldBlock)) => {
                return Some(turn);
            }
            Ok(_) => {}
            Err(error) => status::raise(
                Topic::Disk,
                format!(
                    "can't make {}: {error}. No usage is measured",
                    folder.display()
                ),
            ),
        }
        lifeline.wait(Duration::from_millis(200)).then_some(())?;
    }
}

impl Agent {
    /// Returns how soon the next round is due, if there is anything to wait for.
    fn round(&mut self, last: bool) -> Option<Duration> {
        self.spool.watch_keeper();
        self.remove_kept_notes();
        let backlog = self.follow_new_notes();
        self.running.values_mut().for_each(Followed::refresh);
        if last
            || self
                .sample_period()
                .is_some_and(|period| self.sampled.elapsed() >= period)
        {
            self.sample();
        }
        self.sample_gpus();
        self.report(last);
        let sample = self
            .sample_period()
            .map(|period| period.saturating_sub(self.sampled.elapsed()));
        let chores = (backlog || self.probe.is_out() || !self.over.is_empty())
            .then_some(Duration::from_millis(250));
        sample
            .into_iter()
            .chain(chores)
            .chain(
                self.running
                    .values()
                    .any(Followed::is_over)
                    .then_some(SAMPLE_PERIODS.1),
            )
            .min()
    }

    /// Returns whether more are waiting.
    fn follow_new_notes(&mut self) -> bool {
        if self.spool.room() == Room::Nothing {
            return true;
        }
        let paths = fs::read_dir(&self.folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let new = paths.filter(|path| {
            path.extension()
                .is_some_and(|extension| extension == note::EXTENSION)
        });
        let new =
            new.filter(|path| !self.running.contains_key(path) && !self.over.contains_key(path));
        let new: Vec<_> = new.take(NEW_NOTES_PER_ROUND).collect();
        let backlog = new.len() == NEW_NOTES_PER_ROUND;
        for path in new {
            let Some(mut step) = Followed::open(&path, &self.slurmd) else {
                continue;
            };
            let usage = &mut step.meter.usage;
            usage.user = directory::user_name(usage.uid);
            self.running.insert(path, step);
        }
        backlog
    }

    /// The youngest running step's age among those that are `wanted`.
    fn youngest(&self, wanted: impl Fn(&Followed) -> bool) -> Option<Duration> {
        let steps = self
            .running
            .values()
            .filter(|step| !step.is_over() && wanted(step));
        let start_ms = steps.map(|step| step.meter.usage.start_ms).max()?;
        Some(Duration::from_millis((now_ms() - start_ms).max(0) as u64))
    }

    fn sample_period(&self) -> Option<Duration> {
        Some(
            (self.youngest(|_| true)? / 50)
                .clamp(SAMPLE_PERIODS.0, SAMPLE_PERIODS.1)
                .max(self.sampling_cost * THRIFT),
        )
    }

    /// All steps are sampled together, since a job's memory is that of its steps at one moment.
    fn sample(&mut self) {
        let began = process::thread_time();
        let mut steps: Vec<_> = self
            .running
            .values_mut()
            .filter(|step| !step.is_over())
            .collect();
        self.census.take(
            &mut steps
                .iter_mut()
                .map(|step| &mut step.family)
                .collect::<Vec<_>>(),
        );
        let mut jobs = HashMap::<u32, u64>::default();
        for step in &mut steps {
            step.sample();
            *jobs.entry(step.meter.usage.job_id).or_default() += step.meter.usage.memory_bytes;
        }
        for Followed { meter, .. } in steps {
            meter.usage.job_peak_memory_bytes = meter
                .usage
                .job_peak_memory_bytes
                .max(jobs[&meter.usage.job_id]);
        }
        // One costly round, such as the first, must not leave a long gap.
        self.sampling_cost = (self.sampling_cost * 7 + (process::thread_time() - began)) / 8;
        self.sampled = Instant::now();
    }

    fn sample_gpus(&mut self) {
        if let Some(devices) = self.probe.answer() {
            for step in self.running.values_mut().filter(|step| !step.is_over()) {
                step.sample_gpus(&devices);
            }
        }
        if let Some(age) = self.youngest(Followed::may_use_gpus) {
            self.probe
                .ask((age / 50).clamp(GPU_PERIODS.0, GPU_PERIODS.1));
        }
    }

    /// When the spool is short of room, ends still go in, and wait in their notes once it has none.
    fn report(&mut self, everything: bool) {
        let room = self.spool.room();
        let (mut reports, mut ended) = (Vec::<StepUsage>::new(), Vec::new());
        for (path, step) in &mut self.running {
            if step.is_over() && room != Room::Nothing {
                reports.push(step.finish());
                ended.push(path.clone());
            } else if everything || step.is_due() {
                reports.extend(Some(step.report(path)).filter(|_| room == Room::Everything));
            }
        }
        let event = |usage: StepUsage| Event {
            time_ms: usage.time_ms,
            kind: Some(Kind::StepUsage(usage)),
        };
        let number = self.spool.append(reports.into_iter().map(event).collect());
        for path in ended {
            self.running.remove(&path);
            self.over.insert(path, number);
        }
    }

    fn remove_kept_notes(&mut self) {
        let kept = self.spool.kept();
        self.over
            .retain(|path, number| *number > kept || !followed::remove(path));
    }
}

struct Heart {
    spool: Arc<Spool>,
    beat: Mutex<Option<Instant>>,
}

impl uplink::Client for Heart {
    /// Ten thousand nodes must not each speak every second.
    fn health(&self) -> Option<Health> {
        let mut beat = status::lock(&self.beat);
        if beat.is_some_and(|beat| beat.elapsed() < HEARTBEAT_EVERY) {
            return None;
        }
        *beat = Some(Instant::now());
        Some(Health {
            time_ms: now_ms(),
            layout_ok: true,
            trouble: status::trouble(),
            plugin_version: env!("CARGO_PKG_VERSION").into(),
            slurm_version: Release::running().to_string(),
            spool_bytes: self.spool.depth(),
            totals: Some(status::totals()),
            ..Health::default()
        })
    }

    fn snapshot_wanted(&self) {}
}
