//! The sweep of associations, QOS and users' privileges.
//!
//! Slurm may replace their lists between two locks, so a slice can only find its place again from the list's head.
//! That is quick enough for users and QOS. Associations are many more, and go by id instead.

use std::mem;

use spulse_proto::ingest::{event::Kind, gone::Row};

use super::{sweeper::Sweep, tables::Table};
use crate::slurm::{
    Halt, Lock, Place,
    accounting::{Accounting, FairShare, Privileges},
};

/// Slurm keeps associations in this many chains, by id. Lookups in one chain after another stay in the cache.
const CHAINS: u32 = 1000;
/// New ids are searched for in blocks that have this many in each chain.
const SEARCH_DEPTH: u32 = 100;
/// The database numbers associations in turn. If ids are sparser than this, walking the list costs less than trying them.
const SPARSEST: usize = 16;

#[derive(Default)]
pub struct AccountingSweep {
    privileges: Privileges,
    associations: Table<u32>,
    qos: Table<String>,
}

impl AccountingSweep {
    /// Whether any have changed, which must not wait for a pass over the associations.
    pub fn privileges(&mut self, sweep: Sweep) -> Result<bool, Halt> {
        let now = in_slices(sweep, |lock, place, found| lock.privileges(place, found))?;
        Ok(mem::replace(&mut self.privileges, now) != self.privileges)
    }

    pub fn pass(&mut self, sweep: Sweep) -> Result<(), Halt> {
        let count = || Ok(sweep.controller.lock_accounting()?.association_count());
        let fair_share = sweep.controller.fair_share()?;
        let mut known: Vec<_> = self.associations.keys().copied().collect();
        known.sort_unstable_by_key(|id| id % CHAINS);
        let mut found = self.read(sweep, known, fair_share, usize::MAX)?;
        for first in (0..).step_by((CHAINS * SEARCH_DEPTH) as usize) {
            let count = count()?;
            if found >= count {
                break;
            }
            let walk = count <= CHAINS as usize || first as usize >= SPARSEST * count;
            let mut ids: Vec<_> = if walk {
                in_slices(sweep, |lock, place, ids| lock.association_ids(place, ids))?
            } else {
                (first..first + CHAINS)
                    .flat_map(|id| (0..SEARCH_DEPTH).map(move |depth| id + depth * CHAINS))
                    .collect()
            };
            ids.retain(|id| !self.associations.has(id));
            found += self.read(sweep, ids, fair_share, count - found)?;
            if walk {
                break;
            }
        }
        sweep.emit(self.associations.finish(Row::AssociationId))?;
        // Without accounting there are no associations, and then no QOS either.
        let qos = if found == 0 {
            Vec::new()
        } else {
            in_slices(sweep, |lock, place, rows| lock.qos(place, rows))?
        };
        sweep.emit(
            self.qos
                .update(qos, |row| row.name.clone(), Kind::Qos, Row::Qos),
        )
    }

    /// Sends those of these associations that have changed, until `enough` have been found. Returns how many were.
    fn read(
        &mut self,
        sweep: Sweep,
        ids: Vec<u32>,
        fair_share: FairShare,
        enough: usize,
    ) -> Result<usize, Halt> {
        let (mut ids, mut found) = (ids.into_iter(), 0);
        while ids.len() > 0 && found < enough {
            sweep.pause()?;
            let mut rows = Vec::with_capacity(256);
            let lock = sweep.controller.lock_accounting()?;
            for id in ids.by_ref() {
                rows.extend(lock.association(id, fair_share));
                if lock.expired() {
                    break;
                }
            }
            drop(lock);
            found += rows.len();
            for row in &mut rows {
                (row.operator, row.coordinates) =
                    self.privileges.get(&row.user).cloned().unwrap_or_default();
            }
            rows.retain(|row| self.associations.changed(row.id, row));
            sweep.emit(rows.into_iter().map(Kind::Association))?;
        }
        Ok(found)
    }
}

/// Collects from a whole list. `slice` says whether that has ended.
fn in_slices<T: Default>(
    sweep: Sweep,
    slice: impl Fn(&Lock<Accounting>, &mut Place, &mut T) -> Result<bool, Halt>,
) -> Result<T, Halt> {
    let (mut place, mut all) = Default::default();
    while !slice(&sweep.controller.lock_accounting()?, &mut place, &mut all)? {
        sweep.pause()?;
    }
    Ok(all)
}
