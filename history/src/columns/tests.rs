//! Blocks that an earlier release wrote, which lack some of today's columns or summaries.

use super::{Col, SUMMED, parts::Part};
use crate::{
    Access, Add, Attempt, Batch, Changes, History, MemoryStore, Query, Site, Store, add,
    begin_import,
    records::{self, ColumnRange},
    store::{Space, encode},
};

/// One block, in which ann and bob have used 4 and 2 CPU-hours.
fn store() -> MemoryStore {
    let (store, mut batch) = (MemoryStore::default(), Batch::default());
    for (cpus, user, wckey) in [(1, "ann", "x"), (2, "bob", "y"), (3, "ann", "y")] {
        let attempt = Attempt {
            cluster: "c",
            job_id: cpus.into(),
            submit_time: Some(0),
            start_time: Some(0),
            end_time: 3600,
            cpus,
            billing: Some(cpus),
            user,
            wckey,
            ..Attempt::default()
        };
        batch.push(&attempt).unwrap();
    }
    let how = Add {
        import: begin_import(&store, "test", 0).unwrap(),
        dry_run: false,
    };
    add(&store, batch, how).unwrap();
    store
}

/// Edits the block's description, and deletes those parts of it.
fn take_away(store: &MemoryStore, parts: &[Part], edit: impl FnOnce(&mut records::Block)) {
    let mut block: records::Block = Space::Blocks.values(store).unwrap().remove(0);
    edit(&mut block);
    let mut changes: Changes = vec![(Space::Blocks.key(&[block.number]), Some(encode(&block)))];
    changes.extend(parts.iter().map(|part| (part.key(block.number), None)));
    store.commit(changes).unwrap();
}

fn report(store: &MemoryStore, by: &str, measure: &str) -> Vec<String> {
    let site = Site::default();
    let access = |_: &str| Access::Everything;
    let history = History::open(store, &site, &access, Batch::default(), 7200).unwrap();
    let query = Query {
        by: vec![by.into()],
        measures: vec![measure.into()],
        ..Query::default()
    };
    let rows = history.report(&query).unwrap().rows.into_iter();
    rows.map(|row| format!("{} {:?}", row.group[0], row.values[0]))
        .collect()
}

const BY_USER: [&str; 2] = ["ann Some(4.0)", "bob Some(2.0)"];

#[test]
fn a_column_that_a_block_lacks_is_unknown() {
    let store = store();
    assert_eq!(report(&store, "user", "billing_hours"), BY_USER);
    let parts = [
        Part::Values(Col::Billing),
        Part::Values(Col::Wckey),
        Part::Dictionary(Col::Wckey),
    ];
    take_away(&store, &parts, |block| {
        let lacking = [Col::Billing.id(), Col::Wckey.id()];
        let ranges = ColumnRange::decode_all(&block.ranges);
        block.ranges = ColumnRange::encode_all(ranges.filter(|each| !lacking.contains(&each.id)));
    });
    assert_eq!(report(&store, "wckey", "cpu_hours"), [" Some(6.0)"]);
    assert_eq!(
        report(&store, "user", "billing_hours"),
        ["ann None", "bob None"]
    );
}

#[test]
fn a_summary_serves_without_the_rows() {
    let store = store();
    take_away(&store, &[Part::Values(Col::Cpus)], |_| ());
    assert_eq!(report(&store, "user", "cpu_hours"), BY_USER);
}

#[test]
fn a_summary_that_a_block_lacks_is_a_scan() {
    let store = store();
    take_away(&store, &[Part::Summary(Col::User)], |block| {
        block.summed_columns.retain(|&id| id != Col::User.id());
    });
    assert_eq!(report(&store, "user", "cpu_hours"), BY_USER);
}

#[test]
fn a_total_that_a_block_lacks_is_a_scan() {
    let store = store();
    take_away(&store, &SUMMED.map(Part::Summary), |block| {
        block.summed_totals.truncate(3);
    });
    assert_eq!(report(&store, "user", "cpu_hours"), BY_USER);
}

#[test]
fn no_two_parts_share_a_key() {
    let parts = [Part::Values, Part::Dictionary, Part::Summary];
    let all = Col::ALL.iter().flat_map(|&col| parts.map(|part| part(col)));
    let keys: std::collections::BTreeSet<_> = all.map(|part| part.key(1)).collect();
    assert_eq!(keys.len(), Col::ALL.len() * parts.len());
}
