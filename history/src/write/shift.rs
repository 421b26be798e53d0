//! Notices jobs that are already stored under another time zone's reading of their times, or another cluster's name.

use foldhash::HashMap;

use super::shelf::{Entry, Shelf, job_of, submitted_in};
use crate::{
    Attempt, Batch, Error, Result, Source,
    columns::{Col, Row, flag, source_code},
};

/// The greatest difference between two time zones.
const REACH: u32 = 26 * 3600;
/// Every zone's offset is a multiple of this.
const STEP: i64 = 900;
/// How many new jobs are compared with each block. Clusters often share ids, and comparing all would slow every import.
const SAMPLE: usize = 2048;
/// The seconds within which Slurm puts an scrontab entry back in the queue.
const RESUBMISSION: u32 = 60;
/// Ids from here on are a federation's, whose clusters each have a record of a job until one of them starts it.
const FIRST_FEDERATED_ID: u64 = 1 << 26;
const LINKED: u32 = flag::CONTINUES | flag::FOLLOWED;

/// `entries` are the sorted rows of one cluster that an import is about to store.
pub fn check(
    shelf: &Shelf,
    cluster: &str,
    batch: &Batch,
    entries: &[Entry],
    source: Source,
) -> Result<()> {
    let mut likeness = Likeness::of(shelf, cluster, batch, entries, source)?;
    likeness.others += likeness.shifts.remove(&0).unwrap_or(0);
    likeness.same_jobs().map_or(Ok(()), |(seconds, jobs)| {
        Err(Error::Shifted { seconds, jobs })
    })
}

/// How new jobs compare with stored ones that have their ids.
#[derive(Default)]
pub struct Likeness {
    /// How many are alike but for each shift of their times.
    shifts: HashMap<i64, u64>,
    others: u64,
    /// Of those that are alike with no shift, how many prove that they ran on one cluster, and how many that they did not.
    proofs: u64,
    disproofs: u64,
}

impl Likeness {
    /// Compares sorted rows with what other sources have stored under a cluster.
    pub fn of(
        shelf: &Shelf,
        cluster: &str,
        batch: &Batch,
        entries: &[Entry],
        source: Source,
    ) -> Result<Self> {
        let (mut likeness, source) = (Self::default(), source_code(source));
        for (index, block) in shelf.blocks.iter().enumerate() {
            if block.cluster != cluster || block.range(Col::Source) == (source, source) {
                continue;
            }
            let (from, to) = block.range(Col::Submit);
            let near = submitted_in(
                entries,
                (from.saturating_sub(REACH), to.saturating_add(REACH)),
            )
            .iter();
            let near = near.filter(|entry| {
                (block.ids.0..=block.ids.1).contains(&((entry.submission >> 32) as u64))
            });
            // All the records of a job are in the sample or none is.
            let share = u32::MAX / near.clone().count().div_ceil(SAMPLE).max(1) as u32;
            let is_sampled =
                |job: u128| ((job ^ job >> 32) as u32).wrapping_mul(0x9e37_79b1) <= share;
            let mut new = HashMap::default();
            for entry in near.filter(|entry| is_sampled(job_of(entry.submission))) {
                // An id that recurs is a requeued job or an scrontab entry, which does run again whole hours later.
                let row = &batch.rows[entry.index as usize];
                for job in names(row) {
                    new.entry(job)
                        .and_modify(|row| *row = None)
                        .or_insert(Some(row));
                }
            }
            if new.is_empty() {
                continue;
            }
            // Any stored task may be the one that a log knows only by its own id.
            let has_own_ids = new.values().flatten().any(|row| row.has(flag::OWN_ID_ONLY));
            let stored = shelf.jobs(index, |job| {
                new.contains_key(&job) || has_own_ids && job as u32 != 0
            })?;
            let mut pairs = HashMap::<_, Option<(&Row, &Row)>>::default();
            for old in stored.rows.iter().filter(|old| old[Col::Source] != source) {
                if let Some((job, new)) = names(old).find_map(|job| Some((job, (*new.get(&job)?)?)))
                {
                    pairs
                        .entry(job)
                        .and_modify(|pair| *pair = None)
                        .or_insert(Some((old, new)));
                }
            }
            for (old, new) in pairs
                .into_values()
                .flatten()
                .filter(|(old, new)| !recurs(old, new))
            {
                let users = [
                    stored.name(Col::User, old[Col::User]),
                    batch.name(Col::User, new[Col::User]),
                ];
                // A log with no names has numbers for users.
                let is_name = |user: &str| user.bytes().any(|byte| !byte.is_ascii_digit());
                match shift(old, new)
                    .filter(|_| !users.into_iter().all(is_name) || users[0] == users[1])
                {
                    Some(0) => {
                        *likeness.shifts.entry(0).or_default() += 1;
                        let old = old.attempt(&stored.dictionaries);
                        match ran_on_one_cluster(&old, &new.attempt(&batch.dictionaries)) {
                            Some(true) => likeness.proofs += 1,
                            Some(false) => likeness.disproofs += 1,
                            None => {}
                        }
                    }
                    Some(seconds) => *likeness.shifts.entry(seconds).or_default() += 1,
                    None => likeness.others += 1,
                }
            }
        }
        Ok(likeness)
    }

    /// Counts another comparison's jobs too.
    pub fn add(&mut self, other: Self) {
        for (seconds, jobs) in other.shifts {
            *self.shifts.entry(seconds).or_default() += jobs;
        }
        self.others += other.others;
        self.proofs += other.proofs;
        self.disproofs += other.disproofs;
    }

    /// Whether the evidence is strong enough to overrule a name that somebody chose.
    pub fn is_same_cluster(&self) -> bool {
        let shifted = self.shifts.iter().filter(|(seconds, _)| **seconds != 0);
        let against = self.others + self.disproofs + shifted.map(|(_, jobs)| jobs).sum::<u64>();
        self.proofs > against
    }

    /// The commonest shift and the number of jobs that are alike, if most are.
    pub fn same_jobs(&self) -> Option<(i64, u64)> {
        let jobs = self.shifts.values().sum();
        let (&seconds, _) = self
            .shifts
            .iter()
            .max_by_key(|&(shift, count)| (count, shift))?;
        (jobs > self.others).then_some((seconds, jobs))
    }
}

/// For two records with the same id, user and times. `None` if they prove nothing either way.
fn ran_on_one_cluster(a: &Attempt, b: &Attempt) -> Option<bool> {
    let has_run = |attempt: &Attempt| attempt.start_time.is_some() && attempt.state != "REVOKED";
    // sacct may have cut a value short, and marks that with a plus sign.
    let agree = |ours: &str, theirs: &str| {
        ours == theirs
            || [ours, theirs]
                .iter()
                .any(|text| text.is_empty() || text.ends_with('+'))
    };
    if !has_run(a) || !has_run(b) {
        // A waiting job can have several partitions. It can also be moved, so other partitions disprove nothing.
        let is_in_b = |ours| b.partition.split(',').any(|theirs| agree(ours, theirs));
        let shares_a_partition = a.partition.split(',').any(is_in_b);
        return (shares_a_partition && a.job_id < FIRST_FEDERATED_ID).then_some(true);
    }
    Some(agree(a.node_list, b.node_list) && agree(a.partition, b.partition))
}

/// A row's job and, for a task, the job that its own id would be.
fn names(row: &Row) -> impl Iterator<Item = u128> {
    let own_id = row
        .raw_id()
        .filter(|_| row[Col::ArrayIndex] > 0)
        .map(|id| u128::from(id) << 32);
    [job_of(row.submission())].into_iter().chain(own_id)
}

/// Whether the two may be different runs of one job. An scrontab entry is submitted again as it ends, and then waits.
fn recurs(a: &Row, b: &Row) -> bool {
    let follows = |later: &Row, earlier: &Row| {
        later[Col::Wait] > RESUBMISSION
            && !earlier.has(flag::OPEN)
            && (0..RESUBMISSION.into())
                .contains(&(i64::from(later[Col::Submit]) - earlier.end_time()))
    };
    a.has(LINKED) || b.has(LINKED) || follows(a, b) || follows(b, a)
}

/// The new times less the old, if the two could be one job in two zones.
fn shift(old: &Row, new: &Row) -> Option<i64> {
    let shift = i64::from(new[Col::Submit]) - i64::from(old[Col::Submit]);
    // An unfinished record does not know its run time yet, nor its wait until it starts.
    let unfinished = |row: &Row| row.has(flag::OPEN | flag::LOST);
    let waiting = |row: &Row| unfinished(row) && row[Col::Wait] == 0;
    let same_run = old[Col::Run] == new[Col::Run] || unfinished(old) || unfinished(new);
    let alike = (old[Col::Wait] == new[Col::Wait] && same_run) || waiting(old) || waiting(new);
    (alike && shift % STEP == 0 && shift.abs() <= REACH.into()).then_some(shift)
}
