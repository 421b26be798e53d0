//! Which words of `PrivateData` hold for a cluster, and why. `access` turns them into what each viewer may see.
//!
//! Slurm has two such settings. That of slurm.conf guards squeue and sinfo, so it holds for all of our answers. That
//! of slurmdbd.conf guards sacct and sreport, so it holds for the history. Where nobody has told us one of them, it
//! counts as having every word, since what has been shown cannot be taken back.

use spulse_proto::{
    ingest::{ClusterRow, slurmdbd::Kind},
    v1::Finding,
};

use crate::{
    config::{AccessConfig, Private},
    model::finding::{ok, warning},
};

const EVERY_WORD: u32 = u32::MAX;
const COPY_THE_WORDS: &str = "copy the PrivateData of slurmdbd.conf to slurmdbd_private_data under [access] in \
    spulse.toml ([] if it has none), and reload the daemon";

/// Each set of words is in Slurm's bits.
pub(super) struct Privacy<'a> {
    /// `None` if no controller has reported.
    slurm_conf: Option<u32>,
    slurmdbd: Slurmdbd,
    /// Why the controller's latest question to slurmdbd failed; empty if it did not.
    trouble: &'a str,
    /// Whether the cluster is in `access.public_clusters`.
    declared_public: bool,
    config: &'a AccessConfig,
}

/// What the controller has said about slurmdbd.
#[derive(Clone, Copy)]
enum Slurmdbd {
    Absent,
    Answered(u32),
    NeverAnswered,
    DoesNotTell,
    /// The plugin is of release 0.1.0, or no controller has reported.
    NeverAsked,
}

impl<'a> Privacy<'a> {
    pub fn new(cluster: &str, settings: &'a ClusterRow, config: &'a AccessConfig) -> Self {
        let has_reported = *settings != ClusterRow::default();
        let row = settings.slurmdbd.as_ref();
        let slurmdbd = row.map_or(Slurmdbd::NeverAsked, |row| match row.kind() {
            Kind::Unspecified => Slurmdbd::NeverAsked,
            Kind::Absent => Slurmdbd::Absent,
            Kind::Asked => row
                .private_data
                .map_or(Slurmdbd::NeverAnswered, Slurmdbd::Answered),
            Kind::DoesNotTell => Slurmdbd::DoesNotTell,
        });
        Privacy {
            slurm_conf: has_reported.then_some(settings.private_data),
            slurmdbd,
            trouble: row.map_or("", |row| &row.trouble),
            declared_public: config.public_clusters.iter().any(|name| name == cluster),
            config,
        }
    }

    /// The words that hold for the cluster as it is now.
    pub fn of_present(&self) -> u32 {
        let unreported = if self.declared_public { 0 } else { EVERY_WORD };
        self.slurm_conf.unwrap_or(unreported) | Private::bits(&self.config.private_data)
    }

    /// The words that hold for its history and its past moments.
    pub fn of_history(&self) -> u32 {
        self.of_present() | self.of_slurmdbd().unwrap_or(EVERY_WORD)
    }

    /// What slurmdbd has answered, together with what spulse.toml says on its behalf. `None` if neither has spoken.
    fn of_slurmdbd(&self) -> Option<u32> {
        let reported = match self.slurmdbd {
            Slurmdbd::Absent => Some(0),
            Slurmdbd::Answered(words) => Some(words),
            Slurmdbd::NeverAsked => self.declared_public.then_some(0),
            Slurmdbd::NeverAnswered | Slurmdbd::DoesNotTell => None,
        };
        let configured = self
            .config
            .slurmdbd_private_data
            .as_deref()
            .map(Private::bits);
        reported.into_iter().chain(configured).reduce(|a, b| a | b)
    }

    /// What is private and why, for anyone to read. Empty if nothing is.
    pub fn describe(&self) -> String {
        if self.slurm_conf.is_none() && !self.declared_public {
            return "everything, since no controller has reported its PrivateData".into();
        }
        let answered = match self.slurmdbd {
            Slurmdbd::Answered(words) => words,
            Slurmdbd::Absent
            | Slurmdbd::NeverAnswered
            | Slurmdbd::DoesNotTell
            | Slurmdbd::NeverAsked => 0,
        };
        let for_slurmdbd = self
            .config
            .slurmdbd_private_data
            .as_deref()
            .unwrap_or_default();
        let sources = [
            (self.slurm_conf.unwrap_or(0), "(slurm.conf)"),
            (Private::bits(&self.config.private_data), "(spulse.toml)"),
            (answered, "in the history (slurmdbd.conf)"),
            (Private::bits(for_slurmdbd), "in the history (spulse.toml)"),
        ];
        let mut parts = Vec::new();
        for (bits, source) in sources {
            let words = Private::ALL.into_iter().filter(|word| word.is_in(bits));
            let names: Vec<_> = words.map(Private::name).collect();
            if !names.is_empty() {
                parts.push(format!("{} {source}", names.join(", ")));
            }
        }
        if let Some((cause, _)) = self.missing_answer() {
            parts.push(format!("the whole history, since {cause}"));
        }
        parts.join("; ")
    }

    /// Why slurmdbd's words are not known, and what an administrator can do about it.
    fn missing_answer(&self) -> Option<(&'static str, &'static str)> {
        if self.of_slurmdbd().is_some() {
            return None;
        }
        match self.slurmdbd {
            Slurmdbd::Absent | Slurmdbd::Answered(_) => None,
            Slurmdbd::NeverAnswered => Some((
                "slurmdbd has not yet told its PrivateData",
                "make `sacctmgr show config` work on the controller, as SlurmUser",
            )),
            Slurmdbd::DoesNotTell => Some((
                "slurmdbd does not tell its PrivateData from Slurm 26.05 on",
                COPY_THE_WORDS,
            )),
            Slurmdbd::NeverAsked => Some((
                "the controller's plugin is too old to ask slurmdbd for its PrivateData",
                "upgrade the plugin and restart slurmctld; for a cluster that is gone, add it to public_clusters \
                 under [access] in spulse.toml",
            )),
        }
    }

    /// The same for `spulse doctor`. Only administrators get it, so it may quote sacctmgr.
    pub fn finding(&self, cluster: &str) -> Finding {
        let mut detail = match self.describe() {
            words if words.is_empty() => format!("{cluster} keeps nothing private"),
            words => format!("{cluster} keeps private: {words}"),
        };
        if !self.trouble.is_empty() {
            detail += &format!(". The latest question to slurmdbd failed: {}", self.trouble);
        }
        match self.missing_answer() {
            // Another finding is about the missing controller.
            _ if self.slurm_conf.is_none() => ok("privacy", detail),
            Some((_, fix)) => warning("privacy", detail, fix),
            None if self.trouble.is_empty() || self.config.slurmdbd_private_data.is_some() => {
                ok("privacy", detail)
            }
            None => {
                let fix = "its last answer holds until `sacctmgr show config` works on the controller again";
                warning("privacy", detail, fix)
            }
        }
    }
}
