//! The running controller, and its read locks.

use std::{
    ffi::{c_int, c_void},
    marker::PhantomData,
    mem,
    panic::{self, AssertUnwindSafe},
    sync::atomic::{AtomicBool, AtomicU64, Ordering::*},
    time::{Duration, Instant},
};

use super::{layout::Layout, symbols::Symbols, sys};
use crate::status;

/// A slice of a sweep ends once it has held its lock for this long.
const SLICE: Duration = Duration::from_micros(100);

/// slurmctld, of the major release that we were built for.
pub struct Controller {
    pub(super) symbols: Symbols,
    pub layout: Layout,
    /// Counts each `init` and each `fini`, so it is odd while this controller is in control.
    term: AtomicU64,
    allowed: AtomicBool,
}

/// Why a sweep can't go on.
#[derive(Debug, PartialEq)]
pub enum Halt {
    /// Slurm is stopping or does not answer, or we are disabled.
    Pause,
    /// Something is not laid out as in our headers.
    Layout(String),
}

/// Proof that Slurm's read locks on `What` are held. Records borrow from it.
pub struct Lock<'a, What> {
    pub(super) controller: &'a Controller,
    levels: Levels,
    since: Instant,
    /// Slurm's locks belong to the thread that took them.
    what: PhantomData<*const What>,
}

/// How far the slices of a list have come. Slurm may free that list between two locks, and its iterators with it,
/// so this is only the address of an item, which is compared and never followed.
#[derive(Default)]
pub struct Place(usize);

#[derive(Clone, Copy)]
pub(super) enum Levels {
    Scheduler(sys::slurmctld_lock_t),
    Accounting(sys::assoc_mgr_lock_t),
}

impl Controller {
    pub(super) fn new(symbols: Symbols) -> Self {
        let layout = Layout::new(&symbols);
        Self {
            symbols,
            layout,
            term: 0.into(),
            allowed: false.into(),
        }
    }

    pub(super) fn set_in_control(&self, in_control: bool) {
        let _ = self.term.fetch_update(SeqCst, SeqCst, |term| {
            ((term % 2 == 1) != in_control).then_some(term + 1)
        });
    }

    /// Tells one period in control from the next. `None` while nothing may be read.
    pub fn term(&self) -> Option<u64> {
        // SAFETY: a plain read of a word that Slurm's own threads read without a lock. It is skipped if it has moved.
        let stopping = self.layout.daemon_fits
            && unsafe { (&raw const (*self.symbols.daemon).shutdown_time).read_volatile() } != 0;
        Some(self.term.load(SeqCst)).filter(|term| term % 2 == 1 && !stopping && self.allowed())
    }

    /// Lets records be read, or stops it from the next slice and the next hook on.
    pub fn allow(&self, allowed: bool) {
        self.allowed.store(allowed, SeqCst);
    }

    pub(super) fn allowed(&self) -> bool {
        self.allowed.load(Relaxed)
    }

    /// Slurm skips its final state save if it finds a lock held, so none is taken or kept once it is stopping.
    pub(super) fn lock<What>(&self, mut levels: Levels) -> Result<Lock<'_, What>, Halt> {
        let term = self.term().ok_or(Halt::Pause)?;
        // SAFETY: this thread holds none of Slurm's locks, as every caller drops one before it takes the next.
        unsafe {
            match &mut levels {
                Levels::Scheduler(levels) => (self.symbols.lock_slurmctld)(*levels),
                Levels::Accounting(levels) => (self.symbols.assoc_mgr_lock)(levels),
            }
        }
        let lock = Lock {
            controller: self,
            levels,
            since: Instant::now(),
            what: PhantomData,
        };
        if self.term() == Some(term) {
            Ok(lock)
        } else {
            Err(Halt::Pause)
        }
    }

    /// Borrows a record after checking that Slurm allocated it with the size that our headers give.
    ///
    /// # Safety
    /// `record` must be null, or a block from Slurm's allocator that outlives the result.
    pub(super) unsafe fn sized<'a, T>(&self, record: *const T) -> Result<Option<&'a T>, Halt> {
        // SAFETY: passed on to the caller.
        unsafe {
            match (!record.is_null()).then(|| (self.symbols.xsize)(record.cast())) {
                Some(size) if size != size_of::<T>() => {
                    let name = std::any::type_name::<T>()
                        .rsplit(':')
                        .next()
                        .unwrap_or_default();
                    Err(Halt::Layout(format!(
                        "its {name} has {size} bytes, not {}",
                        size_of::<T>()
                    )))
                }
                _ => Ok(record.as_ref()),
            }
        }
    }

    /// Visits a list's items, checking each one's size.
    ///
    /// # Safety
    /// `list` must be null or a list of `T`, and the lock that guards it must be held.
    pub(super) unsafe fn each<T>(
        &self,
        list: *mut sys::xlist,
        mut visit: impl FnMut(&T) -> Result<(), Halt>,
    ) -> Result<(), Halt> {
        // SAFETY: passed on to the caller. The item is in the list, whose lock is held.
        unsafe {
            self.walk(list, 0, |item| {
                self.sized(item.cast())?
                    .map_or(Ok(()), &mut visit)
                    .map(|()| true)
            })
        }
        .map(drop)
    }

    /// Steps through the items that follow the one at the address `after`, or through all if that is 0, for as long as
    /// `step` says so. Returns whether there was such an item.
    ///
    /// # Safety
    /// `list` must be null or a list, and the lock that guards it must be held.
    unsafe fn walk(
        &self,
        list: *mut sys::xlist,
        after: usize,
        mut step: impl FnMut(*mut c_void) -> Result<bool, Halt>,
    ) -> Result<bool, Halt> {
        struct Walk<'a> {
            after: usize,
            step: &'a mut dyn FnMut(*mut c_void) -> bool,
        }
        unsafe extern "C" fn call(item: *mut c_void, walk: *mut c_void) -> c_int {
            // SAFETY: it is the one below.
            let walk = unsafe { &mut *walk.cast::<Walk>() };
            if walk.after == 0 {
                return if (walk.step)(item) { 0 } else { -1 };
            }
            if walk.after == item.addr() {
                walk.after = 0;
            }
            0
        }
        let mut outcome = Ok(Ok(true));
        let step = &mut |item| {
            // A panic must not unwind through Slurm's frame, which holds the list's lock.
            outcome = panic::catch_unwind(AssertUnwindSafe(|| step(item)));
            matches!(outcome, Ok(Ok(true)))
        };
        let mut walk = Walk { after, step };
        if !list.is_null() {
            // SAFETY: `call` and its argument agree, and neither outlives this call.
            unsafe { (self.symbols.list_for_each_ro)(list, Some(call), (&raw mut walk).cast()) };
        }
        let found = walk.after == 0;
        outcome
            .unwrap_or_else(|panic| panic::resume_unwind(panic))
            .map(|_| found)
    }
}

impl<What> Lock<'_, What> {
    /// Whether it is time to let go.
    pub fn expired(&self) -> bool {
        self.since.elapsed() >= SLICE
    }

    /// Visits a slice of a list's items, and says whether the list has ended. If the last one visited has gone
    /// meanwhile, the next slice starts again, so an item may be visited twice.
    ///
    /// # Safety
    /// As for [`Controller::each`].
    pub(super) unsafe fn resume<T>(
        &self,
        list: *mut sys::xlist,
        place: &mut Place,
        mut visit: impl FnMut(&T) -> Result<(), Halt>,
    ) -> Result<bool, Halt> {
        // The time counts from the first visit, or a long way back to the place would leave none for any.
        let (mut began, mut visited, mut ended) = (None, 0, true);
        // SAFETY: passed on to the caller.
        let found = unsafe {
            self.controller.walk(list, mem::take(&mut place.0), |item| {
                let began = *began.get_or_insert_with(Instant::now);
                self.controller
                    .sized(item.cast())?
                    .map_or(Ok(()), &mut visit)?;
                (place.0, visited) = (item.addr(), visited + 1);
                ended = visited % 8 != 0 || began.elapsed() < SLICE;
                Ok(ended)
            })
        }?;
        Ok(found && ended)
    }
}

impl<What> Drop for Lock<'_, What> {
    fn drop(&mut self) {
        let held = self.since.elapsed().as_nanos() as u64;
        // SAFETY: these are the locks that this thread took.
        unsafe {
            match &mut self.levels {
                Levels::Scheduler(levels) => (self.controller.symbols.unlock_slurmctld)(*levels),
                Levels::Accounting(levels) => (self.controller.symbols.assoc_mgr_unlock)(levels),
            }
        }
        status::LOCK_HOLDS.add(1);
        status::LOCK_NS.add(held);
        status::LOCK_MAX_NS.fetch_max(held, Relaxed);
    }
}
