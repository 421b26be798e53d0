//! The sweep of settings, partitions, reservations and licences. These rows are few, so each is built whole and compared afterwards.

use std::{collections::HashMap, hash::Hash, mem};

use spulse_proto::ingest::{ClusterRow, Gone, event::Kind, gone::Row};

use super::sweeper::Sweep;
use crate::{
    rows::fingerprint,
    slurm::{Halt, tables::Tables},
};

#[derive(Default)]
pub struct TableSweep {
    cluster: Option<ClusterRow>,
    partitions: Table<String>,
    reservations: Table<String>,
    licenses: Table<String>,
}

/// The fingerprint of each row that has been sent, and whether this pass has seen it.
#[derive(Default)]
pub struct Table<Key>(HashMap<Key, (u64, bool)>);

impl<Key: Hash + Eq> Table<Key> {
    /// The events that take the table from what was sent to `rows`.
    pub fn update<R: prost::Message>(
        &mut self,
        rows: Vec<R>,
        key: fn(&R) -> Key,
        kind: fn(R) -> Kind,
        gone: fn(Key) -> Row,
    ) -> Vec<Kind> {
        let mut events: Vec<_> = rows
            .into_iter()
            .filter(|row| self.changed(key(row), row))
            .map(kind)
            .collect();
        events.extend(self.finish(gone));
        events
    }

    pub fn changed(&mut self, key: Key, row: &impl prost::Message) -> bool {
        let now = fingerprint(row.encode_to_vec());
        self.0
            .insert(key, (now, true))
            .is_none_or(|(before, _)| before != now)
    }

    /// Ends a pass, with an event for each row that it has not seen.
    pub fn finish(&mut self, gone: fn(Key) -> Row) -> Vec<Kind> {
        let unseen = self.0.extract_if(|_, (_, seen)| !mem::take(seen));
        unseen
            .map(|(key, _)| {
                Kind::Gone(Gone {
                    row: Some(gone(key)),
                })
            })
            .collect()
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.0.keys()
    }

    pub fn has(&self, key: &Key) -> bool {
        self.0.contains_key(key)
    }
}

impl TableSweep {
    pub fn cluster(&mut self, sweep: Sweep) -> Result<(), Halt> {
        let row = sweep.controller.cluster(sweep.slurmdbd())?;
        let changed = self.cluster.replace(row.clone()).as_ref() != Some(&row);
        sweep.emit(changed.then_some(Kind::Cluster(row)))
    }

    /// Sends slurmdbd's answer as soon as it has changed. It costs no lock otherwise.
    pub fn slurmdbd(&mut self, sweep: Sweep) -> Result<(), Halt> {
        let sent = self.cluster.as_ref().and_then(|row| row.slurmdbd.as_ref());
        if sent == Some(&sweep.slurmdbd()) {
            return Ok(());
        }
        self.cluster(sweep)
    }

    pub fn small(&mut self, sweep: Sweep, mut tables: Tables) -> Result<(), Halt> {
        // A hierarchical resource has a record for each layer.
        tables.licenses.sort_by(|a, b| a.name.cmp(&b.name));
        tables.licenses.dedup_by(|next, kept| {
            let same = next.name == kept.name;
            if same {
                kept.layers.append(&mut next.layers);
            }
            same
        });
        sweep.emit(self.partitions.update(
            tables.partitions,
            |row| row.name.clone(),
            Kind::Partition,
            Row::Partition,
        ))?;
        sweep.emit(self.reservations.update(
            tables.reservations,
            |row| row.name.clone(),
            Kind::Reservation,
            Row::Reservation,
        ))?;
        sweep.emit(self.licenses.update(
            tables.licenses,
            |row| row.name.clone(),
            Kind::License,
            Row::License,
        ))
    }
}
