//! Explanations of made-up states: those that need a later Slurm than the installed one, and random ones.

use proptest::prelude::*;
use spulse_proto::{
    ingest::{
        AssociationRow, ClusterRow, Event, JobRow, LicenseLayer, LicenseRow, Limit, NodeRow,
        PartitionRow, QosRow, event::Kind,
    },
    v1::{LoopAnalysis, Obstacle, SchedulerAnalysis},
};

use super::{Inquiry, advise, diagnose};
use crate::live::{
    Cluster,
    tests::{
        rows::{node, pending, running},
        simulator::config,
    },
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

fn cluster_of(rows: impl IntoIterator<Item = Kind>) -> Cluster {
    let mut cluster = Cluster::default();
    for kind in rows {
        let event = Event {
            time_ms: NOW * 1000,
            kind: Some(kind),
        };
        cluster.apply(event, &mut Vec::new());
    }
    cluster
}

/// The first obstacle of a job on the idle nodes `n1` to `n4`, with one more row in the cluster. The job's owner asks,
/// and may see no association.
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
    let rows = [Kind::Partition(partition), row, Kind::Job(job)];
    let cluster = cluster_of(nodes.into_iter().chain(rows));
    let mut visible = cluster.clone();
    visible.associations.clear();
    let inquiry = Inquiry {
        cluster: &cluster,
        visible: &visible,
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

#[test]
fn a_hidden_accounts_limit_is_weighed_but_not_described() {
    let account = AssociationRow {
        id: 5,
        account: "secret".into(),
        limits: vec![Limit {
            name: "GrpTRES".into(),
            tres: "cpu".into(),
            value: 1,
            used: None,
        }],
        ..AssociationRow::default()
    };
    let mut job = waiting("AssocGrpCpuLimit", "");
    job.owner.as_mut().unwrap().association_id = 5;
    let obstacle = first_obstacle(job, Kind::Association(account));
    assert!(obstacle.permanent, "it asks for 2 CPUs");
    assert_eq!((obstacle.limit, obstacle.used), (None, None));
    assert!(!obstacle.text.contains("secret"), "{obstacle:?}");
}

#[test]
fn a_node_list_that_is_longer_than_the_job_needs_is_a_choice() {
    // The job needs all four CPUs of one node. Half of n1 is in use, and n2 is too small.
    let cluster_with = |listed: &str| {
        let mut job = waiting("Resources", "");
        job.job_id = 2;
        let request = job.request.as_mut().unwrap();
        (request.cpus, request.max_nodes) = (4, 1);
        request.memory_per_cpu_mib = 10;
        request.required_nodes = listed.into();
        let nodes = [("n1", 4), ("n2", 1), ("n3", 4), ("n4", 4)].map(|(name, cpus)| {
            Kind::Node(NodeRow {
                partitions: vec!["main".into()],
                effective_cpus: cpus,
                ..node(name)
            })
        });
        let partition = PartitionRow {
            name: "main".into(),
            ..PartitionRow::default()
        };
        let others = [
            Kind::Partition(partition),
            Kind::Job(running(&pending(1, NOW), NOW)),
            Kind::Job(job),
        ];
        cluster_of(nodes.into_iter().chain(others))
    };
    for (listed, fits_now, held_cpus) in [("n[1-2]", false, 2), ("n[1-3]", true, 6)] {
        let cluster = cluster_with(listed);
        let inquiry = Inquiry {
            cluster: &cluster,
            visible: &cluster,
            job: cluster.jobs.get(2).unwrap(),
            now: NOW,
            shows_job: &|_| true,
            shows_account: &|_| true,
            shows_nodes: true,
        };
        let figures = inquiry.prospects().remove(0).figures;
        assert!(figures.fits_ever, "{listed}: {}", figures.room);
        assert_eq!(figures.fits_now, fits_now, "{listed}: {}", figures.room);
        assert_eq!(diagnose(&cluster).idle.held, held_cpus, "{listed}");
    }
}

/// One or both of the partitions `a` and `b`.
fn partitions() -> impl Strategy<Value = Vec<String>> {
    proptest::sample::subsequence(vec!["a".to_owned(), "b".to_owned()], 1..=2)
}

/// A job that waits for resources or for its turn, and may name or exclude nodes.
fn competing_job() -> impl Strategy<Value = JobRow> {
    let reasons = proptest::sample::select(vec!["Resources", "Priority"]);
    let nodes =
        proptest::sample::select(vec![("", ""), ("n1", ""), ("n[1-2]", ""), ("", "n[2-3]")]);
    (partitions(), reasons, 1..=12u32, nodes).prop_map(
        |(partitions, reason, cpus, (named, excluded))| {
            let mut job = waiting(reason, "");
            job.owner.as_mut().unwrap().partitions = partitions;
            let request = job.request.as_mut().unwrap();
            request.cpus = cpus;
            request.memory_per_cpu_mib = 10;
            request.required_nodes = named.into();
            request.excluded_nodes = excluded.into();
            job
        },
    )
}

proptest! {
    #![proptest_config(config(128))]

    #[test]
    fn every_idle_cpu_has_one_cause_and_is_held_in_at_most_one_partition(
        memberships in proptest::collection::vec(partitions(), 3),
        jobs in proptest::collection::vec(competing_job(), 0..4),
    ) {
        let mut rows = vec![Kind::Job(running(&pending(1, NOW), NOW))];
        for name in ["a", "b"] {
            rows.push(Kind::Partition(PartitionRow { name: name.into(), ..PartitionRow::default() }));
        }
        for (name, partitions) in ["n1", "n2", "n3"].into_iter().zip(memberships) {
            rows.push(Kind::Node(NodeRow { partitions, ..node(name) }));
        }
        rows.extend((2..).zip(jobs).map(|(job_id, job)| Kind::Job(JobRow { job_id, ..job })));
        let cluster = cluster_of(rows);

        let diagnosis = diagnose(&cluster);
        let held: u64 = diagnosis.partitions.values().map(|queue| queue.idle.held).sum();
        prop_assert_eq!(held, diagnosis.idle.held);
        for (name, queue) in &diagnosis.partitions {
            let members = cluster.nodes.iter().filter(|node| node.row.partitions.iter().any(|own| own == name));
            let free: u64 = members.map(|node| node.cpus().idle).sum();
            prop_assert_eq!(queue.idle.parts().iter().map(|(_, cpus)| cpus).sum::<u64>(), free);
        }
    }
}
