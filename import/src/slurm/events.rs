//! `sacctmgr show event`: a cluster's past sizes and its nodes' outages.

use spulse_history::{Condition, Interval, gpu_types};

use super::{
    EVENTS_COMMAND,
    columns::Column::*,
    default_cluster, missing_columns,
    table::{Misfit, Row, Table},
    tres,
};
use crate::{
    Error, Options, Reader,
    clock::settle,
    output::Output,
    values::{Reason, count, need, pairs},
};

pub struct Events {
    table: Table,
    cluster: Result<String, String>,
    row: Row,
    /// Where an event that has not ended is taken to end. A later import moves it.
    now: i64,
}

impl Events {
    pub fn new(table: Table, options: &Options) -> Result<Self, Error> {
        let needed = [
            ("TimeStart", Start),
            ("TimeEnd", End),
            ("TRES", Tres),
            ("State", State),
        ];
        let needed = &needed[..if table.has(NodeName) { 4 } else { 3 }];
        let missing: Vec<_> = needed
            .iter()
            .filter(|(_, column)| !table.has(*column))
            .map(|(name, _)| *name)
            .collect();
        missing_columns(&missing, EVENTS_COMMAND)?;
        Ok(Self {
            table,
            cluster: default_cluster(options),
            row: Row::default(),
            now: options.now,
        })
    }

    fn read(&mut self, line: &str, output: &mut Output) -> Result<Interval, Reason> {
        self.table
            .cut(line, &mut self.row)
            .map_err(|misfit| match misfit {
                Misfit::Short => self.table.too_short(self.row.cuts.len(), line),
                Misfit::Bad(reason) => reason,
            })?;
        let get = |column| self.table.get(&self.row, column);
        let start = output
            .clock
            .field("TimeStart", get(Start))?
            .ok_or("it has no TimeStart")?;
        let end = output.clock.field("TimeEnd", get(End))?;
        let (start_time, end_time) = match end {
            Some(end) => settle(None, start, end, None),
            None => (start.early, self.now),
        };
        let tres = need("TRES", get(Tres), "a list like cpu=64", |text| {
            tres::Tres::read(text, &mut String::new()).filter(|tres| tres.cpus.is_some())
        })?;
        Ok(Interval {
            cluster: if get(Cluster).is_empty() {
                self.cluster.clone()?
            } else {
                get(Cluster).into()
            },
            node: get(NodeName).into(),
            condition: if get(NodeName).is_empty() {
                Condition::Installed
            } else {
                outage(get(State), get(Reason))
            },
            start_time,
            end_time: end_time.max(start_time),
            open: end.is_none(),
            cpus: tres.cpus.unwrap_or(0).into(),
            gpus: tres.gpus.into(),
            gpu_type: gpu_types::describe(&gpus_by_type(get(Tres)), tres.gpus),
            ..Interval::default()
        })
    }
}

/// The types in a list such as `cpu=64,gres/gpu:a100=4,gres/gpu:h100=0`, with their counts. A type of which
/// there are none is left out.
fn gpus_by_type(tres: &str) -> Vec<(&str, u32)> {
    pairs(tres, b',')
        .filter_map(|(name, value)| Some((name.strip_prefix("gres/gpu:")?, count(value)?)))
        .filter(|(_, gpus)| *gpus > 0)
        .collect()
}

/// Reads a state as sinfo abbreviates it: `$` is a maintenance reservation, `~` and `%` are power saving.
fn outage(state: &str, reason: &str) -> Condition {
    let state = state.to_ascii_uppercase();
    let failed = ["DOWN", "DRAIN", "DRNG", "FAIL"]
        .iter()
        .any(|word| state.starts_with(word));
    if state.starts_with("MAINT") || state.ends_with('$') {
        Condition::Maintenance
    } else if reason == "Powered down"
        || (!failed
            && (state.ends_with(['~', '%'])
                || ["POW", "CLOUD", "FUT"]
                    .iter()
                    .any(|word| state.starts_with(word))))
    {
        Condition::PoweredDown
    } else {
        Condition::Down
    }
}

impl Reader for Events {
    fn line(&mut self, line: &str, output: &mut Output) {
        if !self.table.is_header(line) {
            match self.read(line, output) {
                Ok(interval) => output.interval(interval),
                Err(reason) => output.reject(reason),
            }
        }
    }
}
