//! Imported capacity and outages, in reports by partition and by type of GPU.

use std::sync::Arc;

use spulse_history::{Access, Attempt, Batch, Condition, Interval, site::Hosts, undo};

use crate::{Fixture, job, query};

const HOUR: i64 = 3600;

/// Ten hours of capacity.
fn installed(partitions: &[&str], cpus: f64) -> Interval {
    Interval {
        cluster: "c".into(),
        partitions: partitions.iter().map(|name| (*name).into()).collect(),
        end_time: 10 * HOUR,
        cpus,
        ..Interval::default()
    }
}

/// The first hour of a node with four CPUs, as slurmdbd records it.
fn outage(node: &str) -> Interval {
    Interval {
        node: node.into(),
        condition: Condition::Down,
        end_time: HOUR,
        ..installed(&[], 4.0)
    }
}

fn with_gpus(gpu_type: &str, gpus: f64, interval: Interval) -> Interval {
    Interval {
        gpu_type: gpu_type.into(),
        gpus,
        ..interval
    }
}

fn import(fixture: &Fixture, intervals: &[Interval]) {
    let mut batch = Batch::default();
    for interval in intervals {
        batch.push_interval(interval.clone());
    }
    fixture.try_import(batch).unwrap();
}

#[derive(Debug)]
struct StartsWith(char);

impl Hosts for StartsWith {
    fn contains(&self, node: &str) -> bool {
        node.starts_with(self.0)
    }
}

#[test]
fn an_outage_counts_in_the_partitions_that_it_must_have_hit_and_blanks_those_that_it_may_have() {
    let mut fixture = Fixture::default();
    import(&fixture, &[outage("g1")]);
    fixture.site.intervals = vec![
        installed(&["all", "cpu"], 12.0),
        installed(&["all", "gpu"], 8.0),
    ];
    let measures =
        "capacity_hours,down_hours,maintenance_hours,idle_hours,availability,utilization";
    assert_eq!(fixture.report("", measures), ["200 4 0 196 0.98 0"]);
    assert_eq!(
        fixture.report("partition", measures),
        [
            "all 200 4 0 196 0.98 0",
            "cpu 120 - 0 - - -",
            "gpu 80 - 0 - - -"
        ]
    );
    let answer = fixture.view(&Access::Everything, |history| {
        history.report(&query("partition", "down_hours"))
    });
    assert!(answer.unwrap().notes[0].contains("`nodes`"));
    let by_hour = fixture.report("hour,partition", "down_hours");
    assert_eq!(
        by_hour[2..5],
        [
            "1970-01-01T00:00 gpu -",
            "1970-01-01T01:00 all 0",
            "1970-01-01T01:00 cpu 0"
        ]
    );

    fixture.site.intervals[1].node = "g*".into();
    fixture
        .site
        .host_lists
        .insert("g*".into(), Arc::new(StartsWith('g')));
    import(&fixture, &[outage("c1"), outage("c2")]);
    assert_eq!(
        fixture.report("partition", measures),
        [
            "all 200 12 0 188 0.94 0",
            "cpu 120 8 0 112 0.93333334 0",
            "gpu 80 4 0 76 0.95 0"
        ]
    );
}

#[test]
fn hours_by_partition_are_null_while_only_the_whole_cluster_is_known() {
    // The job sets the report's period, and holds no CPU.
    let mut fixture = Fixture::with(&[Attempt {
        cpus: 0,
        partition: "cpu",
        ..job(1, 0, 0, 10 * HOUR)
    }]);
    import(&fixture, &[installed(&[], 20.0), outage("c1")]);
    fixture.site.intervals = vec![Interval {
        start_time: 5 * HOUR,
        ..installed(&["cpu"], 20.0)
    }];
    let measures = "capacity_hours,down_hours,idle_hours";
    assert_eq!(fixture.report("", measures), ["200 4 196"]);
    assert_eq!(fixture.report("partition", measures), ["cpu - - -"]);
    assert_eq!(
        fixture.report("hour,partition", measures)[0],
        "1970-01-01T05:00 cpu 20 0 20"
    );
}

#[test]
fn each_type_of_gpu_has_its_own_capacity() {
    let fixture = Fixture::with(&[Attempt {
        gpu_type: "a100",
        milli_gpus: Some(2000),
        ..job(1, 0, 0, 10 * HOUR)
    }]);
    let measures = "gpu_utilization,gpu_availability";
    // Format 1 kept no count for each type.
    import(
        &fixture,
        &[with_gpus("a100,h100", 10.0, installed(&[], 20.0))],
    );
    assert_eq!(
        fixture.report("gpu_type", "gpu_hours,gpu_utilization"),
        ["a100 20 -"]
    );

    import(
        &fixture,
        &[with_gpus("a100=4,h100=5", 10.0, installed(&[], 20.0))],
    );
    assert_eq!(
        fixture.report("", "capacity_hours,gpu_utilization"),
        ["200 0.2"]
    );
    assert_eq!(
        fixture.report("gpu_type", measures),
        [" 0 1", "a100 0.5 1", "h100 0 1"]
    );

    import(&fixture, &[with_gpus("h100", 5.0, outage("h1"))]);
    assert_eq!(
        fixture.report("gpu_type", measures)[1..],
        ["a100 0.5 1", "h100 0 0.9"]
    );
    undo(&fixture.store, 3).unwrap();
    assert_eq!(
        fixture.report("gpu_type", "gpu_hours,gpu_utilization"),
        ["a100 20 -"]
    );
}

#[test]
fn an_outage_of_gpus_with_no_type_has_the_only_type_or_blanks_them_all() {
    let mut fixture = Fixture::default();
    import(&fixture, &[with_gpus("", 2.0, outage("g1"))]);
    fixture.site.intervals = vec![with_gpus("a100", 4.0, installed(&[], 20.0))];
    assert_eq!(
        fixture.report("gpu_type", "gpu_availability"),
        ["a100 0.95"]
    );
    fixture
        .site
        .intervals
        .push(with_gpus("h100", 4.0, installed(&[], 20.0)));
    assert_eq!(
        fixture.report("gpu_type", "gpu_availability"),
        ["a100 -", "h100 -"]
    );
    assert_eq!(fixture.report("", "gpu_availability"), ["0.975"]);
}
