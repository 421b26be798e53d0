//! Explanations of states that the installed Slurm cannot be made to show, since they need a later release.

use spulse_proto::{
    ingest::{
        ClusterRow, Event, JobRow, LicenseLayer, LicenseRow, Limit, NodeRow, PartitionRow, QosRow,
        event::Kind,
    },
    v1::{LoopAnalysis, Obstacle, SchedulerAnalysis},
};

use super::{Inquiry, advise};
use crate::live::{
    Cluster,
    tests::rows::{node, pending},
};

const NOW: i64 = 1_000_000;

/// A job of the QOS `normal` that waits for this reason, and asks for these licences.
fn waiting(reason: &str, licenses: &str) -> JobRow {
    let mut job = pending(1, NOW);
    job.reason = reason.into();
    job.owner.as_mut().unwrap().qos = "normal".into();
    job.request.as_mut().unwrap().licenses = licenses.into();
    job
}

/// The first obstacle of a job on the idle nodes `n1` to `n4`, with one more row in the cluster.
fn first_obstacle(job: JobRow, row: Kind) -> Obstacle {
    let partition = PartitionRow {
        name: "main".into(),
        state: "UP".into(),
        ..PartitionRow::default()
    };
    let nodes = ["n1", "n2", "n3", "n4"].map(|name| {
        Kind::Node(NodeRow {
            partitions: vec!["main".into()],
            ..node(name)
        })
    });
    let mut cluster = Cluster::default();
    for kind in nodes
        .into_iter()
        .chain([Kind::Partition(partition), row, Kind::Job(job)])
    {
        let event = Event {
            time_ms: NOW * 1000,
            kind: Some(kind),
        };
        cluster.apply(event, &mut Vec::new());
    }
    let inquiry = Inquiry {
        cluster: &cluster,
        visible: &cluster,
        job: cluster.jobs.get(1).unwrap(),
        now: NOW,
        shows_job: &|_| true,
        shows_account: &|_| true,
        shows_nodes: true,
    };
    inquiry.obstacles(&inquiry.prospects()).remove(0)
}

#[test]
fn limits_of_the_cluster_or_partition_are_not_blamed_on_a_qos() {
    let limit = |tres: &str| Limit {
        name: "MaxTRES".into(),
        tres: tres.into(),
        value: 100,
        used: None,
    };
    let qos = Kind::Qos(QosRow {
        name: "normal".into(),
        limits: vec![limit("node"), limit("mem")],
    });
    for (reason, kind, setting) in [
        ("MaxPoweredUpNodes", "nodes", "max_powered_nodes"),
        ("MaxMemPerLimit", "partition", "MaxMemPerCPU"),
        ("QOSMaxNodePerJobLimit", "limit", "the QOS normal"),
    ] {
        let obstacle = first_obstacle(waiting(reason, ""), qos.clone());
        assert_eq!(obstacle.kind, kind, "{obstacle:?}");
        assert!(obstacle.text.contains(setting), "{obstacle:?}");
    }
}

#[test]
fn a_remote_licence_can_be_short_though_no_job_holds_it() {
    let license = LicenseRow {
        name: "nastran@db".into(),
        total: 10,
        used: 1,
        deficit: 8,
        ..LicenseRow::default()
    };
    assert_eq!(
        first_obstacle(waiting("Licenses", "nastran@db:2"), Kind::License(license)).text,
        "It needs 2 licences of nastran@db. Of the cluster's 10, 1 is in use and 8 are in use outside this cluster."
    );
}

#[test]
fn a_hierarchical_resource_is_short_where_one_of_its_layers_is() {
    let layer = |node_list: &str, total, used| LicenseLayer {
        node_list: node_list.into(),
        total: Some(total),
        used,
    };
    let power = |mode| {
        Kind::License(LicenseRow {
            name: "power".into(),
            mode,
            layers: vec![
                layer("n[1-2]", 8, 4),
                layer("n[3-4]", 8, 1),
                layer("n[1-4]", 6, 5),
            ],
            ..LicenseRow::default()
        })
    };
    let job = waiting("Resources", "power:2");
    assert_eq!(
        first_obstacle(job.clone(), power(2)).text,
        "It needs 2 licences of power. Too few of its nodes have that many left. Of the 6 on n[1-4], 5 are in use."
    );
    // In mode 1 either rack's own layer would do.
    assert_eq!(first_obstacle(job, power(1)).kind, "resources");
}

#[test]
fn each_setting_that_cuts_cycles_short_is_advised_under_the_name_that_the_plugin_sends() {
    let plugin = include_str!("../../../plugin/src/slurm/statistics.rs");
    for (exit, setting, _) in super::advice::EXITS {
        assert!(plugin.contains(&format!("\"{exit}\"")), "{exit}");
        let cycles = LoopAnalysis {
            cycles: 100,
            exits: [(exit.to_owned(), 100)].into(),
            ..LoopAnalysis::default()
        };
        let analysis = SchedulerAnalysis {
            main: Some(cycles),
            ..SchedulerAnalysis::default()
        };
        let advice = advise(&analysis, &ClusterRow::default(), 3600.0);
        assert_eq!(advice[0].setting, setting);
    }
}
