//! What a log's reader knew of unfinished jobs when it stopped, kept for the import of the next log.

use prost::Message;

use crate::{
    Changes, Read, Result, Store,
    store::{Space, encode, load},
};

/// Enough for two days of hourly imports of a file that is still growing.
const KEPT: usize = 64;

#[derive(Clone, PartialEq, Eq, Message)]
pub struct CarryOver {
    #[prost(string, tag = "1")]
    pub cluster: String,
    /// That of the last record read, on the log's own clock.
    #[prost(int64, tag = "2")]
    pub time: i64,
    /// Only the reader knows what they mean.
    #[prost(bytes = "vec", tag = "3")]
    pub bytes: Vec<u8>,
}

impl CarryOver {
    /// The latest from which a log that begins at that time can go on.
    pub fn before(store: &dyn Read, cluster: &str, time: i64) -> Result<Option<Self>> {
        let all = stored(store, cluster)?
            .into_iter()
            .map(|(_, carried)| carried);
        Ok(all
            .filter(|carried| carried.time < time)
            .max_by_key(|carried| carried.time))
    }

    pub fn save(&self, store: &impl Store, import: u32) -> Result<()> {
        let old = stored(store, &self.cluster)?
            .into_iter()
            .rev()
            .skip(KEPT - 1)
            .map(|(key, _)| (key, None));
        store.commit(
            old.chain([(Space::CarryOver.key(&[import.into()]), Some(encode(self)))])
                .collect(),
        )
    }
}

/// The last import that may have gone on from where this one stopped, and so has its unfinished jobs as its own.
pub fn heir(store: &dyn Read, import: u32) -> Result<Option<u32>> {
    let Some(own): Option<CarryOver> = load(store, &Space::CarryOver.key(&[import.into()]))? else {
        return Ok(None);
    };
    let later = stored(store, &own.cluster)?
        .into_iter()
        .filter(|(_, other)| other.time > own.time);
    let numbers = later.filter_map(|(key, _)| Some(u32::from_be_bytes(*key.last_chunk()?)));
    Ok(numbers.filter(|number| *number > import).max())
}

pub fn rename(store: &dyn Read, from: &str, to: &str) -> Result<Changes> {
    let each = stored(store, from)?.into_iter();
    Ok(each
        .map(|(key, carried)| {
            (
                key,
                Some(encode(&CarryOver {
                    cluster: to.into(),
                    ..carried
                })),
            )
        })
        .collect())
}

fn stored(store: &dyn Read, cluster: &str) -> Result<Vec<(Vec<u8>, CarryOver)>> {
    let mut all = Vec::new();
    Space::CarryOver.scan(store, &mut |key, value| {
        let carried = CarryOver::decode(value)?;
        if carried.cluster == cluster {
            all.push((key.to_vec(), carried));
        }
        Ok(())
    })?;
    Ok(all)
}
