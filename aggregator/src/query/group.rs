//! Grouping by dimensions that a request names.

use std::{collections::BTreeMap, hash::Hash};

use tonic::Status;

use super::Result;

/// How a dimension is read from a row.
pub(super) enum Dimension<Row> {
    Cluster,
    One(fn(&Row) -> &str),
    /// The row counts once for each value.
    Each(fn(&Row) -> &[String]),
}

pub(super) struct Groups<'a, Row, Totals> {
    dimensions: Vec<&'a Dimension<Row>>,
    totals: foldhash::HashMap<Vec<&'a str>, Totals>,
}

impl<'a, Row, Totals: Default> Groups<'a, Row, Totals> {
    pub fn new(names: &[String], known: &'a [(&str, Dimension<Row>)]) -> Result<Self> {
        let mut dimensions = Vec::new();
        for (index, name) in names.iter().enumerate() {
            let dimension = known
                .iter()
                .find(|(known, _)| known == name)
                .filter(|_| !names[..index].contains(name));
            let Some((_, dimension)) = dimension else {
                let known = known
                    .iter()
                    .map(|(name, _)| *name)
                    .collect::<Vec<_>>()
                    .join(", ");
                return Err(Status::invalid_argument(format!(
                    "cannot group by {name:?}; use each once of: {known}"
                )));
            };
            dimensions.push(dimension);
        }
        let mut totals = foldhash::HashMap::default();
        if names.is_empty() {
            totals.insert(Vec::new(), Totals::default());
        }
        Ok(Groups { dimensions, totals })
    }

    /// Calls `add` with the totals of each group that the row is in.
    pub fn add(&mut self, cluster: &'a str, row: &'a Row, add: impl Fn(&mut Totals)) {
        let mut keys = vec![Vec::with_capacity(self.dimensions.len())];
        for dimension in &self.dimensions {
            match dimension {
                Dimension::Cluster => keys.iter_mut().for_each(|key| key.push(cluster)),
                Dimension::One(value) => keys.iter_mut().for_each(|key| key.push(value(row))),
                Dimension::Each(values) => {
                    let longer = |value: &'a String| {
                        keys.iter()
                            .map(move |key| [key, &[value.as_str()][..]].concat())
                    };
                    keys = values(row).iter().flat_map(longer).collect();
                }
            }
        }
        keys.into_iter()
            .for_each(|key| add(self.totals.entry(key).or_default()));
    }

    /// Sorted by group.
    pub fn finish(self) -> impl Iterator<Item = (Vec<String>, Totals)> {
        let sorted: BTreeMap<_, _> = self.totals.into_iter().collect();
        sorted
            .into_iter()
            .map(|(key, totals)| (key.into_iter().map(str::to_owned).collect(), totals))
    }
}

/// Totals of the rows under each key that a row has.
pub(super) fn totals_by<Row: Copy, Keys, Totals: Default>(
    rows: impl Iterator<Item = Row>,
    keys: impl Fn(Row) -> Keys,
    add: impl Fn(&mut Totals, Row),
) -> BTreeMap<Keys::Item, Totals>
where
    Keys: IntoIterator<Item: Hash + Ord>,
{
    let mut totals = foldhash::HashMap::<_, Totals>::default();
    for row in rows {
        keys(row)
            .into_iter()
            .for_each(|key| add(totals.entry(key).or_default(), row));
    }
    totals.into_iter().collect()
}
