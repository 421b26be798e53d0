//! Accounts, QOS, reservations and licences.

use std::collections::BTreeMap;

use spulse_proto::{
    ingest::{LicenseRow, ReservationRow},
    v1::QueueTotals,
};

use super::{
    Exposition, Scrape,
    queue::{CPUS, GPUS, JOBS},
};
use crate::{
    live::Cell,
    model::{job_state, license},
};

/// A part of the queue's value for a label, if it may be shown.
type Label = for<'a> fn(&Scrape, &'a Cell) -> Option<&'a str>;

pub(super) fn standard(out: &mut Exposition) {
    out.topic("Standard: reservations and fair share");
    let labels = &[
        "reservation_name",
        "state",
        "users",
        "nodes",
        "partition",
        "flags",
    ];
    out.gauge(
        "slurm_reservation_info",
        labels,
        "1 for each reservation.",
        |scrape, series| {
            for row in scrape.sight.state.reservations.values() {
                let state = if (row.start_time..=row.end_time).contains(&scrape.sight.time) {
                    "ACTIVE"
                } else {
                    "INACTIVE"
                };
                series.put(
                    &[
                        &row.name,
                        state,
                        &row.users,
                        &row.node_list,
                        &row.partition,
                        &row.flags,
                    ],
                    true,
                );
            }
        },
    );
    let mut reservations = |name: &str, help, figure: fn(&ReservationRow) -> i64| {
        out.gauge(
            &format!("slurm_reservation_{name}"),
            &["reservation_name"],
            help,
            |scrape, series| {
                scrape
                    .sight
                    .state
                    .reservations
                    .values()
                    .for_each(|row| series.put(&[&row.name], figure(row)));
            },
        );
    };
    reservations(
        "start_time_seconds",
        "When it starts, in seconds since the epoch.",
        |row| row.start_time,
    );
    reservations(
        "end_time_seconds",
        "When it ends, in seconds since the epoch.",
        |row| row.end_time,
    );
    reservations("node_count", "Nodes reserved.", |row| row.node_count.into());
    reservations("core_count", "Cores reserved.", |row| row.core_count.into());
    let help = "Slurm's fair-share factor or, where it computes none, the mean of the users below the account.";
    out.gauge(
        "slurm_account_fairshare",
        &["account"],
        help,
        |scrape, series| {
            for (account, factor) in scrape
                .sight
                .fair_shares()
                .into_iter()
                .filter(|_| scrape.by_account)
            {
                series.put(&[account], factor);
            }
        },
    );
}

pub(super) fn usage(out: &mut Exposition) {
    out.topic("Accounts, QOS and licences");
    let dimensions: [(&[&str], Label); 2] = [
        (&["account", "state"], |scrape, cell| {
            scrape.by_account.then_some(&cell.owner.account)
        }),
        (&["qos", "state"], |_, cell| Some(&cell.owner.qos)),
    ];
    for (labels, label) in dimensions {
        let groups: Vec<_> = out
            .scrapes
            .iter()
            .map(|scrape| active_by(scrape, label))
            .collect();
        for (word, what, figure) in [JOBS, CPUS, GPUS] {
            let help = format!("{what} that are in the queue, by the state that squeue shows.");
            out.gauge(
                &format!("slurm_{}_{word}", labels[0]),
                labels,
                &help,
                |_, series| {
                    groups[series.index]
                        .iter()
                        .for_each(|(labels, totals)| series.put(labels, figure(totals)));
                },
            );
        }
    }
    let help = "Fair Tree's LevelFS: the account's shares over its usage, among its siblings.";
    out.gauge(
        "slurm_account_level_fs",
        &["account"],
        help,
        |scrape, series| {
            for row in scrape
                .sight
                .state
                .associations
                .values()
                .filter(|row| scrape.by_account && row.user.is_empty())
            {
                row.level_fs
                    .into_iter()
                    .for_each(|level| series.put(&[&row.account], level));
            }
        },
    );
    let mut licenses = |name, help, figure: fn(&LicenseRow) -> Option<u64>| {
        out.gauge(name, &["license"], help, |scrape, series| {
            for row in scrape.sight.state.licenses.values() {
                if let Some(value) = figure(row) {
                    series.put(&[&row.name], value);
                }
            }
        });
    };
    licenses(
        "slurm_licenses",
        "Licences that Slurm manages. For a hierarchical resource of mode 2 or 3, those of its top layers.",
        |row| license::usage(row).total,
    );
    licenses("slurm_licenses_used", "Licences that jobs hold.", |row| {
        Some(license::usage(row).used)
    });
    licenses(
        "slurm_licenses_deficit",
        "Remote licences of this cluster's that the licence server has given out elsewhere.",
        |row| Some(row.deficit.into()),
    );
}

fn active_by(scrape: &Scrape, label: Label) -> BTreeMap<[&str; 2], QueueTotals> {
    scrape.sight.jobs_by(|cell| {
        label(scrape, cell)
            .filter(|_| job_state::is_active(cell.state))
            .map(|name| [name, cell.shown()])
    })
}
