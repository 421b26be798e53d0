//! What each viewer may see, given the words of `PrivateData` that `privacy` finds to hold.
//! docs/security.md states these rules for users.

use nix::unistd::User;
use spulse_proto::ingest::{AssociationRow, ReservationRow};
use tonic::Status;

use super::{Query, Result, privacy::Privacy};
use crate::{
    config::{AccessConfig, Private},
    live::Cluster,
};

/// Who is asking.
#[derive(Clone, Debug, PartialEq)]
pub enum Viewer {
    /// Root, SlurmUser or the daemon's own user.
    Admin,
    User(u32),
    /// Someone who has proved nothing.
    Anonymous,
    /// The holder of a token, for whom no other cluster exists. A login proxy says for which user it asks.
    Token {
        clusters: Vec<String>,
        user: Option<u32>,
    },
}

/// What a viewer may see of one cluster. Totals over the whole cluster are never secret.
#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    /// The jobs in the queue, and its totals by user, account or QOS.
    pub jobs: Reach,
    /// Jobs' attempts and events. Never more than `jobs`.
    pub job_history: Reach,
    /// What was used over time, by user or account. Never more than `job_history`.
    pub usage: Reach,
    /// Single nodes as they are.
    pub nodes: Shown,
    /// What happened to single nodes, and how they were in the past.
    pub node_history: Shown,
    /// The partitions' states and limits.
    pub partitions: Shown,
    /// The names of partitions, besides those of the jobs that the viewer sees.
    pub partition_names: Shown,
    associations: Reach,
    reservations: Reach,
    past_reservations: Reach,
}

/// Whose rows a viewer may see.
#[derive(Clone, Debug, PartialEq)]
pub enum Reach {
    Everything,
    /// Their own, and those in the accounts that they coordinate.
    Own {
        uid: u32,
        /// For imported jobs, which have no uid. Absent if neither Slurm nor this machine knows the uid.
        name: Option<String>,
        accounts: Vec<String>,
    },
    /// True totals, but nothing by user, job, account, QOS or reservation.
    Totals,
}

/// Whether something that has no owner may be shown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shown(pub bool);

/// Any of these says that the site does not want strangers to know who does what.
const PERSONAL: &[Private] = &[
    Private::Jobs,
    Private::Usage,
    Private::Users,
    Private::Accounts,
];

pub(super) const ONLY_TOTALS: &str = "only totals are shown without a token, since this cluster sets PrivateData or has \
    not said that it does not; see `spulse status` and `spulse token create --help`, or public_clusters in spulse.toml";

impl Viewer {
    /// Whether the viewer may know that the cluster exists.
    pub fn knows(&self, cluster: &str) -> bool {
        match self {
            Viewer::Token { clusters, .. } => clusters.iter().any(|own| own == cluster),
            _ => true,
        }
    }
}

impl Query {
    /// The rules for a cluster, also one that only history knows. `None` if it is to be left out altogether.
    pub fn access(&self, viewer: &Viewer, cluster: &str) -> Option<Access> {
        let state = self
            .view()
            .get(cluster)
            .map(|view| view.state.clone())
            .unwrap_or_default();
        viewer
            .knows(cluster)
            .then(|| Access::new(viewer, cluster, &state, &self.config().access))
    }
}

impl Access {
    pub(super) fn new(
        viewer: &Viewer,
        name: &str,
        cluster: &Cluster,
        config: &AccessConfig,
    ) -> Self {
        let privacy = Privacy::new(name, &cluster.settings, config);
        let present = privacy.of_present();
        let history = privacy.of_history();
        let limit = match *viewer {
            _ if history == 0 => Reach::Everything,
            Viewer::Admin | Viewer::Token { user: None, .. } => Reach::Everything,
            Viewer::Anonymous => Reach::Totals,
            Viewer::User(uid)
            | Viewer::Token {
                user: Some(uid), ..
            } => Reach::of_user(uid, cluster),
        };
        // The viewer's reach over something that any of `words` hides, when the words `in_force` hold.
        let under = |in_force: u32, words: &[Private]| {
            if words.iter().any(|word| word.is_in(in_force)) {
                limit.clone()
            } else {
                Reach::Everything
            }
        };
        // A stranger learns no name under any personal word, whichever file has it.
        let personal = |in_force, words| {
            if limit == Reach::Totals {
                under(history, PERSONAL)
            } else {
                under(in_force, words)
            }
        };
        // Labels then take the place of coordinators. We know no labels, so only a user's own jobs are sure to be shown.
        let by_labels =
            cluster.settings.mcs_private_data && Private::Jobs.is_in(cluster.settings.private_data);
        let of_jobs = |in_force, words| match personal(in_force, words) {
            Reach::Own { uid, name, .. } if by_labels => Reach::Own {
                uid,
                name,
                accounts: Vec::new(),
            },
            reach => reach,
        };
        let shown = |in_force, words| Shown(under(in_force, words) == Reach::Everything);
        // Slurm also names a partition with each of its nodes and jobs, so it takes all three words to hide the name.
        let names_partitions =
            [Private::Partitions, Private::Nodes, Private::Jobs].map(|word| !word.is_in(present));
        Access {
            partition_names: Shown(limit == Reach::Everything || names_partitions.contains(&true)),
            jobs: of_jobs(present, &[Private::Jobs]),
            job_history: of_jobs(history, &[Private::Jobs]),
            usage: of_jobs(history, &[Private::Jobs, Private::Usage]),
            associations: personal(
                history,
                &[Private::Usage, Private::Users, Private::Accounts],
            ),
            reservations: under(present, &[Private::Reservations]),
            past_reservations: under(history, &[Private::Reservations]),
            nodes: shown(present, &[Private::Nodes]),
            node_history: shown(history, &[Private::Nodes, Private::Events]),
            partitions: shown(present, &[Private::Partitions]),
        }
    }

    /// The rules for looking at a past moment, which is history.
    pub(super) fn in_the_past(mut self) -> Self {
        self.jobs = self.job_history.clone();
        self.nodes = self.node_history;
        self.reservations = self.past_reservations.clone();
        self
    }

    /// Takes out the rows that go into no total, so that no query can show them by mistake.
    pub(super) fn conceal(&self, state: &mut Cluster) {
        if !self.partitions.0 {
            state.partitions.clear();
        }
        if self.reservations != Reach::Everything {
            let rows = std::mem::take(&mut state.reservations).into_iter();
            state.reservations = rows
                .filter(|(_, row)| self.reservations.is_named_in(row))
                .collect();
        }
        if self.associations != Reach::Everything {
            let rows = state
                .associations
                .iter()
                .filter(|(_, row)| self.associations.shows_association(row));
            state.associations = rows.map(|(id, row)| (*id, row.clone())).collect();
        }
    }
}

impl Reach {
    fn of_user(uid: u32, cluster: &Cluster) -> Self {
        let row = cluster
            .associations
            .values()
            .find(|row| row.uid == Some(uid));
        if uid == 0 || uid == cluster.settings.slurm_uid || row.is_some_and(|row| row.operator) {
            return Reach::Everything;
        }
        let name = row
            .map(|row| row.user.clone())
            .or_else(|| Some(User::from_uid(uid.into()).ok()??.name));
        Reach::Own {
            uid,
            name,
            accounts: row.map(|row| row.coordinates.clone()).unwrap_or_default(),
        }
    }

    /// Whether a job of this owner goes into the viewer's totals.
    pub fn counts(&self, owner: u32, account: &str) -> bool {
        match self {
            Reach::Everything | Reach::Totals => true,
            Reach::Own { uid, .. } => *uid == owner || self.shows_account(account),
        }
    }

    /// Whether the viewer may see that job itself.
    pub fn shows(&self, owner: u32, account: &str) -> bool {
        *self != Reach::Totals && self.counts(owner, account)
    }

    /// Whether the viewer may see a figure for the whole of an account.
    pub fn shows_account(&self, account: &str) -> bool {
        match self {
            Reach::Everything => true,
            Reach::Own { accounts, .. } => accounts.iter().any(|own| own == account),
            Reach::Totals => false,
        }
    }

    /// Whether the viewer may see a figure for all that a user does.
    pub fn shows_user(&self, user: &str) -> bool {
        match self {
            Reach::Everything => true,
            Reach::Own { name, .. } => name.as_deref() == Some(user),
            Reach::Totals => false,
        }
    }

    /// Refuses a question by user, job, account or QOS from a viewer who gets only totals.
    pub fn require_names(&self) -> Result<()> {
        if *self == Reach::Totals {
            Err(Status::permission_denied(ONLY_TOTALS))
        } else {
            Ok(())
        }
    }

    fn shows_association(&self, row: &AssociationRow) -> bool {
        matches!(self, Reach::Own { uid, .. } if row.uid == Some(*uid))
            || self.shows_account(&row.account)
    }

    /// Whether Slurm also goes by a reservation's accounts depends on settings that we are not told.
    fn is_named_in(&self, row: &ReservationRow) -> bool {
        row.users.split(',').any(|user| self.shows_user(user))
    }
}

impl Shown {
    pub fn require(self) -> Result<()> {
        let refusal =
            "this cluster's PrivateData shows that only to operators; totals are shown to all";
        if self.0 {
            Ok(())
        } else {
            Err(Status::permission_denied(refusal))
        }
    }
}

#[cfg(test)]
mod tests;
