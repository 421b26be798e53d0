//! The licences that a job is short of, and who has them.
//!
//! Slurm starts a job only if its licences are left after three things: those that jobs hold, those that a licence
//! server has given out elsewhere, and those of any reservation of others that the job would overlap. A hierarchical
//! resource is judged node by node instead, by the layers that have the node.

use spulse_proto::{
    ingest::{LicenseLayer, LicenseRow},
    v1::Obstacle,
};

use super::{
    Inquiry, Prospect,
    obstacles::{NAMED, obstacle},
};
use crate::model::{HostList, Node, license, words::count};

impl<'a> Inquiry<'a> {
    /// One obstacle for each licence that is short.
    pub(super) fn licenses(&self, prospects: &[Prospect]) -> Vec<Obstacle> {
        let list = &self.job.request.licenses;
        let mut short = Vec::new();
        for (name, asked) in license::parse_list(list) {
            let Some(row) = self.cluster.licenses.get(name) else {
                continue;
            };
            let shortage = if row.layers.is_empty() {
                self.shortage_of_license(row, asked)
            } else {
                self.shortage_in_layers(row, asked, prospects)
            };
            // Of alternatives, one is enough.
            if shortage.is_none() && list.contains('|') {
                return Vec::new();
            }
            short.extend(shortage);
        }
        short
    }

    fn shortage_of_license(&self, row: &LicenseRow, asked: u64) -> Option<Obstacle> {
        // Each is a number of licences, and where they are.
        let mut taken = vec![
            (row.used.into(), "in use".to_owned()),
            (row.deficit.into(), "in use outside this cluster".to_owned()),
        ];
        let mut in_hidden_reservations = 0;
        for reservation in self.rival_reservations() {
            let same =
                license::parse_list(&reservation.licenses).filter(|(name, _)| *name == row.name);
            let reserved: u64 = same.map(|(_, count)| count).sum();
            if self.visible.reservations.contains_key(&*reservation.name) {
                taken.push((
                    reserved,
                    format!("kept for the reservation {}", reservation.name),
                ));
            } else {
                in_hidden_reservations += reserved;
            }
        }
        taken.push((in_hidden_reservations, "reserved".to_owned()));
        taken.retain(|(count, _)| *count > 0);

        let total = u64::from(row.total);
        let all_taken: u64 = taken.iter().map(|(count, _)| count).sum();
        if all_taken.saturating_add(asked) <= total {
            return None;
        }
        let found = if asked > total {
            format!("The cluster has {total}.")
        } else {
            let clauses: Vec<_> = taken
                .iter()
                .map(|(count, place)| format!("{} {place}", are(*count)))
                .collect();
            format!("Of the cluster's {total}, {}.", clauses.join(" and "))
        };
        Some(Obstacle {
            used: Some(row.used.into()),
            limit: Some(total),
            ..license_obstacle(row, asked, &found)
        })
    }

    /// A hierarchical resource is short if no partition of the job's has enough nodes on which it can be had.
    fn shortage_in_layers(
        &self,
        row: &LicenseRow,
        asked: u64,
        prospects: &[Prospect],
    ) -> Option<Obstacle> {
        let is_short = |layer: &LicenseLayer| {
            let total = layer.total.map_or(u64::MAX, u64::from);
            u64::from(layer.used).saturating_add(asked) > total
        };
        let layers: Vec<_> = row
            .layers
            .iter()
            .map(|layer| (layer, HostList::lenient(&layer.node_list)))
            .collect();
        let can_be_had_on = |node: &Node| {
            let mut own = layers
                .iter()
                .filter(|(_, nodes)| nodes.contains(&node.row.name));
            let one_has_room = own.clone().any(|(layer, _)| !is_short(layer));
            one_has_room
                && (row.mode == license::MODE_ONE_LAYER || own.all(|(layer, _)| !is_short(layer)))
        };
        let can_be_had_in = |prospect: &Prospect| {
            let nodes = prospect.nodes.iter().filter(|node| can_be_had_on(node));
            let on_named = prospect
                .placement
                .named()
                .iter()
                .all(|node| can_be_had_on(node));
            on_named && nodes.count() >= self.need().min_nodes() as usize
        };
        if prospects.iter().any(can_be_had_in) {
            return None;
        }

        let job_nodes = prospects.iter().flat_map(|prospect| &prospect.nodes);
        let in_the_way = layers.iter().filter(|(layer, nodes)| {
            is_short(layer) && job_nodes.clone().any(|node| nodes.contains(&node.row.name))
        });
        let mut sentences = vec!["Too few of its nodes have that many left.".to_owned()];
        for (layer, _) in in_the_way.take(NAMED).filter(|_| self.shows_nodes) {
            let (total, used) = (layer.total.unwrap_or_default(), are(layer.used.into()));
            sentences.push(format!(
                "Of the {total} on {}, {used} in use.",
                layer.node_list
            ));
        }
        Some(license_obstacle(row, asked, &sentences.join(" ")))
    }
}

fn license_obstacle(row: &LicenseRow, asked: u64, found: &str) -> Obstacle {
    let text = format!(
        "It needs {} of {}. {found}",
        count(asked, "licence"),
        row.name
    );
    Obstacle {
        name: row.name.clone(),
        asked: Some(asked),
        ..obstacle("license", text)
    }
}

/// As in "1 is" and "2 are".
fn are(count: u64) -> String {
    match count {
        1 => "1 is".into(),
        count => format!("{count} are"),
    }
}
