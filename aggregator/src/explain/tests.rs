//! Events through the writer, explanations out: the cases that need hours, or many jobs.

use proptest::prelude::*;
use spulse_proto::{
    ingest::{Event, JobRow, NodeRow, PartitionRow, Reasons, Statistics, event::Kind},
    v1::{
        ExplainJobRequest, ExplainQueueRequest, JobExplanation, LoopAnalysis, PartitionDiagnosis,
        SchedulerAnalysis, Scope, SeriesRequest, TimeSeries,
    },
};
use tempfile::TempDir;

use crate::{
    engine::Engine,
    ingest::tests::{at, batch, open, send},
    live::{
        Cluster,
        tests::{
            rows::*,
            simulator::{Simulation, config, steps},
        },
    },
    model::{job_state::COMPLETED, node_flag, now_ms},
    query::Viewer,
};

/// One node of four CPUs, heard from every half minute. Times are seconds from its first event.
struct Site {
    engine: Engine,
    events: Vec<Event>,
    sent: usize,
    zero: i64,
    time: i64,
    _dir: TempDir,
}

fn n1(flags: u32) -> Kind {
    Kind::Node(NodeRow {
        partitions: vec!["main".into()],
        state: 3 | flags,
        ..node("n1")
    })
}

impl Site {
    fn new(days_ago: i64) -> Self {
        let (dir, zero) = (
            tempfile::tempdir().unwrap(),
            (now_ms() / 1000 / 86_400 - days_ago) * 86_400,
        );
        let partition = Kind::Partition(PartitionRow {
            name: "main".into(),
            state: "UP".into(),
            ..Default::default()
        });
        let events = at(
            zero,
            [
                SNAPSHOT_BEGIN,
                partition,
                n1(0),
                SNAPSHOT_END,
                Kind::Statistics(Statistics::default()),
            ],
        );
        Site {
            engine: open(dir.path(), |_| {}),
            events,
            sent: 0,
            zero,
            time: 0,
            _dir: dir,
        }
    }

    fn at(&mut self, time: i64, kinds: impl IntoIterator<Item = Kind>) {
        for beat in (self.time + 30..time).step_by(30) {
            self.events.extend(at(
                self.zero + beat,
                [Kind::Statistics(Statistics::default())],
            ));
        }
        self.time = time;
        self.events.extend(at(
            self.zero + time,
            kinds
                .into_iter()
                .chain([Kind::Statistics(Statistics::default())]),
        ));
        send(
            &self.engine,
            batch(1, self.sent as u64 + 1, &self.events[self.sent..]),
        )
        .unwrap();
        self.sent = self.events.len();
    }

    fn pending(&self, id: u32, submitted: i64, reason: &str) -> JobRow {
        JobRow {
            reason: reason.into(),
            ..pending(id, self.zero + submitted)
        }
    }

    fn scope(&self) -> Option<Scope> {
        Some(Scope {
            clusters: Vec::new(),
            at_time: self.zero + self.time,
        })
    }

    fn why(&self, id: &str) -> JobExplanation {
        let request = ExplainJobRequest {
            scope: self.scope(),
            id: id.into(),
            submit_time: 0,
        };
        self.engine
            .query
            .explain_job(&Viewer::Admin, request)
            .unwrap()
            .jobs
            .remove(0)
    }

    fn queue(&self) -> PartitionDiagnosis {
        let request = ExplainQueueRequest {
            scope: self.scope(),
            partitions: Vec::new(),
        };
        self.engine
            .query
            .explain_queue(&Viewer::Admin, request)
            .unwrap()
            .partitions
            .remove(0)
    }

    fn series(&self, name: &str, step_seconds: u32, to: i64) -> TimeSeries {
        let (from_time, to_time) = (self.zero, self.zero + to);
        let request = SeriesRequest {
            names: vec![name.into()],
            from_time,
            to_time,
            step_seconds,
            ..Default::default()
        };
        self.engine
            .query
            .series(&Viewer::Admin, request)
            .unwrap()
            .series
            .remove(0)
    }
}

fn reasons(reason: &str, id: u32) -> Kind {
    Kind::Reasons(Reasons {
        reason: reason.into(),
        job_ids: vec![id],
    })
}

fn values(series: &TimeSeries) -> Vec<Option<f64>> {
    series.points.iter().map(|point| point.value).collect()
}

#[test]
fn a_wait_divides_by_cause_and_is_known_after_slurm_has_forgotten_the_job() {
    let mut site = Site::new(2);
    let held = JobRow {
        eligible_time: 0,
        ..site.pending(1, 10, "JobHeldUser")
    };
    site.at(12, [Kind::Job(held.clone())]);
    site.at(110, [reasons("Dependency", 1)]);
    let released = JobRow {
        eligible_time: site.zero + 310,
        reason: "Priority".into(),
        ..held
    };
    site.at(315, [Kind::Job(released.clone())]);
    site.at(610, [reasons("QOSGrpCpuLimit", 1)]);
    site.at(1010, [reasons("Resources", 1)]);
    let run = running(&released, site.zero + 1510);
    site.at(1512, [Kind::Job(run.clone())]);
    let wait = site.why("1").wait.unwrap();
    assert_eq!(
        (wait.total_seconds, wait.parts().map(|part| part.1)),
        (1500, [100, 200, 400, 300, 500, 0])
    );

    site.at(
        1600,
        [
            Kind::JobEnd(ended(&run, COMPLETED, site.zero + 1600)),
            job_gone(1),
        ],
    );
    assert_eq!(
        (site.why("1").wait, &*site.why("1").summary),
        (Some(wait), "It waited 25m 0s, and started.")
    );
}

#[test]
fn a_task_waits_as_its_array_did_and_what_was_not_watched_says_so() {
    let mut site = Site::new(2);
    let zero = site.zero;
    site.at(
        0,
        [Kind::Job(JobRow {
            reason: "JobArrayTaskLimit".into(),
            ..array(1, zero - 500, &[1, 3])
        })],
    );
    site.at(
        200,
        [Kind::Job(running(&task(2, 1, 1, zero - 500), zero + 200))],
    );
    assert_eq!(
        site.why("1_1").wait.unwrap().parts().map(|part| part.1),
        [0, 0, 200, 0, 0, 500]
    );
    assert_eq!(site.why("1").obstacles[0].name, "ArrayTaskThrottle");
}

#[test]
fn a_blockage_costs_what_was_held_minute_by_minute() {
    let mut site = Site::new(2);
    let mut wide = site.pending(2, 60, "Resources");
    wide.request
        .iter_mut()
        .for_each(|request| (request.cpus, request.max_nodes) = (4, 1));
    site.at(
        60,
        [
            Kind::Job(running(&site.pending(1, 60, "None"), site.zero + 60)),
            Kind::Job(wide),
        ],
    );
    // Two CPUs are held for an hour. Ten small jobs then pass, and the last holds one of them for another hour.
    for id in 3..13 {
        let small = sized(
            &running(
                &site.pending(id, 3660 - i64::from(id), "None"),
                site.zero + 3660,
            ),
            1,
        );
        site.at(
            3660,
            [if id < 12 {
                Kind::JobEnd(ended(&small, COMPLETED, site.zero + 3660))
            } else {
                Kind::Job(small)
            }],
        );
        assert_eq!(site.queue().overtaken_jobs, u64::from(id == 12));
    }
    site.at(7260, [Kind::Job(site.pending(13, 7260, "Priority"))]);
    let (queue, blockage) = (site.queue(), site.queue().blockage.unwrap());
    assert_eq!(
        (
            blockage.since_time - site.zero,
            blockage.passed_by,
            queue.longest_wait_seconds
        ),
        (60, 10, 7200)
    );
    assert!((blockage.cpu_hours - 3.0).abs() < 0.05, "{blockage:?}");
    assert_eq!(queue.overtaken[0].job.as_ref().unwrap().job_id, 2);

    let similar = site.why("13").similar.unwrap();
    assert_eq!(
        (
            &*similar.like,
            similar.jobs,
            similar.median_seconds,
            similar.p90_seconds
        ),
        ("2 CPUs in main", 11, 7, 11)
    );
    assert_eq!(site.why("2").similar, None);
}

#[test]
fn series_show_gaps_and_keep_their_means_when_thinned() {
    let mut site = Site::new(3);
    site.at(
        120,
        [
            Kind::Job(site.pending(1, 120, "Priority")),
            Kind::Job(site.pending(2, 120, "Priority")),
        ],
    );
    site.at(240, [job_gone(1)]);
    site.at(330, []);
    site.time = 600;
    site.at(600, []);
    site.at(720, []);
    let expected = [Some(0.0), Some(2.0), Some(1.0), None, None, Some(1.0)];
    assert_eq!(values(&site.series("jobs_pending", 120, 720)), expected);
    assert_eq!(site.series("jobs_submitted", 0, 720).total, Some(2.0));

    let mut site = Site::new(20);
    site.at(1800, [Kind::Job(site.pending(1, 1800, "Priority"))]);
    site.at(7300, []);
    let before = site.series("jobs_pending", 0, 7200);
    assert!(
        site.engine
            .query
            .store
            .sample_at("c", site.zero + 5000)
            .unwrap()
            .unwrap()
            .time
            > site.zero + 3600
    );
    site.time = 16 * 86_400;
    site.at(site.time, []);
    site.at(site.time + 100, []);
    assert_eq!(
        site.engine
            .query
            .store
            .sample_at("c", site.zero + 5000)
            .unwrap()
            .unwrap()
            .time,
        site.zero + 3600
    );
    assert_eq!(
        values(&site.series("jobs_pending", 0, 7200)),
        values(&before)
    );
}

#[test]
fn each_boot_that_times_out_counts_once_and_an_ordinary_stop_never() {
    let mut site = Site::new(2);
    let failed = |reason_time, cpu_load| {
        let (state, reason) = (
            1 | node_flag::POWERED_DOWN,
            b"ResumeTimeout reached".to_vec(),
        );
        Kind::Node(NodeRow {
            state,
            reason,
            reason_time,
            cpu_load,
            ..node("n1")
        })
    };
    site.at(
        100,
        [
            n1(node_flag::POWERING_DOWN),
            n1(node_flag::POWERED_DOWN),
            n1(node_flag::POWERING_UP),
        ],
    );
    site.at(190, [n1(0)]);
    site.at(
        200,
        [n1(node_flag::POWERED_DOWN), n1(node_flag::POWERING_UP)],
    );
    site.at(300, [failed(300, None), failed(300, Some(1))]);
    site.at(400, [failed(400, None)]);
    let elastic = site.engine.query.sights(&Viewer::Admin, None).unwrap()[0].elastic();
    assert_eq!(
        (elastic.total_boots, elastic.mean_boot_seconds),
        (1, Some(90.0))
    );
    assert_eq!(
        (
            elastic.total_boot_failures,
            elastic.total_idle_seconds,
            elastic.cost
        ),
        (2, 110, None)
    );
}

#[test]
fn advice_names_the_setting_that_stops_backfill() {
    let settings_named = |parameters: &str, backfill: LoopAnalysis| {
        let settings = spulse_proto::ingest::ClusterRow {
            scheduler_parameters: parameters.into(),
            ..Default::default()
        };
        let analysis = SchedulerAnalysis {
            backfill: Some(backfill),
            ..Default::default()
        };
        super::advise(&analysis, &settings, 3600.0)
            .into_iter()
            .map(|advice| advice.setting)
            .collect::<Vec<_>>()
            .join(",")
    };
    let old = |seconds, depth| LoopAnalysis {
        cycles: 100,
        mean_seconds: Some(seconds),
        mean_depth: Some(depth),
        mean_queue_length: Some(2000.0),
        ..Default::default()
    };
    assert_eq!(settings_named("", old(1.0, 500.0)), "bf_max_job_test");
    assert_eq!(
        settings_named("bf_max_job_test=5000,bf_interval=10", old(9.0, 500.0)),
        "bf_max_time"
    );
    assert_eq!(settings_named("", old(1.0, 90.0)), "bf_continue");
    assert_eq!(settings_named("", old(1.0, 2000.0)), "");
    let exits = [
        ("end_of_queue".into(), 45),
        ("bf_max_job_start".into(), 50),
        ("bf_max_time".into(), 5),
    ]
    .into();
    assert_eq!(
        settings_named(
            "",
            LoopAnalysis {
                exits,
                complete_share: Some(0.45),
                ..old(1.0, 500.0)
            }
        ),
        "bf_max_job_start"
    );
}

proptest! {
    #![proptest_config(config(32))]

    #[test]
    fn the_parts_of_a_wait_add_up_to_it(steps in steps()) {
        let mut cluster = Cluster::default();
        for event in Simulation::run(&steps).events {
            cluster.apply(event, &mut Vec::new());
            for job in cluster.jobs.iter() {
                let wait = job.wait_split(cluster.time());
                prop_assert_eq!(wait.parts().iter().map(|part| part.1).sum::<u64>(), wait.total_seconds);
                prop_assert!(!job.has_started() || wait.total_seconds as i64 == (job.row.start_time - job.row.submit_time).max(0));
            }
        }
    }
}
