//! An attempt as a fixed number of 32-bit values.
//!
//! `schema/fields.rs` declares the columns, and derives the plain ones. This file packs the others by hand: times,
//! which are stored relative to each other so that they take few bits, and the fields that are flags.

use std::ops::{Index, IndexMut};

use super::{COLUMNS, Col, Dictionary, NAMES};
use crate::{
    Attempt, Ending, Invalid, Source, Waited,
    model::longest_open_run,
    schema::{Figures, Numbers},
};

/// The bits of [`Col::Flags`], which are stored and so never change. The rarest are highest, as they cost nothing in a chunk that lacks them.
pub mod flag {
    pub const SUCCEEDED: u32 = 1;
    pub const BACKFILLED: u32 = 1 << 1;
    pub const BACKFILL_KNOWN: u32 = 1 << 2;
    pub const WAITED_KNOWN: u32 = 1 << 3;
    pub const RAW_ID: u32 = 1 << 4;
    pub const CONTINUES: u32 = 1 << 5;
    pub const FOLLOWED: u32 = 1 << 6;
    pub const OPEN: u32 = 1 << 7;
    pub const LOST: u32 = 1 << 8;
    pub const NO_SUBMIT: u32 = 1 << 9;
    pub const NO_STATE: u32 = 1 << 11;
    /// Made from several sources' records, which are kept for an undo.
    pub const BLEND: u32 = 1 << 10;
    /// Its source does not say whether it is an array's task. Being the highest, it shows in a block's range of flags.
    pub const OWN_ID_ONLY: u32 = 1 << 12;
}

/// The start of 2106, a little before 32 bits of seconds run out.
const END_OF_TIME: i64 = 4_291_747_200;

/// Longer text is cut, so that no job can fill a block by itself.
const MAX_TEXT_BYTES: usize = 1024;
const MAX_NODE_LIST_BYTES: usize = 1 << 16;

#[derive(Clone, Copy, Debug)]
pub struct Row(pub [u32; COLUMNS]);

impl Index<Col> for Row {
    type Output = u32;

    fn index(&self, col: Col) -> &u32 {
        &self.0[col as usize]
    }
}

impl IndexMut<Col> for Row {
    fn index_mut(&mut self, col: Col) -> &mut u32 {
        &mut self.0[col as usize]
    }
}

/// The longest start of a text that has at most that many bytes.
fn cut(text: &str, most_bytes: usize) -> &str {
    if text.len() <= most_bytes {
        return text;
    }
    let end = (0..=most_bytes).rfind(|&end| text.is_char_boundary(end));
    &text[..end.unwrap_or(0)]
}

impl Row {
    /// Negative waits and durations become 0.
    pub fn new(a: &Attempt, dictionaries: &mut [Dictionary; NAMES]) -> Result<Self, Invalid> {
        let mut row = Self::without_texts(a)?;
        for (col, text) in Self::texts_of(a).into_iter().enumerate() {
            row.0[col] = dictionaries[col].intern(text);
        }
        Ok(row)
    }

    /// The text of each text column, as much of it as is stored.
    #[inline]
    pub fn texts_of<'a>(a: &Attempt<'a>) -> [&'a str; NAMES] {
        let mut texts = a.texts().map(|text| cut(text, MAX_TEXT_BYTES));
        texts[Col::NodeList as usize] = cut(a.node_list, MAX_NODE_LIST_BYTES);
        texts
    }

    /// The row with 0 in its text columns.
    #[inline]
    pub fn without_texts(a: &Attempt) -> Result<Self, Invalid> {
        let submit = a.key().submit_time;
        let begin = a.start_time.unwrap_or(submit);
        if submit < 0 || begin.max(a.end_time) >= END_OF_TIME {
            return Err(Invalid::Time);
        }
        let span = a.end_time.max(begin) - begin;
        let run = if a.start_time.is_some() {
            (span - i64::from(a.suspended_seconds)).max(0)
        } else {
            0
        };
        let rest = span - run;

        let mut row = Self([0; COLUMNS]);
        a.write_numbers(&mut row.0);

        let since_submit = |time: Option<i64>| {
            let seconds = time.map(|time| (time.clamp(submit, END_OF_TIME) - submit) as u32);
            seconds.to_columns()
        };
        row[Col::Submit] = submit as u32;
        [row[Col::Eligible]] = since_submit(a.eligible_time);
        [row[Col::Wait]] = since_submit(a.start_time);
        row[Col::Run] = run as u32;
        row[Col::Rest] = rest as u32;
        row[Col::Exit] = u32::from(a.exit_code) | u32::from(a.signal) << 16;
        row[Col::RawId] = a.raw_id.map_or(0, |raw| raw.wrapping_sub(a.job_id as u32));
        if let Some(waited) = a.waited {
            Waited {
                held: row[Col::WaitHeld],
                dependency: row[Col::WaitDependency],
                limit: row[Col::WaitLimit],
                priority: row[Col::WaitPriority],
                resources: row[Col::WaitResources],
            } = waited;
        }
        let flags = [
            (flag::SUCCEEDED, a.succeeded()),
            (flag::BACKFILLED, a.backfilled == Some(true)),
            (flag::BACKFILL_KNOWN, a.backfilled.is_some()),
            (flag::WAITED_KNOWN, a.waited.is_some()),
            (flag::RAW_ID, a.raw_id.is_some()),
            (
                flag::OWN_ID_ONLY,
                a.raw_id.is_some() && a.array_index.is_none(),
            ),
            (flag::CONTINUES, a.continues),
            (
                flag::FOLLOWED,
                a.followed || matches!(a.state, "REQUEUED" | "RESIZING"),
            ),
            (flag::OPEN, a.ending == Ending::Open),
            (flag::LOST, a.ending == Ending::Lost),
            (flag::NO_STATE, a.state.is_empty()),
            (flag::NO_SUBMIT, a.submit_time.is_none()),
        ];
        row[Col::Flags] = flags
            .into_iter()
            .map(|(bit, set)| bit * u32::from(set))
            .sum();
        Ok(row)
    }

    pub fn attempt<'a>(&self, dictionaries: &'a [Dictionary; NAMES]) -> Attempt<'a> {
        let text = |col: Col| dictionaries[col as usize].get(self[col]);
        let optional = |col: Col| self[col].checked_sub(1);
        let submit = i64::from(self[Col::Submit]);
        let start_time = optional(Col::Wait).map(|wait| submit + i64::from(wait));
        let mut attempt = Attempt {
            raw_id: self.raw_id(),
            submit_time: (!self.has(flag::NO_SUBMIT)).then_some(submit),
            eligible_time: optional(Col::Eligible).map(|delay| submit + i64::from(delay)),
            start_time,
            end_time: self.end_time(),
            ending: match (self.has(flag::OPEN), self.has(flag::LOST)) {
                (true, _) => Ending::Open,
                (_, true) => Ending::Lost,
                _ => Ending::Recorded,
            },
            suspended_seconds: start_time.map_or(0, |_| self[Col::Rest]),
            exit_code: self[Col::Exit] as u16,
            signal: (self[Col::Exit] >> 16) as u8,
            continues: self.has(flag::CONTINUES),
            followed: self.has(flag::FOLLOWED),
            backfilled: self
                .has(flag::BACKFILL_KNOWN)
                .then(|| self.has(flag::BACKFILLED)),
            waited: self.has(flag::WAITED_KNOWN).then(|| Waited {
                held: self[Col::WaitHeld],
                dependency: self[Col::WaitDependency],
                limit: self[Col::WaitLimit],
                priority: self[Col::WaitPriority],
                resources: self[Col::WaitResources],
            }),
            ..Attempt::read_columns(&self.0, text)
        };
        if self.has(flag::BLEND) {
            // A blend says outright what nodes measured, unless format 1 made it. Then its figures may all be a log's.
            attempt.set_measured(attempt.measured.unwrap_or(Figures::NONE));
        }
        attempt
    }

    /// Notes that the attempt in this row was made from several sources' records.
    pub fn mark_as_blend(&mut self, attempt: &Attempt) {
        self[Col::Flags] |= flag::BLEND;
        [self[Col::Measured]] = Some(attempt.measured_figures()).to_columns();
    }

    pub fn import(&self) -> Option<u32> {
        Source::from_columns([self[Col::Source]]).import()
    }

    pub fn raw_id(&self) -> Option<u32> {
        self.has(flag::RAW_ID)
            .then(|| self[Col::Id].wrapping_add(self[Col::RawId]))
    }

    /// Takes the id and array index of that submission, and keeps its own id.
    pub fn set_job(&mut self, submission: u128) {
        let raw_id = self.raw_id();
        [self[Col::Id], self[Col::IdHigh]] = ((submission >> 32) as u64).to_columns();
        self[Col::ArrayIndex] = submission as u32;
        self[Col::RawId] = raw_id.map_or(0, |raw| raw.wrapping_sub(self[Col::Id]));
        self[Col::Flags] &= !flag::OWN_ID_ONLY;
    }

    pub fn has(&self, flag: u32) -> bool {
        self[Col::Flags] & flag != 0
    }

    pub fn end_time(&self) -> i64 {
        [
            self[Col::Submit],
            self[Col::Wait].saturating_sub(1),
            self[Col::Run],
            self[Col::Rest],
        ]
        .into_iter()
        .map(i64::from)
        .sum()
    }

    pub fn cap_runaway(&mut self) {
        if self.has(flag::OPEN) {
            self[Col::Run] = self[Col::Run].min(longest_open_run(self[Col::Limit].checked_sub(1)));
        }
    }

    pub fn is_storable(&self) -> bool {
        self.end_time() < END_OF_TIME
    }

    /// What blocks are sorted by: all of an attempt's key but its cluster and start.
    pub fn submission(&self) -> u128 {
        Self::submission_of([
            self[Col::Submit],
            self[Col::IdHigh],
            self[Col::Id],
            self[Col::ArrayIndex],
        ])
    }

    pub const SUBMISSION: [Col; 4] = [Col::Submit, Col::IdHigh, Col::Id, Col::ArrayIndex];

    pub fn submission_of(values: [u32; 4]) -> u128 {
        values
            .into_iter()
            .fold(0, |key, value| key << 32 | u128::from(value))
    }

    /// A 64-bit value, given the first of its two columns.
    pub fn wide(&self, low: Col) -> u64 {
        u64::from(self[low]) | u64::from(self.0[low as usize + 1]) << 32
    }
}
