//! Connections that cannot be counted against anyone. Refusing the newest would let whoever fills the room lock
//! everybody else out, so the source that has the most loses its oldest instead.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokio::sync::Notify;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Uid(u32),
    Address(IpAddr),
}

#[derive(Clone)]
pub struct Lobby(Arc<Mutex<Room>>);

struct Room {
    size: usize,
    taken: usize,
    arrivals: u64,
    by_source: HashMap<Source, BTreeMap<u64, Arc<Notify>>>,
}

/// One connection's place, until it leaves or is dropped.
pub struct Place {
    lobby: Lobby,
    source: Source,
    number: u64,
    evicted: Arc<Notify>,
}

/// Closes one connection, whether or not it is still in the lobby.
#[derive(Clone)]
pub struct Closer(Arc<Notify>);

impl Closer {
    pub fn close(&self) {
        self.0.notify_one();
    }
}

impl Lobby {
    pub fn new(size: u32) -> Self {
        Lobby(Arc::new(Mutex::new(Room {
            size: size as usize,
            taken: 0,
            arrivals: 0,
            by_source: HashMap::new(),
        })))
    }

    pub fn enter(&self, source: Source) -> Place {
        let mut room = self.lock();
        (room.arrivals, room.taken) = (room.arrivals + 1, room.taken + 1);
        let (number, evicted) = (room.arrivals, Arc::new(Notify::new()));
        room.by_source
            .entry(source)
            .or_default()
            .insert(number, evicted.clone());
        if room.taken > room.size {
            let oldest = room
                .by_source
                .iter()
                .filter_map(|(source, own)| Some((*source, own.len(), *own.keys().next()?)));
            let loser = oldest.max_by_key(|(_, count, number)| (*count, Reverse(*number)));
            if let Some(evicted) = loser.and_then(|(source, _, number)| room.remove(source, number))
            {
                evicted.notify_one();
            }
        }
        Place {
            lobby: self.clone(),
            source,
            number,
            evicted,
        }
    }

    fn lock(&self) -> MutexGuard<'_, Room> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Room {
    fn remove(&mut self, source: Source, number: u64) -> Option<Arc<Notify>> {
        let own = self.by_source.get_mut(&source)?;
        let evicted = own.remove(&number)?;
        if own.is_empty() {
            self.by_source.remove(&source);
        }
        self.taken -= 1;
        Some(evicted)
    }
}

impl Place {
    /// Serves a connection until it ends, has to make room, or is closed by its [`Closer`].
    pub async fn hold(&self, connection: impl Future) {
        tokio::select! {
            _ = connection => {}
            () = self.evicted.notified() => {}
        }
    }

    pub fn closer(&self) -> Closer {
        Closer(self.evicted.clone())
    }

    /// The connection has a seat now, and no longer has to make room.
    pub fn leave(&self) {
        self.lobby.lock().remove(self.source, self.number);
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.leave();
    }
}

#[cfg(test)]
mod tests {
    use std::{
        future::pending,
        pin::pin,
        task::{Context, Waker},
    };

    use super::*;

    fn evicted(place: &Place) -> bool {
        pin!(place.hold(pending::<()>()))
            .poll(&mut Context::from_waker(Waker::noop()))
            .is_ready()
    }

    #[test]
    fn a_flood_evicts_only_its_own_oldest() {
        let lobby = Lobby::new(3);
        let early = lobby.enter(Source::Uid(1));
        let flood: Vec<_> = (0..4).map(|_| lobby.enter(Source::Uid(2))).collect();
        let late = lobby.enter(Source::Uid(3));
        assert_eq!(
            flood.iter().map(evicted).collect::<Vec<_>>(),
            [true, true, true, false]
        );
        assert!(!evicted(&early) && !evicted(&late));
    }

    #[test]
    fn leaving_frees_a_place_once() {
        let lobby = Lobby::new(1);
        let seated = lobby.enter(Source::Uid(1));
        seated.leave();
        let second = lobby.enter(Source::Uid(1));
        assert!(!evicted(&seated) && !evicted(&second));
        drop(seated);
        let third = lobby.enter(Source::Uid(2));
        assert!(evicted(&second) && !evicted(&third));
    }
}
