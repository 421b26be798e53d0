//! Reading C's strings, arrays and bitmaps.

use std::{ffi::c_char, slice};

/// No string is read past this, so that a malformed one can't hold a lock for long.
const LONGEST: usize = 1 << 20;
/// A processor drops prefetches while it is busy with earlier misses. Later rounds are quick, and get the rest.
const PREFETCH_ROUNDS: usize = 16;

/// # Safety
/// `string` must be null, or a C string that outlives the result.
#[inline]
pub unsafe fn bytes<'a>(string: *const c_char) -> &'a [u8] {
    // SAFETY: passed on to the caller.
    unsafe { bytes_up_to(string, LONGEST) }
}

/// # Safety
/// As for [`bytes`].
#[inline]
pub unsafe fn bytes_up_to<'a>(string: *const c_char, limit: usize) -> &'a [u8] {
    if string.is_null() {
        return &[];
    }
    // SAFETY: strnlen stops at the NUL.
    unsafe { slice::from_raw_parts(string.cast(), libc::strnlen(string, limit)) }
}

/// # Safety
/// As for [`bytes`].
pub unsafe fn text(string: *const c_char) -> String {
    // SAFETY: passed on to the caller.
    crate::rows::string(unsafe { bytes(string) })
}

/// # Safety
/// `first` must be null, or point to `count` elements that outlive the result.
pub unsafe fn array<'a, T>(first: *const T, count: impl Into<u64>) -> &'a [T] {
    if first.is_null() {
        return &[];
    }
    // SAFETY: passed on to the caller.
    unsafe { slice::from_raw_parts(first, count.into() as usize) }
}

/// The words of one of Slurm's bitmaps, which follow a magic number and the count of bits.
///
/// # Safety
/// `bitmap` must be null, or a bitmap that outlives the result.
pub unsafe fn bitmap<'a>(bitmap: *const i64) -> &'a [u64] {
    const {
        assert!(
            cfg!(target_endian = "little"),
            "Slurm orders a word's bits differently on big-endian machines"
        )
    };
    if bitmap.is_null() {
        return &[];
    }
    // SAFETY: passed on to the caller.
    unsafe { array(bitmap.add(2).cast(), (*bitmap.add(1) as u64).div_ceil(64)) }
}

/// A C `long double`, which bindgen presents as its bits.
pub fn long_double(bits: u128) -> f64 {
    let (negative, exponent, fraction) = if cfg!(target_arch = "x86_64") {
        (
            bits >> 79 & 1 == 1,
            (bits >> 64) as i32 & 0x7fff,
            (bits as u64) << 1,
        )
    } else if cfg!(target_arch = "powerpc64") {
        // A pair of doubles, the first of which is the value rounded.
        return f64::from_bits(bits as u64);
    } else {
        (
            bits >> 127 == 1,
            (bits >> 112) as i32 & 0x7fff,
            (bits >> 48) as u64,
        )
    };
    let magnitude = match exponent {
        0 => 0.0,
        0x7fff if fraction != 0 => f64::NAN,
        _ => (1.0 + fraction as f64 / 2f64.powi(64)) * 2f64.powi(exponent - 16383),
    };
    if negative { -magnitude } else { magnitude }
}

/// Where a record's parts were when it was last read.
///
/// Reading a record is nearly all cache misses. A prefetch can't fault, even on memory that has been freed, so the
/// sweep pays for those misses before it takes the lock.
#[derive(Clone, Copy)]
pub struct Trail<const PARTS: usize>(pub(super) [usize; PARTS]);

impl<const PARTS: usize> Default for Trail<PARTS> {
    fn default() -> Self {
        Self([0; PARTS])
    }
}

impl<const PARTS: usize> Trail<PARTS> {
    /// Fetches `sizes[i]` bytes of each record's part `i`.
    #[inline]
    pub(super) fn prefetch<'a>(
        trails: impl Iterator<Item = &'a Self> + Clone,
        sizes: [usize; PARTS],
    ) {
        for trail in std::iter::repeat_n(trails, PREFETCH_ROUNDS).flatten() {
            for (start, size) in trail
                .0
                .into_iter()
                .zip(sizes)
                .filter(|&(start, _)| start != 0)
            {
                (start & !63..start + size).step_by(64).for_each(prefetch);
            }
        }
    }
}

/// To the first level, although a slice fits only in the second: AMD's processors drop most hints for that one.
#[inline]
fn prefetch(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is only a hint, and is valid for any address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address as *const i8);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    #[test]
    fn reads_x87_long_doubles() {
        let padding = 0xdead << 96;
        let bits = [
            0x3fff_c000_0000_0000_0000,
            0xbffd_8000_0000_0000_0000,
            0x7fff_8000_0000_0000_0000,
            0,
        ];
        assert_eq!(
            bits.map(|bits: u128| super::long_double(bits | padding)),
            [1.5, -0.25, f64::INFINITY, 0.0]
        );
    }
}
