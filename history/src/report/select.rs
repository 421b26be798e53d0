//! Picks the rows of a block that the viewer may see and the filters ask for.

use super::{
    Access,
    dimension::{Attribute, Field},
    place::{TIMES, end_of, seconds},
};
use crate::{
    JobId, JobNumbers, Period, Result, Source,
    columns::{
        Col, Cursor, Reader, VECTOR,
        simd::{self, Mask, wide},
        source_code,
    },
};

pub struct Condition<'a> {
    pub attribute: Attribute<'a>,
    pub values: foldhash::HashSet<String>,
    pub negated: bool,
}

impl Condition<'_> {
    pub fn admits(&self, value: &str) -> bool {
        self.values.contains(value) != self.negated
    }
}

/// For each code, whether it passes.
type Passes = Vec<bool>;

enum Test {
    /// Passes if the code is this one, or with `false` if it is not.
    Is(u32, bool),
    Among(Passes),
}

impl From<Passes> for Test {
    fn from(passes: Passes) -> Self {
        let only = |wanted: bool| {
            let mut codes = (0..).zip(&passes).filter(|(_, passes)| **passes == wanted);
            codes
                .next()
                .filter(|_| codes.next().is_none())
                .map(|(code, _)| Test::Is(code, wanted))
        };
        only(true).or(only(false)).unwrap_or(Test::Among(passes))
    }
}

pub struct Selector<'a> {
    dead: &'a [u32],
    tests: Vec<(Field, Test)>,
    /// Users, accounts, and the stored form of a uid.
    own: Option<(Passes, Passes, u32)>,
    job: Option<JobId>,
    /// Rows that have no event in here do not matter.
    pub during: Option<Period>,
}

impl<'a> Selector<'a> {
    /// `None` if no row can pass.
    pub fn new(
        reader: &Reader<'a>,
        conditions: &[Condition],
        (access, job): (&Access, Option<JobId>),
        time: i64,
    ) -> Result<Option<Self>> {
        let mut tests = Vec::new();
        for condition in conditions
            .iter()
            .filter(|condition| !condition.attribute.is(Col::Cluster))
        {
            let labels = condition.attribute.labels(reader, time)?;
            let passes: Passes = labels.iter().map(|label| condition.admits(label)).collect();
            if !passes.contains(&true) {
                return Ok(None);
            }
            tests.push((condition.attribute.field, passes.into()));
        }
        let among = |col: Col, names: &[String]| -> Result<Passes> {
            Ok(reader
                .names(col as usize)?
                .iter()
                .map(|name| !name.is_empty() && names.iter().any(|n| n == name))
                .collect())
        };
        let own = match access {
            Access::Own {
                users,
                uid,
                accounts,
            } => Some((
                among(Col::User, users)?,
                among(Col::Account, accounts)?,
                uid.map_or(0, |uid| uid.saturating_add(1)),
            )),
            _ => None,
        };
        Ok(Some(Self {
            dead: &reader.block.dead,
            tests,
            own,
            job,
            during: None,
        }))
    }

    /// Narrows the cursor to the rows that pass, which it lists in `rows` unless all do.
    pub fn select<'c>(
        &self,
        cursor: &mut Cursor<'c, '_>,
        scratch: &mut [u32; VECTOR],
        rows: &'c mut Vec<u16>,
    ) -> Result<()> {
        let (mut mask, len) = ([1; VECTOR], cursor.len);
        let dead = &self.dead[self
            .dead
            .partition_point(|&row| (row as usize) < cursor.start)..];
        dead.iter()
            .map(|&row| row as usize - cursor.start)
            .take_while(|&row| row < len)
            .for_each(|row| mask[row] = 0);
        for (field, passes) in &self.tests {
            keep_codes(&mut mask[..len], field.codes(cursor, scratch)?, passes);
        }
        if let Some((users, accounts, uid)) = &self.own {
            let cols = [Col::User, Col::Account, Col::Uid, Col::Source];
            keep(cursor, cols, &mut mask, |[user, account, owner, source]| {
                // A uid in an imported log may be from another system, or have been given to someone else since.
                let is_owner =
                    *uid != 0 && owner == *uid && source < source_code(Source::Import(0));
                users[user as usize] | accounts[account as usize] | is_owner
            })?;
        }
        if let Some(job) = self.job {
            let cols = [
                Col::Id,
                Col::IdHigh,
                Col::ArrayIndex,
                Col::HetOffset,
                Col::RawId,
            ];
            keep(
                cursor,
                cols,
                &mut mask,
                |[low, high, index, offset, raw]| {
                    let id = u64::from(high) << 32 | u64::from(low);
                    let het_offset = offset.checked_sub(1);
                    job.matches(&JobNumbers {
                        own: u64::from(high) << 32 | u64::from(low.wrapping_add(raw)),
                        leader: id.wrapping_sub(het_offset.unwrap_or(0).into()),
                        array_index: index.checked_sub(1),
                        het_offset,
                    })
                },
            )?;
        }
        if let Some((from, to)) = self
            .during
            .map(seconds)
            .filter(|_| mask[..len].contains(&1))
        {
            keep(cursor, TIMES, &mut mask, move |times| {
                (times[0] < to) & (end_of(times) >= from)
            })?;
        }
        if mask[..len].contains(&0) {
            simd::positions(&mask, len, rows);
            cursor.narrow(rows);
        }
        Ok(())
    }
}

#[inline]
fn keep<const N: usize>(
    cursor: &mut Cursor,
    cols: [Col; N],
    mask: &mut Mask,
    passes: impl Fn([u32; N]) -> bool,
) -> Result<()> {
    cursor.update(cols, mask, move |kept, row| kept & u8::from(passes(row)))
}

/// Most filters name one value, and comparing with it is much quicker than looking each code up.
fn keep_codes(mask: &mut [u8], codes: &[u32; VECTOR], passes: &Test) {
    let each = mask.iter_mut().zip(codes);
    match *passes {
        Test::Is(only, wanted) => wide(
            #[inline(always)]
            move || each.for_each(|(kept, &code)| *kept &= u8::from((code == only) == wanted)),
        ),
        Test::Among(ref passes) => {
            each.for_each(|(kept, &code)| *kept &= u8::from(passes[code as usize]))
        }
    }
}
