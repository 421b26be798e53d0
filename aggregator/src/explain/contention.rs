//! What keeps back a job that is ready and could fit: jobs ahead of it, and nodes that are busy, reserved or down.

use spulse_proto::{ingest::ReservationRow, v1::Obstacle};

use super::{
    Inquiry, Prospect,
    fit::Room,
    obstacles::{NAMED, obstacle, shortage},
};
use crate::model::{
    Node,
    words::{count, span},
};

impl<'a> Inquiry<'a> {
    /// The most direct cause first.
    pub(super) fn contention(&self, prospects: &[Prospect]) -> Vec<Obstacle> {
        let mut lacking = self.licenses(prospects);
        let has_licenses = lacking.is_empty();
        let mut ahead = Vec::new();
        for prospect in prospects.iter().filter(|prospect| prospect.ever.fits()) {
            lacking.extend(self.lack_of_room(prospect));
            if prospect.figures.rank > 1 {
                ahead.push(jobs_ahead(prospect));
                if has_licenses && prospect.now.fits() {
                    ahead.push(self.would_delay_others(prospect));
                }
            }
        }
        // Busy nodes are what the jobs ahead wait for too. Anything else would stop this job even if it were first.
        let only_busy_nodes = lacking.iter().all(|obstacle| obstacle.kind == "resources");
        if self.job.reason == "Priority" && only_busy_nodes {
            [ahead, lacking].concat()
        } else {
            [lacking, ahead].concat()
        }
    }

    fn would_delay_others(&self, prospect: &Prospect) -> Obstacle {
        let partition = &prospect.figures.partition;
        let limit = match self.job.request.time_limit_minutes {
            Some(minutes) => format!(
                "Its time limit is {}; a shorter one may help",
                span(i64::from(minutes) * 60)
            ),
            None => "It has no time limit; a short one may help".into(),
        };
        let text = format!("It fits in {partition} now, but may not delay those ahead. {limit}.");
        obstacle("priority", text)
    }

    /// Why the job does not fit in a partition now. Empty if it does.
    fn lack_of_room(&self, prospect: &Prospect) -> Vec<Obstacle> {
        if prospect.now.fits() {
            return Vec::new();
        }
        let mut in_service = prospect.nodes.clone();
        in_service.retain(|node| node.takes_jobs());
        if !self.fits_on(prospect, &in_service, Room::Installed) {
            return vec![self.out_of_service(prospect)];
        }
        for room in [Room::Installed, Room::Free] {
            if let Some(reservation) = self.reservation_in_the_way(prospect, &in_service, room) {
                return vec![self.describe_reservation(reservation)];
            }
        }
        if !self.fits_on(prospect, &prospect.open, Room::Installed) {
            let text = match &*self.job.owner.reservation {
                "" => "Nodes that it needs are in a reservation.".into(),
                own => format!("Its reservation {own} has too few nodes in service that suit it."),
            };
            return vec![obstacle("reservation", text)];
        }
        let opening = format!("There is no room in {} now", prospect.figures.partition);
        let shortages = prospect.now.short.iter();
        shortages.map(|short| shortage(&opening, short)).collect()
    }

    fn fits_on(&self, prospect: &Prospect, nodes: &[&Node], room: Room) -> bool {
        prospect.placement.fit(&self.need(), nodes, room).fits()
    }

    /// For a job that would fit if all nodes were in service.
    fn out_of_service(&self, prospect: &Prospect) -> Obstacle {
        let need = self.need();
        let mut out = prospect.nodes.clone();
        out.retain(|node| !node.takes_jobs() && need.has_room(node, Room::Installed));
        if out.iter().any(|node| prospect.placement.names(node)) {
            out.retain(|node| prospect.placement.names(node));
        }
        let partition = &prospect.figures.partition;
        let nodes = count(out.len() as u64, "node");
        let mut text =
            format!("Too few nodes of {partition} are up for it, with {nodes} out of service");
        if self.shows_nodes {
            let state = |node: &&Node| format!("{} is {}", node.row.name, node.status());
            let states: Vec<_> = out.iter().take(NAMED).map(state).collect();
            text += &format!(": {}", states.join(", "));
        }
        obstacle("nodes", text + ".")
    }

    /// If the job fits on `nodes`: the first reservation of others that leaves too few of them.
    fn reservation_in_the_way(
        &self,
        prospect: &Prospect,
        nodes: &[&Node],
        room: Room,
    ) -> Option<&'a ReservationRow> {
        if !self.job.owner.reservation.is_empty() || !self.fits_on(prospect, nodes, room) {
            return None;
        }
        let mut left = nodes.to_vec();
        self.rival_reservations().into_iter().find(|reservation| {
            self.remove_reserved(&mut left, reservation);
            !self.fits_on(prospect, &left, room)
        })
    }

    fn describe_reservation(&self, reservation: &ReservationRow) -> Obstacle {
        let name = &reservation.name;
        if !self.visible.reservations.contains_key(&**name) {
            return obstacle(
                "reservation",
                "Nodes that it needs are reserved, now or before its time limit would end.",
            );
        }
        let text = if reservation.start_time <= self.now {
            let left = span(reservation.end_time - self.now);
            format!("The reservation {name} has nodes that it needs, for another {left}.")
        } else {
            let left = span(reservation.start_time - self.now);
            format!(
                "It would run into the reservation {name}, due in {left}. A shorter time limit would avoid it."
            )
        };
        Obstacle {
            name: name.clone(),
            until_time: reservation.end_time,
            ..obstacle("reservation", text)
        }
    }
}

fn jobs_ahead(prospect: &Prospect) -> Obstacle {
    let figures = &prospect.figures;
    let jobs = count(figures.rank - 1, "job");
    let cpus = count(figures.cpus_ahead, "CPU");
    let ask = if figures.rank == 2 { "asks" } else { "ask" };
    let text = format!(
        "It is behind {jobs} in {}, which {ask} for {cpus}.",
        figures.partition
    );
    Obstacle {
        job_ids: prospect.ahead.iter().map(|job| job.id()).collect(),
        ..obstacle("priority", text)
    }
}
