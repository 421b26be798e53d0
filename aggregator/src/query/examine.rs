//! The part of `spulse doctor` that only the daemon can do: its disk, and everyone who reports to it.

use std::collections::BTreeMap;

use spulse_proto::{ingest::sender::Role, v1::Finding};

use super::{Query, Result, internal, privacy::Privacy};
use crate::{
    config::Private,
    model::{
        finding::{self, CLOCK_FIX, CLOCK_TOLERANCE_MS, error, ok, warning},
        node_flag, now_ms,
    },
    store::SenderRecord,
    view::ClusterView,
};

/// Nodes send a heartbeat every minute.
const NODE_SILENCE_MS: i64 = 5 * 60_000;
const CONTROLLER_SILENCE_MS: i64 = 15_000;
/// A node with one of these has no slurmd to report from.
const ABSENT: u32 = node_flag::NOT_RESPONDING
    | node_flag::POWERED_DOWN
    | node_flag::POWERING_DOWN
    | node_flag::POWERING_UP
    | node_flag::REBOOT_ISSUED;
const NAMES_SHOWN: usize = 8;

impl Query {
    pub fn set_daemon_findings(&self, findings: Vec<Finding>) {
        self.daemon_findings.send_replace(findings);
    }

    pub fn examine(&self, slurmdbd_private_data: &[String]) -> Result<Vec<Finding>> {
        let config = self.config();
        let free_mib = self.store.free_bytes().map_err(internal)? >> 20;
        let place = format!("the daemon's {}", config.data_dir.display());
        let mut findings = vec![finding::disk(&place, free_mib, config.store.min_free_mib)];
        findings.extend_from_slice(&self.daemon_findings.borrow());
        let view = self.view();
        let for_slurmdbd = config
            .access
            .slurmdbd_private_data
            .as_deref()
            .unwrap_or_default();
        let mut in_force = Private::bits(&config.access.private_data) | Private::bits(for_slurmdbd);
        for (name, cluster) in &view {
            findings.extend(examine_cluster(cluster, now_ms()));
            let privacy = Privacy::new(name, &cluster.state.settings, &config.access);
            findings.push(privacy.finding(name));
            in_force |= privacy.of_history();
        }
        // The file is that of one of the clusters, so only a word that holds for none of them is sure to be missing.
        findings.extend(unheeded_words(slurmdbd_private_data, in_force));
        if view.values().all(|cluster| cluster.controller(0).is_none()) {
            let fix = "once slurm.conf has JobCompType=jobcomp/spulse, restart slurmctld";
            findings.push(warning("controller", "none has reported yet", fix));
        }
        Ok(findings)
    }
}

/// Compares the words of the slurmdbd.conf on the doctor's host with those that hold.
fn unheeded_words(words: &[String], in_force: u32) -> Option<Finding> {
    let is_missing =
        |word: &&String| Private::named(word).is_some_and(|word| !word.is_in(in_force));
    let missing: Vec<_> = words.iter().filter(is_missing).collect();
    let detail = format!("slurmdbd.conf keeps {missing:?} private, but Spulse shows them");
    let fix = "restart slurmdbd if the file has changed; or else add them to slurmdbd_private_data under [access] \
               in spulse.toml, and reload the daemon";
    (!missing.is_empty()).then(|| error("privacy", detail, fix))
}

/// Each host's latest heartbeat.
fn heartbeats(cluster: &ClusterView, role: Role, now_ms: i64) -> BTreeMap<&str, &SenderRecord> {
    let mut senders: Vec<&SenderRecord> = cluster.senders(role).collect();
    senders.sort_by_key(|sender| std::cmp::Reverse(sender.silence_ms(now_ms)));
    let by_host = senders
        .into_iter()
        .map(|sender| (sender.sender.host.as_str(), sender));
    by_host.collect()
}

fn examine_cluster(cluster: &ClusterView, now_ms: i64) -> Vec<Finding> {
    let name = &cluster.record.name;
    let [mut controllers, mut nodes] =
        [Role::Controller, Role::Node].map(|role| heartbeats(cluster, role, now_ms));
    let mut findings = Vec::new();

    let freshness = cluster.freshness(now_ms);
    let state = freshness.controller;
    if state == "up" && freshness.stale {
        let detail = format!("{name} is reporting, but what Spulse shows of it is not current");
        let fix = "wait while a spool or the first snapshot is delivered; if this lasts, compare the hosts' clocks";
        findings.push(warning("controller", detail, fix));
    } else if state == "up" {
        findings.push(ok("controller", format!("{name} is reporting")));
    } else if !controllers.is_empty() {
        let fix =
            "run `spulse doctor` on the controller, and look for \"spulse:\" in slurmctld's log";
        findings.push(error(
            "controller",
            format!("the controller of {name} is {state}"),
            fix,
        ));
    }

    let ever_reported = !nodes.is_empty();
    let expected = cluster
        .state
        .nodes
        .iter()
        .filter(|node| !node.is_down() && !node.has(ABSENT));
    let unheard = expected.map(|node| node.row.name.as_str()).filter(|name| {
        nodes
            .get(name)
            .is_none_or(|sender| sender.silence_ms(now_ms) >= NODE_SILENCE_MS)
    });
    let (never, silent): (Vec<_>, Vec<_>) = unheard.partition(|name| !nodes.contains_key(name));
    controllers.retain(|_, sender| sender.silence_ms(now_ms) < CONTROLLER_SILENCE_MS);
    nodes.retain(|_, sender| sender.silence_ms(now_ms) < NODE_SILENCE_MS);
    let fix =
        "run `spulse doctor` there; slurmd needs a restart after the plugstack.conf line is added";
    for (names, what) in [
        (&never, "have never reported"),
        (&silent, "have stopped reporting"),
    ] {
        if !names.is_empty() {
            findings.push(warning(
                "nodes",
                format!("nodes of {name} that {what}: {}", some_of(names)),
                fix,
            ));
        }
    }
    if ever_reported && never.is_empty() && silent.is_empty() {
        findings.push(ok(
            "nodes",
            format!("nodes of {name} that are reporting: {}", nodes.len()),
        ));
    }

    let mut troubles = BTreeMap::<&str, Vec<&str>>::new();
    let (mut skewed, mut outdated) = (Vec::new(), Vec::new());
    for (&host, sender) in controllers.iter().chain(&nodes) {
        let Some(health) = &sender.health else {
            continue;
        };
        if !health.trouble.is_empty() {
            troubles.entry(&health.trouble).or_default().push(host);
        }
        if let Some(ahead_ms) = sender.clock_ahead_ms()
            && ahead_ms.saturating_abs() > CLOCK_TOLERANCE_MS
        {
            skewed.push(format!("{host} ({:+} s)", ahead_ms / 1000));
        }
        if health.plugin_version != env!("CARGO_PKG_VERSION") {
            outdated.push(format!("{host} ({})", health.plugin_version));
        }
    }
    for (trouble, hosts) in troubles {
        // A trouble is a sentence that ends in its own remedy.
        findings.push(error(
            "plugin",
            format!("trouble on {}", some_of(&hosts)),
            trouble,
        ));
    }
    if !skewed.is_empty() {
        findings.push(warning(
            "clock",
            format!("clocks that differ from the daemon's: {}", some_of(&skewed)),
            CLOCK_FIX,
        ));
    }
    if !outdated.is_empty() {
        let detail = format!(
            "plugins of another version than the daemon's: {}",
            some_of(&outdated)
        );
        findings.push(warning(
            "plugin",
            detail,
            "upgrade the older one, and restart what loads it",
        ));
    }
    findings
}

fn some_of(names: &[impl AsRef<str>]) -> String {
    let shown: Vec<_> = names.iter().take(NAMES_SHOWN).map(AsRef::as_ref).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use spulse_proto::ingest::{Health, Sender};

    use super::*;

    const NOW_MS: i64 = 1_800_000_000_000;

    fn heard(cluster: &mut ClusterView, host: &str, age_ms: i64, change: impl FnOnce(&mut Health)) {
        let heartbeat_ms = NOW_MS - age_ms;
        let plugin_version = env!("CARGO_PKG_VERSION").into();
        let mut health = Health {
            time_ms: heartbeat_ms,
            plugin_version,
            ..Health::default()
        };
        change(&mut health);
        let sender = Sender {
            host: host.into(),
            role: Role::Node.into(),
            ..Sender::default()
        };
        cluster.heard(SenderRecord {
            sender,
            health: Some(health),
            heartbeat_ms,
            ..SenderRecord::default()
        });
    }

    #[test]
    fn names_the_hosts_that_are_skewed_outdated_or_in_trouble() {
        let mut cluster = ClusterView::default();
        cluster.record.name = "c".into();
        heard(&mut cluster, "well", 59_000, |_| {});
        heard(&mut cluster, "ahead", 0, |health| health.time_ms += 90_000);
        heard(&mut cluster, "behind", 0, |health| health.time_ms -= 30_000);
        heard(&mut cluster, "old", 0, |health| {
            health.plugin_version = "0.0.1".into()
        });
        heard(&mut cluster, "retired", 86_400_000, |health| {
            health.trouble = "long ago".into()
        });
        for n in 0..10 {
            heard(&mut cluster, &format!("n{n}"), 0, |health| {
                health.trouble = "the disk is full".into()
            });
        }
        let details: Vec<_> = examine_cluster(&cluster, NOW_MS)
            .into_iter()
            .map(|finding| finding.detail)
            .collect();
        let expected = [
            "nodes of c that are reporting: 14",
            "trouble on n0, n1, n2, n3, n4, n5, n6, n7 and 2 more",
            "clocks that differ from the daemon's: ahead (+90 s), behind (-30 s)",
            "plugins of another version than the daemon's: old (0.0.1)",
        ];
        assert_eq!(details, expected);
    }
}
