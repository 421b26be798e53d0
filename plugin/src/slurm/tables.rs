//! Reading the small tables: settings, partitions, reservations and licences.

use spulse_proto::ingest::{ClusterRow, LicenseRow, PartitionRow, ReservationRow, Slurmdbd};

use super::{
    Controller, Halt, Lock, Release,
    lock::Levels,
    memory::text,
    sys::{self, READ_LOCK},
};
use crate::{rows::set, status};

const YEAR_SECONDS: i64 = 365 * 24 * 3600;

#[derive(Default)]
pub struct Tables {
    pub partitions: Vec<PartitionRow>,
    pub reservations: Vec<ReservationRow>,
    pub licenses: Vec<LicenseRow>,
}

/// The record and its public form name these fields alike.
macro_rules! partition_row {
    ($part:expr) => {
        spulse_proto::ingest::PartitionRow {
            name: text($part.name),
            state: super::tables::partition_state($part.state_up).into(),
            default: $part.flags as u64 & u64::from(sys::PART_FLAG_DEFAULT) != 0,
            hidden: $part.flags as u64 & u64::from(sys::PART_FLAG_HIDDEN) != 0,
            max_time_minutes: set($part.max_time),
            max_nodes: set($part.max_nodes),
            min_nodes: set($part.min_nodes).unwrap_or(0),
            priority_tier: $part.priority_tier.into(),
            qos: text($part.qos_char),
        }
    };
}
pub(super) use partition_row;

/// The record and its public form name these fields alike, but for the count in use. A hierarchical resource has a
/// record for each layer, and so gives several rows of one name.
macro_rules! license_row {
    ($license:expr, $used:expr) => {{
        #[cfg(slurm_23_02)]
        let deficit = $license.last_deficit;
        #[cfg(not(slurm_23_02))]
        let deficit = 0;
        #[cfg(slurm_25_05)]
        let (mode, node_list) = (u32::from($license.mode), text($license.nodes));
        #[cfg(not(slurm_25_05))]
        let (mode, node_list) = (0, String::new());
        let mut row = spulse_proto::ingest::LicenseRow {
            name: text($license.name),
            deficit,
            mode,
            ..Default::default()
        };
        if mode == 0 {
            (row.total, row.used) = ($license.total, $used);
        } else {
            row.layers.push(spulse_proto::ingest::LicenseLayer {
                node_list,
                total: set($license.total),
                used: $used,
            });
        }
        row
    }};
}
pub(super) use license_row;

pub(super) fn partition_state(state: u16) -> &'static str {
    match state {
        sys::PARTITION_UP => "UP",
        sys::PARTITION_DOWN => "DOWN",
        sys::PARTITION_DRAIN => "DRAIN",
        _ => "INACTIVE",
    }
}

impl Controller {
    pub fn cluster(&self, slurmdbd: Slurmdbd) -> Result<ClusterRow, Halt> {
        let _lock = self.lock::<()>(Levels::Scheduler(sys::slurmctld_lock_t {
            conf: READ_LOCK,
            ..Default::default()
        }))?;
        // SAFETY: the configuration lock is held, and the struct is public, so the same in all of a major release.
        unsafe {
            let conf = &*self.symbols.conf;
            let mcs = text(conf.mcs_plugin_params).to_lowercase();
            Ok(ClusterRow {
                slurm_version: Release::running().to_string(),
                private_data: conf.private_data.into(),
                slurm_uid: conf.slurm_user_id,
                scheduler_type: text(conf.schedtype),
                scheduler_parameters: text(conf.sched_params),
                priority_type: text(conf.priority_type),
                min_job_age_seconds: conf.min_job_age,
                // What follows a colon is for the MCS plugin.
                mcs_private_data: mcs
                    .split(':')
                    .next()
                    .is_some_and(|common| common.contains("privatedata")),
                polled: !self.layout.ok(),
                slurmdbd: Some(slurmdbd),
            })
        }
    }

    /// Every scheduler lock that the plugin ever takes.
    pub fn lock_tables(&self) -> Result<Lock<'_, Tables>, Halt> {
        // Reservations are guarded by the node lock, and licences in use by the job lock.
        let levels = sys::slurmctld_lock_t {
            conf: READ_LOCK,
            job: READ_LOCK,
            node: READ_LOCK,
            part: READ_LOCK,
            ..Default::default()
        };
        self.lock(Levels::Scheduler(levels))
    }

    pub fn tables(&self) -> Result<Tables, Halt> {
        let _lock = self.lock_tables()?;
        let mut tables = Tables::default();
        // SAFETY: the locks that guard these lists, and the strings of their items, are held.
        unsafe {
            self.each(
                *self.symbols.partitions,
                |partition: &sys::part_record_t| {
                    tables.partitions.push(partition_row!(partition));
                    Ok(())
                },
            )?;
            self.each(*self.symbols.reservations, |reservation| {
                tables
                    .reservations
                    .push(self.reservation_row(&public_form(reservation)));
                Ok(())
            })?;
            self.each(*self.symbols.licenses, |license: &sys::licenses_t| {
                tables.licenses.push(license_row!(license, license.used));
                Ok(())
            })?;
        }
        Ok(tables)
    }

    /// # Safety
    /// The reservation's strings must be valid.
    pub(super) unsafe fn reservation_row(
        &self,
        reservation: &sys::reserve_info_t,
    ) -> ReservationRow {
        // SAFETY: the function only reads the reservation, and returns a string for us to free.
        unsafe {
            let mut flags =
                (self.symbols.reservation_flags_string)(std::ptr::from_ref(reservation).cast_mut());
            let row = ReservationRow {
                name: text(reservation.name),
                start_time: reservation.start_time,
                end_time: reservation.end_time,
                users: text(reservation.users),
                accounts: text(reservation.accounts),
                node_list: text(reservation.node_list),
                partition: text(reservation.partition),
                flags: text(flags),
                node_count: set(reservation.node_cnt).unwrap_or(0),
                core_count: set(reservation.core_cnt).unwrap_or(0),
                licenses: text(reservation.licenses),
            };
            (self.symbols.xfree)(&mut flags);
            row
        }
    }
}

/// What scontrol would be sent. It borrows the record's strings.
fn public_form(record: &sys::slurmctld_resv_t) -> sys::reserve_info_t {
    let (mut start_time, mut end_time) = (record.start_time_first, record.end_time);
    if record.flags & sys::RESERVE_FLAG_TIME_FLOAT != 0 {
        // A floating reservation is always the same time ahead. Whole minutes keep it from changing at every sweep.
        start_time = record.start_time + status::now_ms() / 60_000 * 60 + 60;
        match record.duration {
            u32::MAX => end_time = start_time + YEAR_SECONDS,
            0 | crate::rows::NO_VAL => start_time = start_time.min(end_time),
            minutes => end_time = start_time + i64::from(minutes) * 60,
        }
    }
    sys::reserve_info_t {
        name: record.name,
        start_time,
        end_time,
        users: record.users,
        accounts: record.accounts,
        node_list: record.node_list,
        partition: record.partition,
        licenses: record.licenses,
        flags: record.flags,
        purge_comp_time: record.purge_comp_time,
        node_cnt: record.node_cnt,
        core_cnt: record.core_cnt,
        ..Default::default()
    }
}
