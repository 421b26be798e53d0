//! Logs through their readers into the history.

use std::fmt::Write;

use fastrand::Rng;
use jiff::{Timestamp, tz::TimeZone};
use spulse_history::{
    Attempt, Batch, CarryOver, Ending, Error, Interval, MEASURES, Outcome, imports, sacct, seal,
    undo,
};
use spulse_import::{Importer, Options, Sink};

use crate::{
    Fixture, NOW, batch, job,
    world::{World, pick},
};

const T0: i64 = 1_772_323_200;
const DAY: i64 = 86_400;

struct Records(Batch);

impl Sink for Records {
    fn attempt(&mut self, attempt: &Attempt) -> Result<(), String> {
        self.0.push(attempt).map_err(|invalid| invalid.to_string())
    }

    fn interval(&mut self, _: Interval) -> Result<(), String> {
        Err("these logs have only jobs".into())
    }
}

/// `begins` is the time of the first record, for PBS.
fn import_from(fixture: &Fixture, files: &[String], begins: i64) -> Outcome {
    let carried = CarryOver::before(&fixture.store, "pbs", begins).unwrap();
    let recall = Box::new(move |_: &str, _| Ok(carried.clone()));
    let mut importer = Importer::new(Options {
        now: NOW,
        recall,
        ..Options::new(TimeZone::UTC)
    });
    let mut records = Records(Batch::default());
    for file in files {
        assert_eq!(
            importer
                .read(file.as_bytes(), &mut records)
                .unwrap()
                .rejects,
            [],
            "{file}"
        );
    }
    let carried = importer.carry_over();
    importer.finish(&mut records);
    let outcome = fixture.try_import(records.0).unwrap();
    let number = imports(&fixture.store).unwrap().len() as u32;
    carried
        .iter()
        .for_each(|carried| carried.save(&fixture.store, number).unwrap());
    outcome
}

fn import(fixture: &Fixture, text: &str) -> Outcome {
    import_from(fixture, &[text.into()], 0)
}

#[test]
fn an_export_as_sacct_text_reads_back_exactly() {
    for seed in 0..20 {
        let rng = &mut Rng::with_seed(seed);
        let mut world = World::new(rng, 60);
        for attempt in &mut world.attempts {
            let mut odd = |text| {
                pick(
                    rng,
                    &[
                        text,
                        text,
                        "a|b,c=d",
                        " 100%\n\"x\" ",
                        "None assigned",
                        ",spulse/lost=1",
                    ],
                )
            };
            (attempt.name, attempt.comment, attempt.node_list) =
                (odd(attempt.name), odd(""), odd("n[1-2]"));
            (attempt.account, attempt.state, attempt.gpu_type) =
                (odd(attempt.account), odd(attempt.state), odd("a,b"));
            (attempt.signal, attempt.uid) = (pick(rng, &[0, 9]), pick(rng, &[None, Some(1000)]));
            attempt.raw_id = attempt.job_id.try_into().ok().filter(|_| rng.bool());
        }
        let (original, copy, mut text) = (
            Fixture::with(&world.attempts),
            Fixture::default(),
            String::new(),
        );
        original
            .attempts()
            .attempts()
            .for_each(|attempt| sacct::write(&mut text, &attempt, sacct::Layout::Xdmod));
        import(&copy, &text);
        original.assert_same(&copy, &format!("seed {seed}"));
        let measures = MEASURES
            .iter()
            .map(|measure| measure.name)
            .collect::<Vec<_>>()
            .join(",");
        assert_eq!(
            original.report("user,state,day", &measures),
            copy.report("user,state,day", &measures)
        );
        assert_eq!(
            import(&original, &text),
            Outcome {
                known: text.lines().count() as u64,
                ..Outcome::default()
            }
        );
    }
}

/// An array of five whose last two tasks were cancelled in the queue, another job, and a heterogeneous one.
fn export(columns: &str, at: i64) -> String {
    let jobs = [
        ("12_1", 14, Some(10), 70),
        ("12_2", 15, Some(10), 70),
        ("12_3", 16, Some(80), 200),
        ("12_[4-5]", 12, None, 150),
        ("13", 13, Some(10), 70),
        ("20+0", 20, Some(10), 90),
        ("20+1", 21, Some(10), 90),
    ];
    let mut text = format!("{columns}|Cluster|User|Submit|Start|End|State|NCPUS\n");
    for (id, raw, start, end) in jobs {
        let ids = columns
            .replace("JobIDRaw", &raw.to_string())
            .replace("JobID", id);
        let state = match start {
            _ if end > at => start.map_or("PENDING", |_| "RUNNING"),
            None => "CANCELLED",
            Some(_) => "COMPLETED",
        };
        let [start, end] = [start, (end <= at).then_some(end)]
            .map(|t| t.map_or("None".into(), |t| (T0 + t).to_string()));
        writeln!(text, "{ids}|c|ann|{T0}|{start}|{end}|{state}|36").unwrap();
    }
    text
}

#[test]
fn tasks_known_only_by_their_own_ids_count_once_beside_another_log() {
    let totals =
        |fixture: &Fixture| fixture.report("", "jobs_submitted,jobs_ended,attempts,cpu_hours");
    for named in ["JobID|JobIDRaw", "JobID"] {
        for (named_at, raw_at) in [(999, 999), (100, 999), (999, 100)] {
            let logs = [export(named, named_at), export("JobIDRaw", raw_at)];
            for order in [[0, 1], [1, 0]] {
                let fixture = Fixture::default();
                order
                    .iter()
                    .for_each(|&log| _ = import(&fixture, &logs[log]));
                // The one raw row for the tasks that were left tells the end of only one of them.
                let expected = if named_at == 100 {
                    "8 7 6 4.6"
                } else {
                    "8 8 6 4.6"
                };
                assert_eq!(
                    totals(&fixture),
                    [expected],
                    "{named} {named_at} {raw_at} {order:?}"
                );
                assert_eq!(
                    logs.each_ref().map(|log| import(&fixture, log).added),
                    [0, 0]
                );

                // Only the second import of the raw ids is left.
                let alone = Fixture::default();
                import(&alone, &logs[1]);
                (1..=3).for_each(|number| _ = undo(&fixture.store, number).unwrap());
                assert_eq!(totals(&fixture), totals(&alone));
            }
        }
    }
}

#[test]
fn tasks_known_only_by_their_own_ids_count_once_beside_the_plugins() {
    let mut fixture = Fixture::default();
    import(&fixture, &export("JobIDRaw", 100));
    let task = Attempt {
        array_index: Some(3),
        raw_id: Some(16),
        cpus: 36,
        ..job(12, T0, T0 + 80, T0 + 200)
    };
    fixture.open = batch(&[Attempt {
        ending: Ending::Open,
        ..task
    }]);
    assert_eq!(fixture.report("", "attempts,cpu_hours"), ["6 4.6"]);
    fixture.open = Batch::default();
    fixture.live(&[task]);
    for _ in 0..2 {
        assert_eq!(fixture.report("", "attempts,cpu_hours"), ["6 4.6"]);
        seal(&fixture.store).unwrap();
    }
    assert!(
        fixture
            .attempts()
            .attempts()
            .any(|attempt| attempt.id() == "12_3")
    );
}

/// Torque's daily files, of jobs that are rerun and deleted days after they were queued.
fn torque_days(rng: &mut Rng) -> Vec<String> {
    let mut lines: Vec<_> = (0..20)
        .map(|day| (T0 + day * DAY, "L;license;none".to_owned()))
        .collect();
    for id in 0..12 {
        let submit = T0 + rng.i64(1..2 * DAY);
        let mut time = submit;
        lines.push((time, format!("Q;{id}.srv;queue=q")));
        let mut log = |rng: &mut Rng, kind: &str, message: &dyn Fn(i64) -> String| {
            time += rng.i64(1..DAY);
            lines.push((time, format!("{kind};{id}.srv;{}", message(time))));
            time
        };
        for reruns in (0..rng.u8(1..4)).rev() {
            if rng.u8(..4) == 0 {
                log(rng, "D", &|_| "requestor=root@srv".into());
                break;
            }
            let details =
                |start| format!("user=ann queue=q ctime={submit} start={start} exec_host=a/0-1");
            let start = log(rng, "S", &details);
            if reruns > 0 {
                log(rng, "R", &|_| String::new());
            } else {
                rng.bool()
                    .then(|| log(rng, "D", &|_| "requestor=ann@srv".into()));
                log(rng, "E", &|end| {
                    format!("{} end={end} Exit_status=271", details(start))
                });
            }
        }
    }
    lines.sort();
    let stamp = |time| {
        Timestamp::from_second(time)
            .unwrap()
            .strftime("%m/%d/%Y %T")
    };
    let days = lines.chunk_by(|a, b| a.0 / DAY == b.0 / DAY).take(7);
    days.map(|day| {
        day.iter()
            .map(|(time, rest)| format!("{};{rest}\n", stamp(*time)))
            .collect()
    })
    .collect()
}

#[test]
fn torques_files_give_the_same_one_a_night_as_together() {
    for seed in 0..8 {
        let (days, nightly) = (torque_days(&mut Rng::with_seed(seed)), Fixture::default());
        for day in 0..days.len() {
            let begins = T0 + day as i64 * DAY;
            // The file is imported while it grows, and once too often.
            let morning = days[day].split_inclusive('\n').take(3).collect();
            for file in [&morning, &days[day], &days[day]] {
                import_from(&nightly, std::slice::from_ref(file), begins);
            }
            let together = Fixture::default();
            import_from(&together, &days[..=day], T0);
            nightly.assert_same(&together, &format!("seed {seed}, day {day}"));
        }
        assert_eq!(
            nightly.report("state", "jobs_submitted").len(),
            3,
            "some are cancelled, failed and requeued"
        );
    }
}

#[test]
fn a_daily_entry_of_scrontab_is_no_sign_of_a_wrong_zone() {
    let run = |day: i64| {
        job(
            7,
            T0 + (day - 1) * DAY + 5,
            T0 + day * DAY,
            T0 + day * DAY + 5,
        )
    };
    for [first, second] in [[0, 1], [1, 0]] {
        let fixture = Fixture::with(&[run(first)]);
        assert_eq!(fixture.import(&[run(second)]).added, 1);
    }
}

#[test]
fn a_waiting_array_takes_no_task_that_was_seen_running() {
    let fixture = Fixture::default();
    let log = |id: &str, rows: &str| {
        format!("{id}|Cluster|User|Submit|Start|End|ElapsedRaw|NCPUS|State\n{rows}")
    };
    let row = |id: &str, start: Option<i64>, end: Option<i64>, state: &str| {
        let [start, end] =
            [start, end].map(|time| time.map_or("Unknown".into(), |time| (T0 + time).to_string()));
        format!("{id}|c|bob|{T0}|{start}|{end}|3600|1|{state}\n")
    };
    import(
        &fixture,
        &log(
            "JobIDRaw",
            &(row("100", None, None, "PENDING") + &row("101", Some(9), None, "RUNNING")),
        ),
    );
    let done = row("100_0", Some(9), Some(3609), "COMPLETED")
        + &row("100_1", Some(99), Some(3699), "COMPLETED");
    import(&fixture, &log("JobID", &done));
    assert_eq!(
        fixture.report("state", "jobs_submitted,cpu_hours"),
        ["COMPLETED 2 2"]
    );
}

#[test]
fn a_wrong_zone_is_noticed_in_tasks_that_come_again_under_their_own_ids() {
    let task = Attempt {
        array_index: Some(1),
        raw_id: Some(101),
        ..job(100, T0, T0 + 7, T0 + 500)
    };
    let [submit, start, end] = [0, 7, 500].map(|time| T0 + 3600 + time);
    let text = format!(
        "JobIDRaw|Cluster|User|Submit|Start|End|NCPUS|State\n101|c|ann|{submit}|{start}|{end}|1|COMPLETED\n"
    );
    let mut records = Records(Batch::default());
    Importer::new(Options {
        now: NOW,
        ..Options::new(TimeZone::UTC)
    })
    .read(text.as_bytes(), &mut records)
    .unwrap();
    assert!(matches!(
        Fixture::with(&[task]).try_import(records.0),
        Err(Error::Shifted { seconds: 3600, .. })
    ));
}

#[test]
fn torques_nights_are_undone_newest_first() {
    let fixture = Fixture::default();
    for (day, file) in (0..).zip(torque_days(&mut Rng::with_seed(1))).take(2) {
        import_from(&fixture, &[file], T0 + day * DAY);
    }
    assert!(
        undo(&fixture.store, 1)
            .unwrap_err()
            .to_string()
            .contains("import 2 carries on")
    );
    [2, 1]
        .into_iter()
        .for_each(|number| _ = undo(&fixture.store, number).unwrap());
    assert!(fixture.attempts().is_empty());
}
