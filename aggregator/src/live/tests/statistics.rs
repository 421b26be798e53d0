use spulse_proto::ingest::{Cycles, Rpc, Statistics, event::Kind};

use super::Fed;

fn rpcs(rows: &[(&str, u32, u64)]) -> Vec<Rpc> {
    rows.iter()
        .map(|&(name, count, total_us)| Rpc {
            name: name.into(),
            count,
            total_us,
        })
        .collect()
}

/// The totals of `a`, and what is unattributed, after these tables by type. The table by user has only `a`.
fn totals(tables: &[&[(&str, u32, u64)]]) -> ((u64, u64), u64) {
    let mut fed = Fed::default();
    for table in tables {
        let statistics = Statistics {
            rpcs_by_type: rpcs(table),
            rpcs_by_user: rpcs(&table[..1]),
            ..Default::default()
        };
        fed.at(1, Kind::Statistics(statistics));
    }
    let scheduling = &fed.cluster.scheduling;
    let row = scheduling.rpcs_by_type.rows["a"];
    (
        (row.total_calls, row.total_us),
        scheduling.rpcs_by_user.unattributed.total_calls,
    )
}

#[test]
fn rpc_totals_survive_resets_and_wraps() {
    assert_eq!(
        totals(&[&[("a", 5, 50)], &[("a", 7, 20_360_765_221)]]),
        ((7, 20_360_765_221), 0)
    );
    assert_eq!(totals(&[&[("a", 5, 50)], &[("a", 2, 20)]]), ((7, 70), 0));
    assert_eq!(
        totals(&[&[("a", u32::MAX, 50)], &[("a", 1, 60)]]),
        (((1 << 32) + 1, 60), 0)
    );
    // The reset shows only in `b`, since `a` has already passed its old figures.
    assert_eq!(
        totals(&[&[("a", 5, 50), ("b", 3, 30)], &[("a", 6, 60)]]).0,
        (11, 110)
    );
}

#[test]
fn calls_that_a_full_table_leaves_out_are_unattributed() {
    assert_eq!(
        totals(&[&[("a", 5, 50), ("b", 3, 30)], &[("a", 5, 50), ("b", 4, 40)]]).1,
        4
    );
}

#[test]
fn cycle_totals_survive_midnight_and_a_restart() {
    let mut fed = Fed::default();
    let mut send = |controller_start_time, since_time, count, backfilled_heterogeneous| {
        let main = Some(Cycles {
            count,
            total_us: u64::from(count) * 10,
            ..Cycles::default()
        });
        let statistics = Statistics {
            controller_start_time,
            since_time,
            main,
            backfilled_heterogeneous,
            ..Default::default()
        };
        fed.at(1, Kind::Statistics(statistics));
        let scheduling = &fed.cluster.scheduling;
        (
            scheduling.main.count,
            scheduling.main.total_us,
            scheduling.heterogeneous_since_start,
        )
    };
    assert_eq!(send(1, 1, 4, 2), (4, 40, 2));
    assert_eq!(send(1, 1, 6, 2), (6, 60, 2));
    assert_eq!(send(1, 86_400, 7, 1), (13, 130, 3));
    assert_eq!(send(90_000, 90_000, 1, 0), (14, 140, 0));
}
