//! A live job as the history records it.

use spulse_history::{Attempt, Ending, Source};
use spulse_proto::ingest::Gres;

use super::{Job, Node, gpus};

impl Job {
    /// Shows the current attempt as it stands at `time`, once for each task that the record stands for.
    ///
    /// `node` looks up a node, which tells what share of a GPU a shard is.
    pub fn attempts<'a>(
        &self,
        cluster: &str,
        (time, state, ending): (i64, &str, Ending),
        node: impl Fn(&str) -> Option<&'a Node>,
        mut each: impl FnMut(Attempt),
    ) {
        let (row, owner, request) = (&self.row, &self.owner, &self.request);
        let held = row.allocation.as_deref().filter(|_| self.has_started());
        let resized_at = Some(self.progress.resized_at).filter(|time| *time > 0);
        let start_time = held.map(|_| resized_at.unwrap_or(row.start_time));
        let gres = held.map_or(&request.gres, |held| &held.gres);
        let shards: u64 = named(gres, "shard").map(|gres| gres.count).sum();
        let host = held
            .filter(|_| shards > 0)
            .and_then(|held| node(&first_host(&held.node_list)));
        let installed = |name| {
            host.iter()
                .flat_map(|node| &node.row.gres)
                .filter(move |gres| gres.name == name)
        };
        let total = |name| installed(name).map(|gres| gres.total).sum::<u64>();
        let shared = (1000 * shards * total("gpu"))
            .checked_div(total("shard"))
            .unwrap_or(0);
        let mut types: Vec<&str> = named(gres, "gpu")
            .chain(named(gres, "shard"))
            .map(|gres| &*gres.r#type)
            .collect();
        types.retain(|name| !name.is_empty());
        if types.is_empty() {
            types.extend(installed("gpu").map(|gres| &*gres.r#type).take(1));
        }
        types.sort_unstable();
        types.dedup();
        let (exit_code, signal) = if ending == Ending::Recorded {
            self.exit()
        } else {
            (0, 0)
        };
        let (name, comment) = (
            String::from_utf8_lossy(&row.name),
            String::from_utf8_lossy(&request.comment),
        );
        let attempt = Attempt {
            cluster,
            job_id: if row.array_job_id != 0 {
                row.array_job_id
            } else {
                row.job_id
            }
            .into(),
            array_index: row.array_task_id,
            het_offset: (row.het_job_id != 0).then_some(row.het_job_offset),
            raw_id: row.array_task_id.map(|_| row.job_id),
            submit_time: Some(resized_at.unwrap_or(row.submit_time)),
            eligible_time: resized_at
                .or(Some(row.eligible_time))
                .filter(|eligible| (1..=time).contains(eligible)),
            start_time,
            end_time: time,
            ending,
            suspended_seconds: start_time.map_or(0, |start| {
                (time - start - self.attempt_seconds(time) as i64).clamp(0, u32::MAX.into()) as u32
            }),
            time_limit_seconds: request
                .time_limit_minutes
                .map(|minutes| minutes.saturating_mul(60)),
            state,
            exit_code: exit_code.into(),
            signal,
            continues: row.restart_count > 0 || resized_at.is_some(),
            backfilled: held.map(|_| row.backfilled),
            cpus: held.map_or(request.cpus, |held| held.cpus),
            nodes: held.map_or(request.nodes, |held| held.nodes),
            milli_gpus: Some(
                gpus(gres)
                    .saturating_mul(1000)
                    .saturating_add(shared as u32),
            ),
            memory_mib: Some(self.memory_mib).filter(|mib| *mib > 0),
            billing: held.map(|held| held.billing.try_into().unwrap_or(u32::MAX)),
            partition: &owner.partition,
            qos: &owner.qos,
            account: &owner.account,
            group: &owner.group,
            user: &owner.user,
            uid: Some(owner.uid),
            wckey: &owner.wckey,
            reservation: &owner.reservation,
            gpu_type: &types.join(","),
            name: &name,
            comment: &comment,
            node_list: held.map_or("", |held| &held.node_list),
            waited: self.waited(time),
            source: Source::Controller,
            ..Attempt::default()
        };
        if self.is_pending_array() {
            self.task_set().iter().for_each(|task| {
                each(Attempt {
                    array_index: Some(task),
                    ..attempt
                })
            });
        } else {
            each(attempt);
        }
    }
}

fn named<'a>(gres: &'a [Gres], name: &'a str) -> impl Iterator<Item = &'a Gres> {
    gres.iter()
        .filter(move |gres| gres.name == name && gres.count > 0)
}

/// `r1c01` for `r[1-2]c[01,05-07],d3`.
fn first_host(mut list: &str) -> String {
    let mut host = String::new();
    loop {
        let (text, rest) = list.split_at(list.find(['[', ',']).unwrap_or(list.len()));
        host.push_str(text);
        let Some((ranges, after)) = rest.strip_prefix('[').and_then(|rest| rest.split_once(']'))
        else {
            return host;
        };
        host.extend(ranges.chars().take_while(char::is_ascii_digit));
        list = after;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn finds_the_first_host() {
        for (list, first) in [
            ("r[1-2]c[01,05-07],d3", "r1c01"),
            ("a,b[1-2]", "a"),
            ("gpu-1", "gpu-1"),
            ("", ""),
        ] {
            assert_eq!(super::first_host(list), first);
        }
    }
}
