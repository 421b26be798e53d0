//! Fair share by account.

use std::collections::BTreeMap;

use super::Sight;

impl Sight {
    /// Slurm's factor for each account or, since Fair Tree computes none for accounts, the mean of the users at any
    /// depth below it. An account with neither is left out.
    pub fn fair_shares(&self) -> BTreeMap<&str, f64> {
        let associations = &self.state.associations;
        let mut below = foldhash::HashMap::<u32, (f64, u32)>::default();
        for user in associations.values().filter(|row| !row.user.is_empty()) {
            let Some(factor) = user.fair_share else {
                continue;
            };
            let parents = std::iter::successors(associations.get(&user.parent_id), |row| {
                associations.get(&row.parent_id)
            });
            // The bound holds even if rows that are halfway through a move form a ring.
            for account in parents.take(associations.len()) {
                let (sum, users) = below.entry(account.id).or_default();
                (*sum, *users) = (*sum + factor, *users + 1);
            }
        }
        let mean = |id| below.get(&id).map(|(sum, users)| sum / f64::from(*users));
        let accounts = associations.values().filter(|row| row.user.is_empty());
        accounts
            .filter_map(|row| {
                Some((
                    row.account.as_str(),
                    row.fair_share.or_else(|| mean(row.id))?,
                ))
            })
            .collect()
    }
}
