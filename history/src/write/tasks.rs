//! Matches array tasks that a log knows only by their own ids with those that are known by array and index.

use std::collections::{BTreeMap, VecDeque};

use foldhash::{HashMap, HashSet};

use super::{
    rework::redo,
    shelf::{Entry, SUBMIT_TIME, Shelf, sort},
};
use crate::{
    Attempt, Batch, Ending, Result, Store,
    columns::{Col, Row, flag},
    store::Space,
};

/// The two submissions under which one task is known.
struct Pair {
    bare: u128,
    task: u128,
    bare_is_stored: bool,
}

/// Files such tasks under their arrays, in the batch and in the store.
pub fn name(store: &impl Store, batch: &mut Batch) -> Result<()> {
    for (code, pairs) in pairs(&Shelf::open(store, Space::Blocks)?, batch)? {
        let names = pairs.iter().map(|pair| (pair.bare, pair.task)).collect();
        rename(
            batch
                .rows
                .iter_mut()
                .filter(|row| row[Col::Cluster] == code),
            &names,
        );
        let stored = pairs.iter().filter(|pair| pair.bare_is_stored);
        let mut stored: Vec<_> = stored
            .map(|pair| Entry {
                submission: pair.bare,
                index: 0,
            })
            .collect();
        stored.sort_unstable();
        if !stored.is_empty() {
            redo(
                store,
                batch.name(Col::Cluster, code),
                &stored,
                &mut |records| {
                    rename(records.rows.iter_mut(), &names);
                    Ok(())
                },
            )?;
        }
    }
    Ok(())
}

/// For whoever may not change the store: gives the batch's tasks the ids that they are stored under.
pub fn align(shelf: &Shelf, batch: &mut Batch) -> Result<()> {
    for (code, pairs) in pairs(shelf, batch)? {
        let name = |pair: &Pair| {
            if pair.bare_is_stored {
                (pair.task, pair.bare)
            } else {
                (pair.bare, pair.task)
            }
        };
        rename(
            batch
                .rows
                .iter_mut()
                .filter(|row| row[Col::Cluster] == code),
            &pairs.iter().map(name).collect(),
        );
    }
    Ok(())
}

fn rename<'a>(rows: impl Iterator<Item = &'a mut Row>, names: &HashMap<u128, u128>) {
    for row in rows {
        if let Some(&submission) = names.get(&row.submission()) {
            row.set_job(submission);
        }
    }
}

fn is_bare(row: &Row) -> bool {
    row.has(flag::OWN_ID_ONLY)
}

fn is_task(row: &Row) -> bool {
    row[Col::ArrayIndex] > 0
}

/// By cluster code.
fn pairs(shelf: &Shelf, batch: &Batch) -> Result<Vec<(u32, Vec<Pair>)>> {
    let (has_bare, has_tasks) = (
        batch.rows.iter().any(is_bare),
        batch.rows.iter().any(is_task),
    );
    // Only records that were submitted in the same second can pair up, so other blocks do not matter.
    let submit_times = || batch.rows.iter().map(|row| row[Col::Submit]);
    let (earliest, latest) = (submit_times().min(), submit_times().max());
    let stores = |col, least| {
        shelf.blocks.iter().any(|block| {
            let (first, last) = block.range(Col::Submit);
            Some(first) <= latest && Some(last) >= earliest && block.range(col).1 >= least
        })
    };
    let mut all = Vec::new();
    if !(has_bare && (has_tasks || stores(Col::ArrayIndex, 1))
        || has_tasks && stores(Col::Flags, flag::OWN_ID_ONLY))
    {
        return Ok(all);
    }
    // The tasks of an array are all submitted in one second.
    let second = |entry: &Entry| entry.submission & SUBMIT_TIME;
    for (code, entries) in (0..).zip(sort(batch, 0..batch.rows.len() as u32)) {
        let (mut stored, mut pairs) = (Batch::default(), Vec::new());
        let found = shelf.find_by(
            SUBMIT_TIME,
            batch.name(Col::Cluster, code),
            &entries,
            &mut stored,
        )?;
        let mut found = found
            .chunk_by(|a, b| second(&a.entry) == second(&b.entry))
            .peekable();
        for new in entries.chunk_by(|a, b| second(a) == second(b)) {
            let old = found
                .next_if(|old| second(&old[0].entry) == second(&new[0]))
                .unwrap_or_default();
            let old = old.iter().map(|old| (&stored, old.entry, true));
            let records = old.chain(new.iter().map(|entry| (batch, *entry, false)));
            let any = |test: fn(&Row) -> bool| {
                records
                    .clone()
                    .any(|(from, at, _)| test(&from.rows[at.index as usize]))
            };
            if any(is_bare) && any(is_task) {
                let mut jobs = BTreeMap::<u128, Job>::new();
                for (from, Entry { submission, index }, is_stored) in records {
                    let job = Job {
                        submission,
                        last: from.attempt(index),
                        is_stored,
                    };
                    jobs.entry(submission)
                        .and_modify(|known| known.learn(job))
                        .or_insert(job);
                }
                pair_up(jobs.into_values().collect(), &mut pairs);
            }
        }
        all.extend((!pairs.is_empty()).then_some((code, pairs)));
    }
    Ok(all)
}

#[derive(Clone, Copy)]
struct Job<'a> {
    submission: u128,
    last: Attempt<'a>,
    is_stored: bool,
}

impl Job<'_> {
    fn learn(&mut self, other: Self) {
        let (a, b) = (self.last, other.last);
        let raw_id = a.common_raw_id(&b);
        let last = if (a.start_time, a.ending) < (b.start_time, b.ending) {
            b
        } else {
            a
        };
        *self = Self {
            last: Attempt { raw_id, ..last },
            is_stored: self.is_stored || other.is_stored,
            ..*self
        };
    }
}

/// `jobs` were submitted in the same second, and are in order.
fn pair_up(jobs: Vec<Job>, pairs: &mut Vec<Pair>) {
    let (tasks, mut bare): (Vec<Job>, Vec<Job>) = jobs
        .into_iter()
        .partition(|job| job.last.array_index.is_some());
    bare.retain(|job| job.last.raw_id.is_some());
    let mut pair = |job: &Job, task: Option<&Job>| {
        pairs.extend(task.map(|task| Pair {
            bare: job.submission,
            task: task.submission,
            bare_is_stored: job.is_stored,
        }));
        task.is_some()
    };
    let (mut numbered, unnumbered): (Vec<&Job>, Vec<&Job>) =
        tasks.iter().partition(|task| task.last.raw_id.is_some());
    numbered.sort_by_key(|task| !task.last.is_placeholder());
    let numbered: HashMap<_, _> = numbered
        .into_iter()
        .map(|task| (task.last.raw_id, task))
        .collect();
    bare.retain(|job| !pair(job, numbered.get(&job.last.raw_id).copied()));

    // Where the other log has no own ids, the times must tell. Tasks with the same times count the same.
    let arrays: HashSet<_> = unnumbered.iter().map(|task| task.last.job_id).collect();
    let times = |job: &Job| {
        (
            job.last.start_time,
            (job.last.ending == Ending::Recorded).then_some(job.last.end_time),
        )
    };
    let mut by_times = BTreeMap::<_, VecDeque<&Job>>::new();
    unnumbered
        .into_iter()
        .for_each(|task| by_times.entry(times(task)).or_default().push_back(task));
    bare.retain(|job| {
        !pair(
            job,
            by_times
                .get_mut(&times(job))
                .and_then(|tasks| take(tasks, &job.last)),
        )
    });
    let unfinished: Vec<_> = by_times
        .keys()
        .copied()
        .filter(|(_, end)| end.is_none())
        .collect();
    // One that has not started would take any task, so it chooses last.
    bare.sort_by_key(|job| job.last.start_time.is_none());
    for job in bare {
        let (start, end) = times(&job);
        let keys = match start {
            None if arrays.contains(&job.last.job_id) => by_times.keys().copied().collect(),
            Some(_) if end.is_none() => by_times
                .range((start, None)..=(start, Some(i64::MAX)))
                .map(|(key, _)| *key)
                .chain([(None, None)])
                .collect(),
            _ => unfinished
                .iter()
                .rev()
                .copied()
                .filter(|key| key.0.is_none() || key.0 == start)
                .collect::<Vec<_>>(),
        };
        pair(
            &job,
            keys.iter()
                .find_map(|key| take(by_times.get_mut(key)?, &job.last)),
        );
    }
}

/// Tasks get their own ids in order as they leave the queue, and the last keeps the array's.
fn take<'a, 'b>(tasks: &mut VecDeque<&'a Job<'b>>, job: &Attempt) -> Option<&'a Job<'b>> {
    let agree = |a: &str, b: &str| a.is_empty() || b.is_empty() || a == b;
    let alike = |task: &Attempt| agree(task.user, job.user) && agree(task.name, job.name);
    let is_last = |task: &&Job| {
        let task = &task.last;
        // A row that never started stands for all the tasks that were left.
        let has_run =
            task.start_time.is_some() && job.start_time.is_none() && !job.is_placeholder();
        task.job_id == job.job_id && alike(task) && !has_run
    };
    let is_earlier =
        |task: &&Job| task.last.job_id < job.job_id && alike(&task.last) && !job.is_placeholder();
    let may_be_last =
        tasks.front()?.last.job_id == job.job_id || tasks.back()?.last.job_id >= job.job_id;
    let last = may_be_last
        .then(|| tasks.iter().rposition(is_last))
        .flatten();
    tasks.remove(last.or_else(|| tasks.iter().position(is_earlier))?)
}
