use std::sync::Arc;

use spulse_proto::ingest::{ClusterRow, Event, PartitionRow, Slurmdbd, event, slurmdbd::Kind};

use super::*;
use crate::config::Private::{
    Accounts, Events, Jobs, Nodes, Partitions, Reservations, Usage, Users,
};

const ALICE: u32 = 70_001;
/// She coordinates the account "physics".
const CAROL: u32 = 70_003;
const OPERATOR: u32 = 70_004;
const SLURM_USER: u32 = 64_030;

fn slurmdbd(kind: Kind, answer: Option<&[Private]>) -> Option<Slurmdbd> {
    Some(Slurmdbd {
        kind: kind.into(),
        private_data: answer.map(Private::bits),
        trouble: String::new(),
    })
}

fn no_slurmdbd() -> Option<Slurmdbd> {
    slurmdbd(Kind::Absent, None)
}

fn apply(cluster: &mut Cluster, kind: event::Kind) {
    let event = Event {
        time_ms: 1000,
        kind: Some(kind),
    };
    cluster.apply(event, &mut Vec::new());
}

fn report_settings(cluster: &mut Cluster, slurm_conf: &[Private], slurmdbd: Option<Slurmdbd>) {
    let row = ClusterRow {
        private_data: Private::bits(slurm_conf),
        slurm_uid: SLURM_USER,
        slurmdbd,
        ..ClusterRow::default()
    };
    apply(cluster, event::Kind::Cluster(row));
}

fn cluster(slurm_conf: &[Private], slurmdbd: Option<Slurmdbd>) -> Cluster {
    let mut cluster = Cluster::default();
    report_settings(&mut cluster, slurm_conf, slurmdbd);
    for (uid, user, account) in [
        (ALICE, "alice", "physics"),
        (CAROL, "carol", "chem"),
        (OPERATOR, "dave", "chem"),
    ] {
        let row = AssociationRow {
            id: uid,
            uid: Some(uid),
            user: user.into(),
            account: account.into(),
            operator: uid == OPERATOR,
            coordinates: Vec::from_iter((uid == CAROL).then(|| "physics".into())),
            ..AssociationRow::default()
        };
        apply(&mut cluster, event::Kind::Association(row));
    }
    for user in ["alice", "carol"] {
        let row = ReservationRow {
            name: format!("for-{user}"),
            users: user.into(),
            ..ReservationRow::default()
        };
        apply(&mut cluster, event::Kind::Reservation(row));
    }
    let partition = PartitionRow {
        name: "main".into(),
        ..PartitionRow::default()
    };
    apply(&mut cluster, event::Kind::Partition(partition));
    cluster
}

fn access(viewer: &Viewer, cluster: &Cluster) -> Access {
    Access::new(viewer, "hpc", cluster, &AccessConfig::default())
}

/// The names of the rights that are narrower than an administrator's.
fn limited(access: &Access) -> Vec<&'static str> {
    let Access {
        jobs,
        job_history,
        usage,
        nodes,
        node_history,
        partitions,
        partition_names,
        associations,
        reservations,
        past_reservations,
    } = access;
    let rights = [
        ("jobs", *jobs == Reach::Everything),
        ("job_history", *job_history == Reach::Everything),
        ("usage", *usage == Reach::Everything),
        ("associations", *associations == Reach::Everything),
        ("reservations", *reservations == Reach::Everything),
        ("past_reservations", *past_reservations == Reach::Everything),
        ("nodes", nodes.0),
        ("node_history", node_history.0),
        ("partitions", partitions.0),
        ("partition_names", partition_names.0),
    ];
    rights
        .into_iter()
        .filter(|(_, whole)| !whole)
        .map(|(name, _)| name)
        .collect()
}

fn limited_for_alice(cluster: &Cluster) -> Vec<&'static str> {
    limited(&access(&Viewer::User(ALICE), cluster))
}

const WHOLE_HISTORY: [&str; 5] = [
    "job_history",
    "usage",
    "associations",
    "past_reservations",
    "node_history",
];

#[test]
fn each_word_limits_its_own_rights_and_slurmdbds_spare_the_present() {
    let cases: [(Private, &[&str], &[&str]); 8] = [
        (
            Jobs,
            &["jobs", "job_history", "usage"],
            &["job_history", "usage"],
        ),
        (
            Usage,
            &["usage", "associations"],
            &["usage", "associations"],
        ),
        (Users, &["associations"], &["associations"]),
        (Accounts, &["associations"], &["associations"]),
        (
            Reservations,
            &["reservations", "past_reservations"],
            &["past_reservations"],
        ),
        (Nodes, &["nodes", "node_history"], &["node_history"]),
        (Events, &["node_history"], &["node_history"]),
        (Partitions, &["partitions"], &[]),
    ];
    for (word, by_slurm_conf, by_slurmdbd) in cases {
        assert_eq!(
            limited_for_alice(&cluster(&[word], no_slurmdbd())),
            by_slurm_conf,
            "{word:?}"
        );
        let answer = slurmdbd(Kind::Asked, Some(&[word]));
        assert_eq!(
            limited_for_alice(&cluster(&[], answer)),
            by_slurmdbd,
            "{word:?}"
        );
    }
}

#[test]
fn partitions_are_named_wherever_slurm_would_name_them() {
    let named = |words: &[Private]| {
        let cluster = cluster(words, no_slurmdbd());
        [Viewer::User(ALICE), Viewer::Anonymous]
            .map(|viewer| access(&viewer, &cluster).partition_names.0)
    };
    assert_eq!(named(&[Partitions, Nodes, Jobs]), [false; 2]);
    for words in [[Partitions, Nodes], [Partitions, Jobs], [Nodes, Jobs]] {
        assert_eq!(named(&words), [true; 2], "{words:?}");
    }
}

#[test]
fn nothing_is_limited_where_both_files_are_known_to_hide_nothing() {
    for slurmdbd in [no_slurmdbd(), slurmdbd(Kind::Asked, Some(&[]))] {
        let cluster = cluster(&[], slurmdbd);
        assert_eq!(limited(&access(&Viewer::Anonymous, &cluster)), [""; 0]);
    }
}

#[test]
fn administrators_operators_and_read_tokens_see_everything() {
    let cluster = cluster(&Private::ALL, None);
    let token = |user| Viewer::Token {
        clusters: vec!["hpc".into()],
        user,
    };
    for viewer in [
        Viewer::Admin,
        Viewer::User(0),
        Viewer::User(SLURM_USER),
        Viewer::User(OPERATOR),
        token(None),
        token(Some(OPERATOR)),
    ] {
        assert_eq!(limited(&access(&viewer, &cluster)), [""; 0], "{viewer:?}");
    }
    assert_eq!(
        access(&token(Some(ALICE)), &cluster),
        access(&Viewer::User(ALICE), &cluster)
    );
    assert!(token(None).knows("hpc") && !token(None).knows("other"));
}

#[test]
fn a_stranger_gets_only_totals_under_any_personal_word_of_either_file() {
    for &word in PERSONAL {
        let answer = slurmdbd(Kind::Asked, Some(&[word]));
        for cluster in [cluster(&[word], no_slurmdbd()), cluster(&[], answer)] {
            let access = access(&Viewer::Anonymous, &cluster);
            for reach in [
                access.jobs,
                access.job_history,
                access.usage,
                access.associations,
            ] {
                assert_eq!(reach, Reach::Totals, "{word:?}");
                assert!(reach.counts(ALICE, "physics") && !reach.shows(ALICE, "physics"));
                assert!(reach.require_names().is_err());
            }
        }
    }
}

#[test]
fn a_coordinator_sees_her_accounts_unless_labels_decide() {
    let mut cluster = cluster(&[Jobs], no_slurmdbd());
    let jobs = access(&Viewer::User(CAROL), &cluster).jobs;
    assert!(jobs.shows(CAROL, "chem") && jobs.shows(ALICE, "physics"));
    assert!(!jobs.shows(OPERATOR, "chem") && !jobs.counts(OPERATOR, "chem"));

    Arc::make_mut(&mut cluster.settings).mcs_private_data = true;
    let access = access(&Viewer::User(CAROL), &cluster);
    for reach in [access.jobs, access.job_history, access.usage] {
        assert!(reach.shows(CAROL, "chem") && !reach.shows(ALICE, "physics"));
    }
}

#[test]
fn the_history_is_private_until_someone_tells_slurmdbds_words() {
    let stated = AccessConfig {
        slurmdbd_private_data: Some(vec![Events]),
        ..AccessConfig::default()
    };
    let public = AccessConfig {
        public_clusters: vec!["hpc".into()],
        ..AccessConfig::default()
    };
    let alice = Viewer::User(ALICE);
    for silent in [
        None,
        slurmdbd(Kind::Asked, None),
        slurmdbd(Kind::DoesNotTell, None),
    ] {
        let cluster = cluster(&[], silent.clone());
        assert_eq!(limited_for_alice(&cluster), WHOLE_HISTORY, "{silent:?}");
        assert_eq!(
            limited(&Access::new(&alice, "hpc", &cluster, &stated)),
            ["node_history"]
        );
        // A controller that reports a slurmdbd overrules `public_clusters`.
        let opened = limited(&Access::new(&alice, "hpc", &cluster, &public)).is_empty();
        assert_eq!(opened, silent.is_none());
    }
}

#[test]
fn the_settings_never_undo_what_slurmdbd_answered() {
    let config = AccessConfig {
        slurmdbd_private_data: Some(Vec::new()),
        public_clusters: vec!["hpc".into()],
        ..AccessConfig::default()
    };
    let cluster = cluster(&[], slurmdbd(Kind::Asked, Some(&[Jobs])));
    assert_eq!(
        limited(&Access::new(&Viewer::User(ALICE), "hpc", &cluster, &config)),
        ["job_history", "usage"]
    );
}

#[test]
fn an_answer_outlasts_a_silent_slurmdbd_and_an_old_plugin() {
    let mut cluster = cluster(&[], slurmdbd(Kind::Asked, Some(&[Events])));
    for silent in [slurmdbd(Kind::Asked, None), None] {
        report_settings(&mut cluster, &[], silent);
        assert_eq!(limited_for_alice(&cluster), ["node_history"]);
    }
    // No later answer could correct it, so it is dropped.
    report_settings(&mut cluster, &[], slurmdbd(Kind::DoesNotTell, None));
    assert_eq!(limited_for_alice(&cluster), WHOLE_HISTORY);
}

#[test]
fn having_had_no_slurmdbd_is_no_answer() {
    for silent in [slurmdbd(Kind::Asked, None), None] {
        let mut cluster = cluster(&[], no_slurmdbd());
        report_settings(&mut cluster, &[], silent);
        assert_eq!(limited_for_alice(&cluster), WHOLE_HISTORY);
    }
}

#[test]
fn a_cluster_with_no_controller_hides_everything_unless_declared_public() {
    let config = AccessConfig {
        public_clusters: vec!["old".into()],
        ..AccessConfig::default()
    };
    let limited_in = |name| {
        limited(&Access::new(
            &Viewer::Anonymous,
            name,
            &Cluster::default(),
            &config,
        ))
    };
    assert_eq!(limited_in("old"), [""; 0]);
    let closed = Access::new(
        &Viewer::Anonymous,
        "hpc",
        &cluster(&Private::ALL, None),
        &config,
    );
    assert_eq!(limited_in("hpc"), limited(&closed));
}

#[test]
fn a_past_moment_is_history() {
    let cluster = cluster(
        &[],
        slurmdbd(Kind::Asked, Some(&[Jobs, Events, Reservations])),
    );
    let past = limited(&access(&Viewer::User(ALICE), &cluster).in_the_past());
    assert!(
        ["jobs", "nodes", "reservations"]
            .iter()
            .all(|right| past.contains(right)),
        "{past:?}"
    );
}

#[test]
fn hidden_rows_are_taken_out() {
    let mut state = cluster(&[Partitions, Reservations, Users], no_slurmdbd());
    access(&Viewer::User(ALICE), &state).conceal(&mut state);
    assert!(state.partitions.is_empty());
    assert_eq!(Vec::from_iter(state.reservations.keys()), ["for-alice"]);
    assert_eq!(Vec::from_iter(state.associations.keys()), [&ALICE]);
}
