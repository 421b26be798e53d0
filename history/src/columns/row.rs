//! An attempt as a fixed number of 32-bit values.

use std::ops::{Index, IndexMut};

use super::Dictionary;
use crate::{Attempt, Ending, Invalid, Source, Used, Waited, model::longest_open_run};

/// Unless noted, an optional value is stored plus one, with 0 for absent. A `…High` column follows its low half.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Col {
    // Names come first, as codes, so that a column's number is also that of its dictionary.
    Cluster,
    Partition,
    Qos,
    Account,
    Project,
    Department,
    Group,
    User,
    Wckey,
    Reservation,
    GpuType,
    State,
    Name,
    Comment,
    NodeList,
    Submit,
    Id,
    IdHigh,
    ArrayIndex,
    /// From submission to the start, if there was one.
    Wait,
    Run,
    /// What the time from submission to the end holds besides `Wait` and `Run`.
    Rest,
    /// From submission.
    Eligible,
    Limit,
    Flags,
    Exit,
    HetOffset,
    /// From `Id`, wrapping.
    RawId,
    Uid,
    Source,
    Cpus,
    Nodes,
    MilliGpus,
    Billing,
    Memory,
    MemoryHigh,
    CpuUsed,
    CpuUsedHigh,
    MemoryUsed,
    MemoryUsedHigh,
    GpuUsed,
    GpuUsedHigh,
    WaitHeld,
    WaitDependency,
    WaitLimit,
    WaitPriority,
    WaitResources,
}

pub const NAMES: usize = Col::Submit as usize;
pub const COLUMNS: usize = Col::WaitResources as usize + 1;

/// The bits of [`Col::Flags`]. The rarest are highest, as they cost nothing in a chunk that lacks them.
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

pub fn source_code(source: Source) -> u32 {
    match source {
        Source::Controller => 0,
        Source::Node => 1,
        Source::Import(number) => number.saturating_add(2),
    }
}

impl Row {
    /// Negative waits and durations become 0.
    pub fn new(a: &Attempt, dictionaries: &mut [Dictionary; NAMES]) -> Result<Self, Invalid> {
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
        let names = [
            a.cluster,
            a.partition,
            a.qos,
            a.account,
            a.project,
            a.department,
            a.group,
            a.user,
            a.wckey,
            a.reservation,
            a.gpu_type,
            a.state,
            a.name,
            a.comment,
            a.node_list,
        ];
        for (col, (mut name, dictionary)) in names.into_iter().zip(dictionaries).enumerate() {
            if name.len() > MAX_TEXT_BYTES {
                let most = if col == Col::NodeList as usize {
                    MAX_NODE_LIST_BYTES
                } else {
                    MAX_TEXT_BYTES
                };
                name = &name[..(0..=most)
                    .rfind(|&end| name.is_char_boundary(end))
                    .unwrap_or(0)];
            }
            row.0[col] = dictionary.intern(name);
        }

        let optional = |value: Option<u32>| value.map_or(0, |value| value.saturating_add(1));
        let since_submit = |time: i64| (time.clamp(submit, END_OF_TIME) - submit) as u32;
        row[Col::Submit] = submit as u32;
        row.set_wide(Col::Id, a.job_id);
        row[Col::ArrayIndex] = optional(a.array_index);
        row[Col::Wait] = optional(a.start_time.map(since_submit));
        row[Col::Run] = run as u32;
        row[Col::Rest] = rest as u32;
        row[Col::Eligible] = optional(a.eligible_time.map(since_submit));
        row[Col::Limit] = optional(a.time_limit_seconds);
        row[Col::Exit] = u32::from(a.exit_code) | u32::from(a.signal) << 16;
        row[Col::HetOffset] = optional(a.het_offset);
        row[Col::RawId] = a.raw_id.map_or(0, |raw| raw.wrapping_sub(a.job_id as u32));
        row[Col::Uid] = optional(a.uid);
        row[Col::Source] = source_code(a.source);
        row[Col::Cpus] = a.cpus;
        row[Col::Nodes] = a.nodes;
        row[Col::MilliGpus] = optional(a.milli_gpus);
        row[Col::Billing] = optional(a.billing);
        for (col, value) in [
            (Col::Memory, a.memory_mib),
            (Col::CpuUsed, a.used.cpu_ms),
            (Col::MemoryUsed, a.used.peak_memory_mib),
            (Col::GpuUsed, a.used.gpu_ms),
        ] {
            row.set_wide(col, value.map_or(0, |value| value.saturating_add(1)));
        }
        if let Some(w) = a.waited {
            row.0[Col::WaitHeld as usize..].copy_from_slice(&[
                w.held,
                w.dependency,
                w.limit,
                w.priority,
                w.resources,
            ]);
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
        let name = |col: Col| dictionaries[col as usize].get(self[col]);
        let optional = |col: Col| self[col].checked_sub(1);
        let wide = |col: Col| self.wide(col).checked_sub(1);
        let submit = i64::from(self[Col::Submit]);
        let start_time = optional(Col::Wait).map(|wait| submit + i64::from(wait));
        Attempt {
            cluster: name(Col::Cluster),
            job_id: self.wide(Col::Id),
            array_index: optional(Col::ArrayIndex),
            het_offset: optional(Col::HetOffset),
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
            time_limit_seconds: optional(Col::Limit),
            state: name(Col::State),
            exit_code: self[Col::Exit] as u16,
            signal: (self[Col::Exit] >> 16) as u8,
            continues: self.has(flag::CONTINUES),
            followed: self.has(flag::FOLLOWED),
            backfilled: self
                .has(flag::BACKFILL_KNOWN)
                .then(|| self.has(flag::BACKFILLED)),
            cpus: self[Col::Cpus],
            nodes: self[Col::Nodes],
            milli_gpus: optional(Col::MilliGpus),
            memory_mib: wide(Col::Memory),
            billing: optional(Col::Billing),
            used: Used {
                cpu_ms: wide(Col::CpuUsed),
                peak_memory_mib: wide(Col::MemoryUsed),
                gpu_ms: wide(Col::GpuUsed),
            },
            waited: self.has(flag::WAITED_KNOWN).then(|| Waited {
                held: self[Col::WaitHeld],
                dependency: self[Col::WaitDependency],
                limit: self[Col::WaitLimit],
                priority: self[Col::WaitPriority],
                resources: self[Col::WaitResources],
            }),
            partition: name(Col::Partition),
            qos: name(Col::Qos),
            account: name(Col::Account),
            project: name(Col::Project),
            department: name(Col::Department),
            group: name(Col::Group),
            user: name(Col::User),
            uid: optional(Col::Uid),
            wckey: name(Col::Wckey),
            reservation: name(Col::Reservation),
            gpu_type: name(Col::GpuType),
            name: name(Col::Name),
            comment: name(Col::Comment),
            node_list: name(Col::NodeList),
            source: self.source(),
        }
    }

    fn source(&self) -> Source {
        match self[Col::Source] {
            0 => Source::Controller,
            1 => Source::Node,
            code => Source::Import(code - 2),
        }
    }

    pub fn import(&self) -> Option<u32> {
        self.source().import()
    }

    pub fn raw_id(&self) -> Option<u32> {
        self.has(flag::RAW_ID)
            .then(|| self[Col::Id].wrapping_add(self[Col::RawId]))
    }

    /// Takes the id and array index of that submission, and keeps its own id.
    pub fn set_job(&mut self, submission: u128) {
        let raw_id = self.raw_id();
        self.set_wide(Col::Id, (submission >> 32) as u64);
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

    pub fn wide(&self, low: Col) -> u64 {
        u64::from(self[low]) | u64::from(self.0[low as usize + 1]) << 32
    }

    fn set_wide(&mut self, low: Col, value: u64) {
        self[low] = value as u32;
        self.0[low as usize + 1] = (value >> 32) as u32;
    }
}
