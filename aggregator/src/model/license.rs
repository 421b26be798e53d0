//! Licences, and Slurm's hierarchical resources, which are licences that belong to sets of nodes.
//!
//! A hierarchical resource has layers, such as one for each rack and one for the whole machine. In mode 1 a job takes
//! what it needs from one layer. In modes 2 and 3 it counts in every layer that has one of its nodes, so a sum over all
//! layers would count it several times.

use std::cmp::Reverse;

use spulse_proto::ingest::{LicenseLayer, LicenseRow};

use super::HostList;

/// The mode in which each layer is a pool of its own.
pub const MODE_ONE_LAYER: u32 = 1;

/// A licence's figures for the whole cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Usage {
    /// Absent if there is no limit.
    pub total: Option<u64>,
    pub used: u64,
}

pub fn usage(row: &LicenseRow) -> Usage {
    if row.layers.is_empty() {
        return Usage {
            total: Some(row.total.into()),
            used: row.used.into(),
        };
    }
    let pools = if row.mode == MODE_ONE_LAYER {
        row.layers.iter().collect()
    } else {
        top_layers(&row.layers)
    };
    Usage {
        total: pools.iter().map(|pool| pool.total.map(u64::from)).sum(),
        used: pools.iter().map(|pool| u64::from(pool.used)).sum(),
    }
}

/// The layers that lie within no other. Of two with the same nodes, the one with the lower limit is the top.
fn top_layers(layers: &[LicenseLayer]) -> Vec<&LicenseLayer> {
    /// Slurm's own limit on the nodes of a cluster.
    const MOST_NODES: usize = 65_536;
    let mut widest_first: Vec<_> = layers
        .iter()
        .map(|layer| (layer, HostList::lenient(&layer.node_list)))
        .collect();
    widest_first.sort_by_cached_key(|(layer, nodes)| {
        let width = nodes.names().take(MOST_NODES).count();
        (Reverse(width), layer.total.unwrap_or(u32::MAX))
    });
    let mut tops: Vec<(&LicenseLayer, HostList)> = Vec::new();
    for (layer, nodes) in widest_first {
        let lies_within = |top: &HostList| {
            nodes
                .names()
                .take(MOST_NODES)
                .all(|name| top.contains(&name))
        };
        if !tops.iter().any(|(_, top)| lies_within(top)) {
            tops.push((layer, nodes));
        }
    }
    tops.into_iter().map(|(layer, _)| layer).collect()
}

/// The names and counts in a job's or reservation's list, such as `ansys:2,matlab` or `power(n[1,3]):5|flat*2`.
pub fn parse_list(list: &str) -> impl Iterator<Item = (&str, u64)> {
    let mut in_brackets = false;
    let is_separator = move |sign: char| {
        in_brackets = sign == '(' || in_brackets && sign != ')';
        !in_brackets && matches!(sign, ',' | ';' | '|')
    };
    list.split(is_separator).filter_map(|item| {
        let (name, count) = item.split_once([':', '*', '=']).unwrap_or((item, "1"));
        let name = name.split_once('(').map_or(name, |(name, _nodes)| name);
        let count = count.parse().ok()?;
        (!name.is_empty()).then_some((name, count))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_counts_once_however_many_layers_it_is_in() {
        let layer = |node_list: &str, total, used| LicenseLayer {
            node_list: node_list.into(),
            total,
            used,
        };
        let row = |mode, layers: &[LicenseLayer]| LicenseRow {
            mode,
            layers: layers.to_vec(),
            ..LicenseRow::default()
        };
        let figures = |total, used| Usage { total, used };
        let mut layers = vec![layer("n[1-2]", Some(4), 3), layer("n[3-4]", Some(4), 0)];
        assert_eq!(usage(&row(2, &layers)), figures(Some(8), 3));

        layers.push(layer("n[1-4]", Some(6), 3));
        assert_eq!(usage(&row(2, &layers)), figures(Some(6), 3));
        assert_eq!(usage(&row(3, &layers)), figures(Some(6), 3));
        // In mode 1 the same figures are those of two jobs.
        assert_eq!(usage(&row(1, &layers)), figures(Some(14), 6));

        layers[2].total = None;
        assert_eq!(usage(&row(2, &layers)), figures(None, 3));
    }

    #[test]
    fn lists_are_read_in_each_of_slurms_forms() {
        let read = |list| parse_list(list).collect::<Vec<_>>();
        assert_eq!(read(""), []);
        assert_eq!(read("a:2,b@db;c*3"), [("a", 2), ("b@db", 1), ("c", 3)]);
        assert_eq!(read("power(n[1,3]):5|d=2"), [("power", 5), ("d", 2)]);
    }
}
