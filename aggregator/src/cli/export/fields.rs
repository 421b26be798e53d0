//! The columns of an export, the same in CSV, JSON lines and Parquet.

use std::{borrow::Cow, fmt::Write};

use spulse_history::{Attempt, Ending};

pub struct Field {
    pub name: &'static str,
    pub read: Read,
}

#[derive(Clone, Copy)]
pub enum Read {
    Text(for<'a> fn(&Attempt<'a>) -> Cow<'a, str>),
    Whole(fn(&Attempt) -> Option<i64>),
    Time(fn(&Attempt) -> Option<i64>),
    Real(fn(&Attempt) -> Option<f64>),
    Flag(fn(&Attempt) -> Option<bool>),
}

#[derive(serde::Serialize)]
#[serde(untagged)]
pub enum Value<'a> {
    Null,
    Text(Cow<'a, str>),
    Whole(i64),
    Time(i64),
    Real(f64),
    Flag(bool),
}

impl Field {
    pub fn value<'a>(&self, attempt: &Attempt<'a>) -> Value<'a> {
        let value = match self.read {
            Read::Text(read) => Some(Value::Text(read(attempt))),
            Read::Whole(read) => read(attempt).map(Value::Whole),
            Read::Time(read) => read(attempt).map(Value::Time),
            Read::Real(read) => read(attempt).map(Value::Real),
            Read::Flag(read) => read(attempt).map(Value::Flag),
        };
        value.unwrap_or(Value::Null)
    }
}

impl Value<'_> {
    /// As a spreadsheet's cell.
    pub fn spell<'a>(&self, text: &'a mut String) -> &'a str {
        text.clear();
        let _ = match self {
            Value::Null => Ok(()),
            Value::Text(value) => text.write_str(value),
            Value::Whole(value) => write!(text, "{value}"),
            Value::Time(time) => write!(
                text,
                "{}",
                jiff::Timestamp::from_second(*time).unwrap_or_default()
            ),
            Value::Real(value) => write!(text, "{value}"),
            Value::Flag(value) => write!(text, "{value}"),
        };
        text
    }
}

fn whole(number: Option<impl TryInto<i64>>) -> Option<i64> {
    number?.try_into().ok()
}

fn thousandths(number: Option<impl Into<u64>>) -> Option<f64> {
    Some(number?.into() as f64 / 1000.0)
}

const fn f(name: &'static str, read: Read) -> Field {
    Field { name, read }
}

pub const FIELDS: &[Field] = {
    use Read::*;
    &[
        f("cluster", Text(|a| a.cluster.into())),
        f("id", Text(|a| a.id().into())),
        f("job_id", Whole(|a| whole(Some(a.job_id)))),
        f("array_index", Whole(|a| whole(a.array_index))),
        f("name", Text(|a| a.name.into())),
        f("user", Text(|a| a.user.into())),
        f("group", Text(|a| a.group.into())),
        f("account", Text(|a| a.account.into())),
        f("project", Text(|a| a.project.into())),
        f("department", Text(|a| a.department.into())),
        f("partition", Text(|a| a.partition.into())),
        f("qos", Text(|a| a.qos.into())),
        f("wckey", Text(|a| a.wckey.into())),
        f("reservation", Text(|a| a.reservation.into())),
        f("state", Text(|a| a.state.into())),
        f("exit_code", Whole(|a| whole(Some(a.exit_code)))),
        f("exit_signal", Whole(|a| whole(Some(a.signal)))),
        f("submit_time", Time(|a| a.submit_time)),
        f("eligible_time", Time(|a| a.eligible_time)),
        f("start_time", Time(|a| a.start_time)),
        f(
            "end_time",
            Time(|a| (a.ending != Ending::Open).then_some(a.end_time)),
        ),
        f(
            "wait_seconds",
            Whole(|a| Some(a.start_time? - a.submit_time?)),
        ),
        f("run_seconds", Whole(|a| a.run_seconds())),
        f("time_limit_seconds", Whole(|a| whole(a.time_limit_seconds))),
        f("cpus", Whole(|a| whole(Some(a.cpus)))),
        f(
            "nodes",
            Whole(|a| whole(Some(a.nodes).filter(|nodes| *nodes > 0))),
        ),
        f("gpus", Real(|a| thousandths(a.milli_gpus))),
        f("gpu_type", Text(|a| a.gpu_type.into())),
        f("memory_mib", Whole(|a| whole(a.memory_mib))),
        f("billing", Whole(|a| whole(a.billing))),
        f("used_cpu_seconds", Real(|a| thousandths(a.used.cpu_ms))),
        f("peak_memory_mib", Whole(|a| whole(a.used.peak_memory_mib))),
        f("used_gpu_seconds", Real(|a| thousandths(a.used.gpu_ms))),
        f("backfilled", Flag(|a| a.backfilled)),
        f("continues", Flag(|a| Some(a.continues))),
        f("followed", Flag(|a| Some(a.followed))),
        f("node_list", Text(|a| a.node_list.into())),
        f("comment", Text(|a| a.comment.into())),
    ]
};
