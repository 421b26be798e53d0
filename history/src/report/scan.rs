//! Runs a plan over blocks, a stretch of rows at a time.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::{
    Access, MAX_BYTES, MAX_GROUPS, MAX_PIECES, TOO_MANY_GROUPS,
    cost::Tariff,
    dimension::{Attribute, Field},
    groups::{Groups, Translator},
    job::Job,
    measure::{Event, Tally},
    place::{Placer, Placing},
    plan::{Part, Plan},
    select::Selector,
    totals::Totals,
};
use crate::{
    Error, Period, Result,
    columns::{Buffers, Col, Cursor, MISSING, Reader, SUMMED, Summary, VECTOR},
};

const MAX_THREADS: usize = 8;

/// Scans all of the plan's blocks.
pub fn scan<'a>(plan: &'a Plan<'a>) -> Result<Worker<'a>> {
    let (next, bytes, pieces) = (AtomicUsize::new(0), AtomicUsize::new(0), AtomicU64::new(0));
    let work = || -> Result<Worker> {
        let (mut worker, mut held) = (Worker::new(plan), 0);
        while let Some(part) = plan.parts.get(next.fetch_add(1, Relaxed)) {
            let outcome = worker.scan(part).and_then(|()| {
                let grown = worker.bytes().saturating_sub(held);
                held += grown;
                if bytes.fetch_add(grown, Relaxed) + grown > MAX_BYTES {
                    return Err(Error::TooCostly("512 MB of memory"));
                }
                if pieces.fetch_add(std::mem::take(&mut worker.placer.pieces), Relaxed) > MAX_PIECES
                {
                    return Err(Error::TooCostly("two billion pieces of jobs"));
                }
                Ok(())
            });
            // The other threads stop too.
            outcome.inspect_err(|_| next.store(plan.parts.len(), Relaxed))?;
        }
        worker
            .totals
            .iter_mut()
            .zip(&plan.tallies)
            .for_each(|(totals, &tally)| totals.gather(tally));
        Ok(worker)
    };
    let threads = if plan.parts.len() > 2 {
        cores().min(plan.parts.len() / 2)
    } else {
        1
    };
    std::thread::scope(|scope| {
        let others: Vec<_> = (1..threads).map(|_| scope.spawn(work)).collect();
        others
            .into_iter()
            .try_fold(work()?, |mut all: Worker, other| {
                all.merge(
                    other
                        .join()
                        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?,
                );
                all.check_size().map(|()| all)
            })
    })
}

fn cores() -> usize {
    static CORES: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
    *CORES.get_or_init(|| {
        std::thread::available_parallelism()
            .map_or(1, usize::from)
            .min(MAX_THREADS)
    })
}

/// Where a block's summaries have the total that a tally needs. A block from before that total existed has none.
fn total_position(tally: Tally, part: &Part) -> Option<usize> {
    part.block.total_position(tally.in_summary()?)
}

/// One thread's totals.
pub struct Worker<'a> {
    plan: &'a Plan<'a>,
    pub groups: Groups,
    /// For each of the plan's tallies.
    pub totals: Vec<Totals>,
    buffers: Buffers,
    placer: Placer,
}

impl<'a> Worker<'a> {
    pub fn new(plan: &'a Plan<'a>) -> Self {
        Self {
            plan,
            groups: Groups::new(plan.attributes.len(), plan.timeline.buckets.len()),
            totals: plan.tallies.iter().map(|_| Totals::default()).collect(),
            buffers: Buffers::default(),
            placer: Placer::default(),
        }
    }

    pub fn scan(&mut self, part: &Part) -> Result<()> {
        let plan = self.plan;
        plan.require_wanted()?;
        let mut reader = Reader::new(part.store, part.block);
        let life = part.block.life();
        for &epoch in plan
            .epochs
            .iter()
            .filter(|epoch| !epoch.within(life).is_empty())
        {
            // Tallies by where they are read from: a summary, or lastly the rows.
            let mut sources: [Vec<usize>; SUMMED.len() + 1] = Default::default();
            for (index, &tally) in plan
                .tallies
                .iter()
                .enumerate()
                .filter(|(_, tally)| plan.may_count(part, **tally))
            {
                let is_first = matches!(tally, Tally::First(_));
                if is_first || plan.timeline.split(life.within(epoch)).next().is_some() {
                    let whole = epoch.covers(life)
                        && (is_first || plan.bucket(part, tally.input().0, life).is_some());
                    let summary = self.summary_for(index, part).filter(|_| whole);
                    sources[summary.unwrap_or(SUMMED.len())].push(index);
                }
            }
            for (source, tallies) in sources
                .iter()
                .enumerate()
                .filter(|(_, tallies)| !tallies.is_empty())
            {
                self.pass(
                    part,
                    &mut reader,
                    (life, epoch),
                    (source < SUMMED.len()).then_some(source),
                    tallies,
                )?;
            }
        }
        Ok(())
    }

    /// The summary that has all that a tally needs.
    fn summary_for(&self, index: usize, part: &Part) -> Option<usize> {
        let plan = self.plan;
        total_position(plan.tallies[index], part).filter(|_| plan.job.is_none())?;
        if !part.block.dead.is_empty() || matches!(part.access, Access::Own { .. }) {
            return None;
        }
        let all = plan
            .attributes
            .iter()
            .chain(plan.conditions.iter().map(|c| &c.attribute))
            .chain(&plan.counted[index]);
        let mut fields = all
            .filter(|attribute| !attribute.is(Col::Cluster))
            .map(|attribute| attribute.field);
        let field = fields.next().unwrap_or(Field::Name(SUMMED[0]));
        SUMMED
            .iter()
            .position(|&col| Field::Name(col) == field && part.block.has_summary(col))
            .filter(|_| fields.all(|other| other == field))
    }

    fn pass(
        &mut self,
        part: &Part,
        reader: &mut Reader,
        (life, epoch): (Period, Period),
        summary: Option<usize>,
        tallies: &[usize],
    ) -> Result<()> {
        let (plan, time) = (self.plan, epoch.from.max(0));
        let job_id = plan.job.map(|job| part.row_id(job));
        let Some(mut selector) =
            Selector::new(reader, &plan.conditions, (&part.access, job_id), time)?
        else {
            return Ok(());
        };
        let looks_back = tallies
            .iter()
            .any(|&index| matches!(plan.tallies[index], Tally::First(_)));
        // Placing rows finds those that are outside the period too, and is the quicker way while they are few.
        let submitted = Period {
            from: life.from,
            to: i64::from(part.block.range(Col::Submit).1) + 1,
        };
        let span = plan.timeline.span;
        selector.during =
            Some(span).filter(|_| summary.is_none() && !looks_back && !span.covers(submitted));
        let translator = |attribute: &Attribute| {
            Ok((
                attribute.field,
                Translator::new(attribute.labels(reader, time)?),
            ))
        };
        let mut translators = plan
            .attributes
            .iter()
            .map(translator)
            .collect::<Result<Vec<_>>>()?;
        let stored = summary
            .map(|position| reader.summary(SUMMED[position]))
            .transpose()?;
        let jobs = tallies.iter().map(|&index| {
            let tally = plan.tallies[index];
            let summed = stored.as_ref().zip(total_position(tally, part));
            Ok(Job {
                index,
                tally,
                names: plan.counted[index].as_ref().map(translator).transpose()?,
                tariff: tally
                    .needs_prices()
                    .then(|| Tariff::new(plan.site, reader, time))
                    .transpose()?,
                summed: summed
                    .map(|(bytes, position)| Summary::decode((**bytes).as_ref(), position))
                    .transpose()?,
            })
        });
        let mut jobs = jobs.collect::<Result<Vec<_>>>()?;
        jobs.retain(Job::may_add);
        if jobs.is_empty() {
            return Ok(());
        }
        let count = jobs[0].summed.as_ref().map_or(part.block.rows, Vec::len);

        // With no attribute, this one group stands for every row.
        let (mut rows, mut groups, mut numbers) = (Vec::new(), vec![0], Vec::new());
        let (mut codes, mut values) = ([0; VECTOR], [0.0; VECTOR]);
        for start in (0..count).step_by(VECTOR) {
            let mut cursor = match summary {
                Some(position) => {
                    // A summary has a row for each code.
                    (start as u32..)
                        .zip(&mut self.buffers.0[SUMMED[position] as usize])
                        .for_each(|(n, code)| *code = n);
                    self.buffers.0[Col::Cluster as usize].fill(part.block.range(Col::Cluster).0);
                    Cursor::filled(&mut self.buffers, start, VECTOR.min(count - start))
                }
                None if !looks_back && part.block.last_time_around(start) < span.from => continue,
                None if i64::from(reader.submit_range(start / crate::columns::CHUNK)?.0)
                    >= span.to =>
                {
                    break;
                }
                None => Cursor::new(&mut self.buffers, reader, start),
            };
            selector.select(&mut cursor, &mut codes, &mut rows)?;
            let len = cursor.len;
            if len == 0 {
                continue;
            }
            for (index, (field, translator)) in translators.iter_mut().enumerate() {
                let out = if index == 0 {
                    &mut groups
                } else {
                    &mut numbers
                };
                translator.translate(
                    &field.codes(&mut cursor, &mut codes)?[..len],
                    &mut self.groups.names[index],
                    out,
                );
                if index > 0 {
                    let counts = (self.groups.count(index), self.groups.names[index].len());
                    let pairs = &mut self.groups.pairs[index - 1];
                    pairs.reserve(counts.0, counts.1);
                    pairs.number_all(&mut groups, |row| numbers[row]);
                }
            }

            let is_first = |job: &Job| matches!(job.tally, Tally::First(_));
            for jobs in jobs.chunk_by_mut(|a, b| {
                a.tally.input().0 == b.tally.input().0 && !is_first(a) && !is_first(b)
            }) {
                let event = jobs[0].tally.input().0;
                if is_first(&jobs[0]) {
                    let (job, counts) = (&mut jobs[0], self.groups.group_count());
                    let totals = &mut self.totals[job.index];
                    job.fill(&mut cursor, &mut values)?;
                    job.name(&mut cursor, totals, &mut numbers)?;
                    let in_epoch = |start: f64| {
                        if (epoch.from..epoch.to).contains(&(start as i64)) {
                            start
                        } else {
                            MISSING
                        }
                    };
                    let each = groups
                        .iter()
                        .cycle()
                        .zip(&numbers)
                        .zip(values.iter().copied().map(in_epoch));
                    totals.add_first(
                        each.map(|((&group, &name), start)| (group, name, start)),
                        counts,
                    );
                    continue;
                }
                let placing = Placing {
                    // A summary's usage is already multiplied out.
                    event: if summary.is_some() {
                        Event::Submit
                    } else {
                        event
                    },
                    groups: &groups,
                    timeline: &plan.timeline,
                    epoch: Some(epoch).filter(|epoch| !epoch.covers(life)),
                    only: plan
                        .windows(part, event)
                        .filter(|windows| !windows.covers(life)),
                    bucket: plan
                        .bucket(part, event, life)
                        .filter(|_| epoch.covers(life)),
                };
                self.placer.place(
                    placing,
                    &mut cursor,
                    &mut self.groups,
                    &mut |cursor, placed, slots| {
                        plan.require_wanted()?;
                        if slots > MAX_GROUPS {
                            return Err(Error::TooCostly(TOO_MANY_GROUPS));
                        }
                        for job in &mut *jobs {
                            job.fill(cursor, &mut values)?;
                            if let Some(tasks) = &part.tasks {
                                tasks.multiply(cursor, &mut values);
                            }
                            job.add(
                                cursor,
                                placed,
                                (&mut values, &mut numbers),
                                &mut self.totals[job.index],
                                slots,
                            )?;
                        }
                        Ok(())
                    },
                )?;
            }
        }
        self.check_size()
    }

    fn merge(&mut self, other: Self) {
        let (groups, slots) = self
            .groups
            .adopt(&other.groups, self.plan.timeline.buckets.len());
        for ((totals, theirs), &tally) in self
            .totals
            .iter_mut()
            .zip(other.totals)
            .zip(&self.plan.tallies)
        {
            totals.merge(tally, theirs, (&groups, &slots), self.groups.slot_count());
        }
    }

    fn check_size(&self) -> Result<()> {
        let most = self.groups.slot_count().max(self.groups.group_count());
        if most > MAX_GROUPS {
            Err(Error::TooCostly(TOO_MANY_GROUPS))
        } else {
            Ok(())
        }
    }

    fn bytes(&self) -> usize {
        let pairs = self
            .groups
            .pairs
            .iter()
            .chain(&self.groups.slots)
            .map(|pairs| pairs.bytes());
        pairs.chain(self.totals.iter().map(Totals::bytes)).sum()
    }
}
