//! Reading associations, QOS and users from the controller's copy of the accounting database.
//!
//! These structs are public, so they can be read in any micro release.

use std::{collections::HashMap, ptr};

use spulse_proto::ingest::{AssociationRow, Limit, QosRow};

use super::{
    Controller, Halt, Lock,
    lock::{Levels, Place},
    memory::{array, long_double, text},
    sys::{self, READ_LOCK},
};
use crate::rows::{NO_VAL, NO_VAL64, set};

/// What a [`Lock`] on the accounting lists guards. None of the scheduler's own locks is held with it.
pub struct Accounting;

/// Whether a user is an operator, and the accounts that they coordinate.
pub type Privileges = HashMap<String, (bool, Vec<String>)>;

/// How sshare arrives at a fair share factor.
#[derive(Clone, Copy)]
pub enum FairShare {
    Unused,
    Tree,
    Classic { dampening: f64 },
}

impl Controller {
    pub fn lock_accounting(&self) -> Result<Lock<'_, Accounting>, Halt> {
        let levels = sys::assoc_mgr_lock_t {
            assoc: READ_LOCK,
            qos: READ_LOCK,
            tres: READ_LOCK,
            user: READ_LOCK,
            ..Default::default()
        };
        self.lock(Levels::Accounting(levels))
    }

    pub fn fair_share(&self) -> Result<FairShare, Halt> {
        let _lock = self.lock::<()>(Levels::Scheduler(sys::slurmctld_lock_t {
            conf: READ_LOCK,
            ..Default::default()
        }))?;
        // SAFETY: the configuration lock is held.
        let (conf, plugin) = unsafe {
            (
                &*self.symbols.conf,
                text((*self.symbols.conf).priority_type),
            )
        };
        Ok(if plugin != "priority/multifactor" {
            FairShare::Unused
        } else if u32::from(conf.priority_flags) & sys::PRIORITY_FLAGS_FAIR_TREE != 0 {
            FairShare::Tree
        } else {
            FairShare::Classic {
                dampening: conf.fs_dampening_factor.max(1).into(),
            }
        })
    }
}

impl Lock<'_, Accounting> {
    pub fn association_count(&self) -> usize {
        // SAFETY: the association lock is held. list_count takes null.
        unsafe {
            (self.controller.symbols.list_count)(*self.controller.symbols.associations) as usize
        }
    }

    /// Adds the next ids of the list, and says whether it has ended.
    pub fn association_ids(&self, place: &mut Place, ids: &mut Vec<u32>) -> Result<bool, Halt> {
        // SAFETY: the association lock is held.
        unsafe {
            self.resume(
                *self.controller.symbols.associations,
                place,
                |association: &sys::slurmdb_assoc_rec_t| {
                    ids.push(association.id);
                    Ok(())
                },
            )
        }
    }

    /// Adds the next users who have any, and says whether the list has ended.
    pub fn privileges(&self, place: &mut Place, privileges: &mut Privileges) -> Result<bool, Halt> {
        let controller = self.controller;
        // SAFETY: the user lock is held, and a user owns the list of their accounts.
        unsafe {
            self.resume(
                *controller.symbols.users,
                place,
                |user: &sys::slurmdb_user_rec_t| {
                    let mut accounts = Vec::new();
                    controller.each(user.coord_accts, |account: &sys::slurmdb_coord_rec_t| {
                        accounts.push(text(account.name));
                        Ok(())
                    })?;
                    let operator = u32::from(user.admin_level) >= sys::SLURMDB_ADMIN_OPERATOR;
                    if operator || !accounts.is_empty() {
                        privileges.insert(text(user.name), (operator, accounts));
                    }
                    Ok(())
                },
            )
        }
    }

    /// The row without its user's privileges.
    pub fn association(&self, id: u32, fair_share: FairShare) -> Option<AssociationRow> {
        let symbols = &self.controller.symbols;
        let (mut wanted, mut found) = (
            sys::slurmdb_assoc_rec_t {
                id,
                ..Default::default()
            },
            ptr::null_mut(),
        );
        // SAFETY: the locks are held. The lookup fills `wanted` with borrowed pointers only, and with a list present
        // it does not ask the database.
        unsafe {
            if id == 0 || (*symbols.associations).is_null() {
                return None;
            }
            (symbols.assoc_mgr_fill_in_assoc)(ptr::null_mut(), &mut wanted, 0, &mut found, true);
            let unset = found
                .as_ref()?
                .usage
                .as_ref()
                .is_some_and(|usage| long_double(usage.usage_efctv) == f64::from(NO_VAL));
            if unset && !(*found).user.is_null() && matches!(fair_share, FairShare::Classic { .. })
            {
                // Slurm works out a user's usage only on demand, and does so for sshare under this same read lock.
                (symbols.priority_g_set_assoc_usage)(found);
            }
            let (a, usage) = (&*found, (*found).usage.as_ref());
            let mut limits = self.limits(usage.map(|usage| {
                (
                    usage.grp_used_wall,
                    usage.usage_tres_raw,
                    usage.grp_used_tres_run_secs,
                )
            }));
            limits.counts([
                ("GrpJobs", a.grp_jobs),
                ("GrpJobsAccrue", a.grp_jobs_accrue),
                ("GrpSubmitJobs", a.grp_submit_jobs),
                ("GrpWall", a.grp_wall),
                ("MaxJobs", a.max_jobs),
                ("MaxJobsAccrue", a.max_jobs_accrue),
                ("MaxSubmitJobs", a.max_submit_jobs),
                ("MaxWall", a.max_wall_pj),
            ]);
            limits.tres([
                ("GrpTRES", a.grp_tres_ctld),
                ("GrpTRESMins", a.grp_tres_mins_ctld),
                ("GrpTRESRunMins", a.grp_tres_run_mins_ctld),
                ("MaxTRES", a.max_tres_ctld),
                ("MaxTRESMins", a.max_tres_mins_ctld),
                ("MaxTRESPerNode", a.max_tres_pn_ctld),
            ]);
            let own_shares = a.shares_raw != sys::SLURMDB_FS_USE_PARENT && a.parent_id != 0;
            Some(AssociationRow {
                id,
                parent_id: a.parent_id,
                account: text(a.acct),
                user: text(a.user),
                partition: text(a.partition),
                fair_share: usage.and_then(|usage| fair_share.factor(usage, !a.user.is_null())),
                level_fs: (usage.filter(|_| own_shares && matches!(fair_share, FairShare::Tree)))
                    .map(|usage| long_double(usage.level_fs))
                    .filter(|level| !level.is_nan() && *level != f64::from(NO_VAL)),
                limits: limits.found,
                uid: set(a.uid).filter(|_| !a.user.is_null()),
                ..Default::default()
            })
        }
    }

    /// Adds the next QOS, and says whether the list has ended.
    pub fn qos(&self, place: &mut Place, rows: &mut Vec<QosRow>) -> Result<bool, Halt> {
        // SAFETY: the QOS and TRES locks are held.
        unsafe {
            self.resume(
                *self.controller.symbols.qos,
                place,
                |q: &sys::slurmdb_qos_rec_t| {
                    let usage = q.usage.as_ref();
                    let mut limits = self.limits(usage.map(|usage| {
                        (
                            usage.grp_used_wall,
                            usage.usage_tres_raw,
                            usage.grp_used_tres_run_secs,
                        )
                    }));
                    limits.counts([
                        ("GrpJobs", q.grp_jobs),
                        ("GrpJobsAccrue", q.grp_jobs_accrue),
                        ("GrpSubmitJobs", q.grp_submit_jobs),
                        ("GrpWall", q.grp_wall),
                        ("MaxJobsPerAccount", q.max_jobs_pa),
                        ("MaxJobsPerUser", q.max_jobs_pu),
                        ("MaxJobsAccruePerAccount", q.max_jobs_accrue_pa),
                        ("MaxJobsAccruePerUser", q.max_jobs_accrue_pu),
                        ("MaxSubmitJobsPerAccount", q.max_submit_jobs_pa),
                        ("MaxSubmitJobsPerUser", q.max_submit_jobs_pu),
                        ("MaxWall", q.max_wall_pj),
                    ]);
                    limits.tres([
                        ("GrpTRES", q.grp_tres_ctld),
                        ("GrpTRESMins", q.grp_tres_mins_ctld),
                        ("GrpTRESRunMins", q.grp_tres_run_mins_ctld),
                        ("MaxTRES", q.max_tres_pj_ctld),
                        ("MaxTRESMins", q.max_tres_mins_pj_ctld),
                        ("MaxTRESPerAccount", q.max_tres_pa_ctld),
                        ("MaxTRESPerNode", q.max_tres_pn_ctld),
                        ("MaxTRESPerUser", q.max_tres_pu_ctld),
                        ("MaxTRESRunMinsPerAccount", q.max_tres_run_mins_pa_ctld),
                        ("MaxTRESRunMinsPerUser", q.max_tres_run_mins_pu_ctld),
                        ("MinTRES", q.min_tres_pj_ctld),
                    ]);
                    rows.push(QosRow {
                        name: text(q.name),
                        limits: limits.found,
                    });
                    Ok(())
                },
            )
        }
    }

    /// # Safety
    /// `usage` must be a record's wall time used, and its arrays of TRES used and of TRES running.
    unsafe fn limits(&self, usage: Option<(f64, *mut u128, *mut u64)>) -> Limits<'_> {
        let (wall_seconds, tres_seconds, running_seconds) =
            usage.unwrap_or((0.0, ptr::null_mut(), ptr::null_mut()));
        // SAFETY: the TRES lock is held, so each array has an entry for each TRES.
        unsafe {
            let count = *self.controller.symbols.tres_count;
            Limits {
                names: array(*self.controller.symbols.tres_names, count),
                wall_seconds,
                tres_seconds: array(tres_seconds, count),
                running_seconds: array(running_seconds, count),
                found: Vec::new(),
            }
        }
    }
}

impl FairShare {
    fn factor(self, usage: &sys::slurmdb_assoc_usage_t, user: bool) -> Option<f64> {
        let effective = long_double(usage.usage_efctv);
        match self {
            Self::Unused => None,
            // The factor is a rank, so 0 means that it has not been worked out yet.
            Self::Tree => Some(usage.fs_factor).filter(|&factor| user && factor > 0.0),
            Self::Classic { .. }
                if effective == f64::from(NO_VAL) || usage.shares_norm == f64::from(NO_VAL) =>
            {
                None
            }
            Self::Classic { .. } if usage.shares_norm <= 0.0 => Some(0.0),
            Self::Classic { dampening } => {
                Some((-effective / usage.shares_norm / dampening).exp2())
            }
        }
    }
}

/// Collects the limits that are set on one association or QOS.
struct Limits<'a> {
    names: &'a [*const std::ffi::c_char],
    wall_seconds: f64,
    tres_seconds: &'a [u128],
    running_seconds: &'a [u64],
    found: Vec<Limit>,
}

impl Limits<'_> {
    fn counts<const N: usize>(&mut self, limits: [(&str, u32); N]) {
        for (name, value) in limits.into_iter().filter(|&(_, value)| value < NO_VAL) {
            let used = (name == "GrpWall").then_some((self.wall_seconds / 60.0) as u64);
            self.found.push(Limit {
                name: name.into(),
                tres: String::new(),
                value: value.into(),
                used,
            });
        }
    }

    /// # Safety
    /// Each pointer must be null, or an array with an entry for each TRES.
    unsafe fn tres<const N: usize>(&mut self, limits: [(&str, *mut u64); N]) {
        for (name, values) in limits {
            // SAFETY: passed on to the caller.
            let values = unsafe { array(values, self.names.len() as u64) };
            for (index, &value) in values
                .iter()
                .enumerate()
                .filter(|&(_, &value)| value < NO_VAL64)
            {
                let used = match name {
                    "GrpTRESMins" => self
                        .tres_seconds
                        .get(index)
                        .map(|&seconds| (long_double(seconds) / 60.0) as u64),
                    "GrpTRESRunMins" => self.running_seconds.get(index).map(|seconds| seconds / 60),
                    _ => None,
                };
                // SAFETY: the TRES lock keeps the names alive.
                let tres = unsafe { text(self.names[index]) };
                self.found.push(Limit {
                    name: name.into(),
                    tres,
                    value,
                    used,
                });
            }
        }
    }
}
