//! What XDMoD's columns have no place for, as more items of ReqTRES, which XDMoD stores and never reads.

use std::{
    borrow::Cow,
    fmt::{self, Display, Write},
    str::FromStr,
};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::{NO_NODES, Or, breaks, is_gpu_type, is_state};
use crate::{
    Attempt, Ending, Waited,
    schema::{Col, TEXT_FIELDS},
};

const PREFIX: &str = ",spulse/";
/// The last item, which says that the row and the others are all there is to know.
const END: &str = ",spulse/export=1";
const ESCAPED: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'%')
    .add(b',')
    .add(b';')
    .add(b'=')
    .add(b'|')
    .add(b'"');

/// The texts that XDMoD has a column for, each with whether that column reads back the same.
fn texts_with_columns(a: &Attempt) -> [(Col, bool); 10] {
    let is_word = |text: &str| !text.contains(breaks) && text.trim_ascii().len() == text.len();
    let has_gpus = a.milli_gpus >= Some(1000);
    let shows_nodes = a.start_time.is_some() && is_word(a.node_list) && a.node_list != NO_NODES;
    let shows_gpu_type = has_gpus && is_gpu_type(a.gpu_type);
    [
        (Col::Cluster, is_word(a.cluster)),
        (Col::Partition, is_word(a.partition)),
        (Col::Qos, is_word(a.qos)),
        (Col::Account, is_word(a.account)),
        (Col::Group, is_word(a.group)),
        (Col::User, is_word(a.user) && !a.user.is_empty()),
        (Col::Name, is_word(a.name)),
        (Col::State, is_state(a.state)),
        (Col::NodeList, shows_nodes || a.node_list.is_empty()),
        (Col::GpuType, shows_gpu_type || a.gpu_type.is_empty()),
    ]
}

/// The key of a text's item.
fn text_key(col: Col) -> &'static str {
    if col == Col::NodeList {
        "nodes"
    } else {
        TEXT_FIELDS[col as usize].name
    }
}

pub fn write(out: &mut String, a: &Attempt) -> fmt::Result {
    let mut item = |key: &str, is_needed: bool, value: &dyn Display| {
        if is_needed {
            write!(out, "{PREFIX}{key}={value}")
        } else {
            Ok(())
        }
    };
    let (texts, with_columns) = (a.texts(), texts_with_columns(a));
    let escaped = |col: Col| utf8_percent_encode(texts[col as usize], ESCAPED);
    for (col, is_shown) in with_columns {
        item(text_key(col), !is_shown, &escaped(col))?;
    }
    for (field, text) in TEXT_FIELDS.iter().zip(texts) {
        let is_needed = !text.is_empty() && with_columns.iter().all(|(col, _)| *col != field.col);
        item(text_key(field.col), is_needed, &escaped(field.col))?;
    }
    let is_open = a.ending == Ending::Open;
    item(
        "raw_id",
        a.raw_id.is_some() != a.array_index.is_some(),
        &Or(a.raw_id, ""),
    )?;
    item("submit", a.submit_time.is_none(), &"")?;
    item("open_at", is_open, &a.end_time)?;
    item(
        "suspended",
        is_open && a.suspended_seconds > 0,
        &a.suspended_seconds,
    )?;
    item("lost", a.ending == Ending::Lost, &true)?;
    item("continues", a.continues, &true)?;
    item("followed", a.followed, &true)?;
    item("backfilled", a.backfilled.is_some(), &Or(a.backfilled, ""))?;
    item(
        "milli_gpus",
        a.milli_gpus.is_none_or(|milli| milli % 1000 > 0),
        &Or(a.milli_gpus, ""),
    )?;
    item("memory_mib", a.memory_mib == Some(0), &0)?;
    let used = [
        ("cpu_ms", a.used.cpu_ms),
        ("peak_mib", a.used.peak_memory_mib),
        ("gpu_ms", a.used.gpu_ms),
    ];
    used.into_iter()
        .try_for_each(|(key, value)| item(key, value.is_some(), &Or(value, "")))?;
    if let Some(Waited {
        held,
        dependency,
        limit,
        priority,
        resources,
    }) = a.waited
    {
        item(
            "waited",
            true,
            &format_args!("{held}:{dependency}:{limit}:{priority}:{resources}"),
        )?;
    }
    out.write_str(END)
}

/// The items that an export added to a row's ReqTRES.
pub struct Extras<'a>(Vec<(&'a str, Cow<'a, str>)>);

impl<'a> Extras<'a> {
    /// None if the row is not from an export.
    #[inline]
    pub fn of(req_tres: &'a str) -> Option<Self> {
        let items = req_tres
            .strip_suffix(END)?
            .split(PREFIX)
            .skip(1)
            .filter_map(|item| item.split_once('='));
        Some(Self(
            items
                .map(|(key, value)| (key, percent_decode_str(value).decode_utf8_lossy()))
                .collect(),
        ))
    }

    /// Makes what the columns gave into the attempt that was exported, or says which item is wrong.
    pub fn restore<'b>(&'b self, a: &mut Attempt<'b>) -> Result<(), String> {
        (a.continues, a.followed) = (false, false);
        for (key, value) in &self.0 {
            set(a, key, value)
                .ok_or_else(|| format!("ReqTRES has a bad item, spulse/{}", key.escape_debug()))?;
        }
        Ok(())
    }
}

fn set<'a>(a: &mut Attempt<'a>, key: &str, value: &'a str) -> Option<()> {
    fn optional<T: FromStr>(value: &str) -> Option<Option<T>> {
        if value.is_empty() {
            Some(None)
        } else {
            value.parse().ok().map(Some)
        }
    }
    match key {
        "raw_id" => a.raw_id = optional(value)?,
        "submit" => a.submit_time = None,
        "open_at" => (a.ending, a.end_time) = (Ending::Open, value.parse::<u32>().ok()?.into()),
        "suspended" => a.suspended_seconds = value.parse().ok()?,
        "lost" => a.ending = Ending::Lost,
        "continues" => a.continues = value.parse().ok()?,
        "followed" => a.followed = value.parse().ok()?,
        "backfilled" => a.backfilled = optional(value)?,
        "milli_gpus" => a.milli_gpus = optional(value)?,
        "memory_mib" => a.memory_mib = optional(value)?,
        "cpu_ms" => a.used.cpu_ms = optional(value)?,
        "peak_mib" => a.used.peak_memory_mib = optional(value)?,
        "gpu_ms" => a.used.gpu_ms = optional(value)?,
        "waited" => {
            let seconds: Vec<u32> = value
                .split(':')
                .map(|part| part.parse().ok())
                .collect::<Option<_>>()?;
            let [held, dependency, limit, priority, resources] = seconds.try_into().ok()?;
            a.waited = Some(Waited {
                held,
                dependency,
                limit,
                priority,
                resources,
            });
        }
        _ => {
            let field = TEXT_FIELDS
                .iter()
                .find(|field| text_key(field.col) == key)?;
            a.set_text(field.col, value);
        }
    }
    Some(())
}
