//! Removing what is older than the site wants to keep. It works on a full disk too, since it is what makes room.

use anyhow::Result;

use super::{ClusterRecord, Store, Table, key, log::position_at};

impl Store {
    /// Removes a cluster's events from before `before_ms`, but for those since the last checkpoint before it: a replay
    /// of any later moment needs them.
    pub fn expire_events(&self, record: &mut ClusterRecord, before_ms: i64) -> Result<()> {
        let (name, mut transaction) = (record.name.clone(), self.transaction());
        let kept = self
            .find_checkpoint(&name, position_at(before_ms))?
            .unwrap_or_default();
        let expired = [
            (Table::Log, kept + 1),
            (Table::Feed, kept + 1),
            (Table::NodeFeed, kept + 1),
            (Table::Checkpoints, kept),
        ]
        .map(|(table, end)| (table, key(&name, &[]), key(&name, &[end])));
        if kept > record.expired_to {
            for (table, from, to) in &expired {
                transaction.batch.delete_range_cf(self.cf(*table), from, to);
            }
            transaction.put_cluster(&ClusterRecord {
                expired_to: kept,
                ..record.clone()
            });
        }
        for sender in self.senders(&name) {
            let sender = sender?;
            if sender.heard_ms < before_ms && record.controller != Some(sender.sender.id) {
                transaction
                    .batch
                    .delete_cf(self.cf(Table::Senders), key(&name, &[sender.sender.id]));
            }
        }
        transaction.commit_without_room(false)?;
        record.expired_to = record.expired_to.max(kept);
        if kept > 0 {
            for (table, from, to) in &expired {
                self.reclaim(*table, from, to);
            }
        }
        Ok(())
    }
}
