//! Reads the history of store format 1, which Spulse 0.1.0 wrote.
//!
//! Format 1 stored its records with postcard, which tells fields apart only by their order. The types here freeze that
//! order, and must never change. All keys, and the contents of blocks, are the same in both formats, so an upgrade
//! rewrites only the small values around the blocks.

use std::collections::BTreeMap;

use prost::Message;
use serde::Deserialize;

pub use crate::write::remeasure;
use crate::{
    Attempt, CarryOver, Changes, Ending, Error, Import, Outcome, Read, Renaming, Result, Source,
    Used, Waited,
    columns::FIRST_SUMMED_COLUMNS,
    records::{self, ColumnRange},
    store::Space,
    write::encode_recent,
};

/// The changes that bring a history of format 1 to the present format. They must be made together or not at all.
///
/// [`remeasure`] comes after them.
pub fn upgrade(store: &dyn Read) -> Result<Changes> {
    let mut changes = Changes::new();
    for space in Space::ALL
        .into_iter()
        .filter(|&space| space != Space::Parts)
    {
        space.scan(store, &mut |key, value| {
            changes.push((key.to_vec(), Some(convert(key, value)?)));
            Ok(())
        })?;
    }
    Ok(changes)
}

/// One value of format 1 as the present format has it. A reader that may not upgrade the store passes each through this.
pub fn convert(key: &[u8], value: &[u8]) -> Result<Vec<u8>> {
    let unknown_key = || Error::Damaged(format!("it has the key {key:?}"));
    let space = Space::of(key).ok_or_else(unknown_key)?;
    Ok(match space {
        Space::Parts => value.to_vec(),
        Space::Blocks | Space::Originals => block(read(value)?).encode_to_vec(),
        Space::Expired | Space::Watched => read::<i64>(value)?.encode_to_vec(),
        Space::NextBlock => read::<u64>(value)?.encode_to_vec(),
        Space::Imports => import(read(value)?).encode_to_vec(),
        Space::CarryOver => carry_over(read(value)?).encode_to_vec(),
        Space::Ledger => intervals(read(value)?).encode_to_vec(),
        Space::Renaming => renaming(read(value)?).encode_to_vec(),
        Space::Outages => imported_intervals(read(value)?).encode_to_vec(),
        Space::Repeats => repeats(read(value)?).encode_to_vec(),
        Space::Recent => encode_recent(&attempt(read(value)?)),
        Space::EndedArrays => return Err(unknown_key()),
    })
}

fn read<'a, T: Deserialize<'a>>(value: &'a [u8]) -> Result<T> {
    Ok(postcard::from_bytes(value)?)
}

#[derive(Deserialize)]
struct OldBlock {
    number: u64,
    cluster: String,
    rows: u32,
    last_time: i64,
    early_by: Vec<u32>,
    ids: (u64, u64),
    /// A column's place here became its id.
    ranges: Vec<(u32, u32)>,
    dead: Vec<u32>,
}

/// Each summary had this many totals. A total's place among them became its id.
const SUMMED_TOTALS: u8 = 18;

fn block(old: OldBlock) -> records::Block {
    let ranges = (0..).zip(old.ranges);
    let ranges = ranges.map(|(id, (least, greatest))| ColumnRange {
        id,
        least,
        greatest,
    });
    records::Block {
        number: old.number,
        cluster: old.cluster,
        rows: old.rows,
        last_time: old.last_time,
        early_by: old.early_by,
        least_id: old.ids.0,
        greatest_id: old.ids.1,
        ranges: ColumnRange::encode_all(ranges),
        dead: old.dead,
        summed_columns: FIRST_SUMMED_COLUMNS.to_vec(),
        summed_totals: (0..SUMMED_TOTALS).collect(),
    }
}

#[derive(Deserialize)]
struct OldImport {
    number: u32,
    label: String,
    time: i64,
    added: u64,
    known: u64,
    updated: u64,
    undone: bool,
    renamed: Vec<(String, String)>,
}

fn import(old: OldImport) -> Import {
    Import {
        filed_under_live: Vec::new(),
        number: old.number,
        label: old.label,
        time: old.time,
        outcome: Outcome {
            added: old.added,
            known: old.known,
            updated: old.updated,
        },
        undone: old.undone,
        renamed: old.renamed.into_iter().map(renaming).collect(),
    }
}

fn renaming((from, to): (String, String)) -> Renaming {
    Renaming { from, to }
}

fn carry_over((cluster, time, bytes): (String, i64, Vec<u8>)) -> CarryOver {
    CarryOver {
        cluster,
        time,
        bytes,
    }
}

#[derive(Deserialize)]
struct OldInterval {
    cluster: String,
    node: String,
    partitions: Vec<String>,
    gpu_type: String,
    /// A condition's place among the variants became its number.
    condition: u8,
    start_time: i64,
    end_time: i64,
    open: bool,
    cpus: f64,
    gpus: f64,
}

fn intervals(old: Vec<OldInterval>) -> records::Intervals {
    let list = old.into_iter().map(|old| records::Interval {
        cluster: old.cluster,
        node: old.node,
        partitions: old.partitions,
        gpu_type: old.gpu_type,
        condition: old.condition.into(),
        start_time: old.start_time,
        end_time: old.end_time,
        open: old.open,
        cpus: old.cpus,
        gpus: old.gpus,
    });
    records::Intervals {
        list: list.collect(),
    }
}

fn imported_intervals(old: BTreeMap<Vec<u32>, Vec<OldInterval>>) -> records::ImportedIntervals {
    let groups = old
        .into_iter()
        .map(|(imports, old)| records::IntervalGroup {
            imports,
            intervals: intervals(old),
        });
    records::ImportedIntervals {
        groups: groups.collect(),
    }
}

#[derive(Deserialize)]
struct OldRepeatGroup {
    imports: Vec<u32>,
    submit_steps: Vec<u32>,
    id_steps: Vec<i64>,
    array_indexes: Vec<u32>,
    tags: Vec<[u8; 2]>,
}

fn repeats(old: Vec<OldRepeatGroup>) -> records::Repeats {
    let groups = old.into_iter().map(|old| records::RepeatGroup {
        imports: old.imports,
        submit_steps: old.submit_steps,
        id_steps: old.id_steps,
        array_indexes: old.array_indexes,
        tags: old.tags.into_flattened(),
    });
    records::Repeats {
        groups: groups.collect(),
    }
}

#[derive(Deserialize)]
struct OldAttempt<'a> {
    cluster: &'a str,
    job_id: u64,
    array_index: Option<u32>,
    het_offset: Option<u32>,
    raw_id: Option<u32>,
    submit_time: Option<i64>,
    eligible_time: Option<i64>,
    start_time: Option<i64>,
    end_time: i64,
    ending: OldEnding,
    suspended_seconds: u32,
    time_limit_seconds: Option<u32>,
    state: &'a str,
    exit_code: u16,
    signal: u8,
    continues: bool,
    followed: bool,
    backfilled: Option<bool>,
    cpus: u32,
    nodes: u32,
    milli_gpus: Option<u32>,
    memory_mib: Option<u64>,
    billing: Option<u32>,
    cpu_ms: Option<u64>,
    peak_memory_mib: Option<u64>,
    gpu_ms: Option<u64>,
    waited: Option<[u32; 5]>,
    partition: &'a str,
    qos: &'a str,
    account: &'a str,
    project: &'a str,
    department: &'a str,
    group: &'a str,
    user: &'a str,
    uid: Option<u32>,
    wckey: &'a str,
    reservation: &'a str,
    gpu_type: &'a str,
    name: &'a str,
    comment: &'a str,
    node_list: &'a str,
    source: OldSource,
}

#[derive(Deserialize)]
enum OldEnding {
    Open,
    Lost,
    Recorded,
}

#[derive(Deserialize)]
enum OldSource {
    Node,
    Import(u32),
    Controller,
}

/// The fields that came later are unknown.
fn attempt(old: OldAttempt) -> Attempt {
    Attempt {
        cluster: old.cluster,
        job_id: old.job_id,
        array_index: old.array_index,
        het_offset: old.het_offset,
        raw_id: old.raw_id,
        submit_time: old.submit_time,
        eligible_time: old.eligible_time,
        start_time: old.start_time,
        end_time: old.end_time,
        ending: match old.ending {
            OldEnding::Open => Ending::Open,
            OldEnding::Lost => Ending::Lost,
            OldEnding::Recorded => Ending::Recorded,
        },
        suspended_seconds: old.suspended_seconds,
        time_limit_seconds: old.time_limit_seconds,
        state: old.state,
        exit_code: old.exit_code,
        signal: old.signal,
        continues: old.continues,
        followed: old.followed,
        backfilled: old.backfilled,
        cpus: old.cpus,
        nodes: old.nodes,
        milli_gpus: old.milli_gpus,
        memory_mib: old.memory_mib,
        billing: old.billing,
        used: Used {
            cpu_ms: old.cpu_ms,
            peak_memory_mib: old.peak_memory_mib,
            gpu_ms: old.gpu_ms,
        },
        waited: old
            .waited
            .map(|[held, dependency, limit, priority, resources]| Waited {
                held,
                dependency,
                limit,
                priority,
                resources,
            }),
        partition: old.partition,
        qos: old.qos,
        account: old.account,
        project: old.project,
        department: old.department,
        group: old.group,
        user: old.user,
        uid: old.uid,
        wckey: old.wckey,
        reservation: old.reservation,
        gpu_type: old.gpu_type,
        name: old.name,
        comment: old.comment,
        node_list: old.node_list,
        source: match old.source {
            OldSource::Node => Source::Node,
            OldSource::Import(number) => Source::Import(number),
            OldSource::Controller => Source::Controller,
        },
        ..Attempt::default()
    }
}
