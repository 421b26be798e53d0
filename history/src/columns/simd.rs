//! Loops that use the widest vector instructions of the processor that they run on.

use super::VECTOR;

/// Runs a closure, which must be marked `#[inline(always)]` to be compiled once for each kind of processor.
#[multiversion::multiversion(targets(
    "x86_64+avx512f+avx512bw+avx512dq+avx512vl+bmi1",
    "x86_64+avx2+bmi1"
))]
pub fn wide<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// 1 for each row of a stretch that is picked, and 0 for the others.
pub type Mask = [u8; VECTOR];

/// Lists the picked rows, in a time that depends mostly on how many there are.
pub fn positions(mask: &Mask, len: usize, out: &mut Vec<u16>) {
    out.clear();
    for (first, bytes) in (0..len).step_by(64).zip(mask.as_chunks::<64>().0) {
        // The product's top byte has the lowest bit of each byte of the number.
        let bits =
            |bytes: &[u8; 8]| u64::from_le_bytes(*bytes).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        let word = bytes
            .as_chunks()
            .0
            .iter()
            .rev()
            .fold(0, |word, bytes| word << 8 | bits(bytes));
        let mut word = word & u64::MAX >> 64usize.saturating_sub(len - first);
        out.extend((0..word.count_ones()).map(|_| {
            let row = first as u16 + word.trailing_zeros() as u16;
            word &= word - 1;
            row
        }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_exactly_the_picked_rows() {
        let (mut rng, mut rows) = (fastrand::Rng::with_seed(1), Vec::new());
        for len in [0, 1, 63, 64, 65, 1000, VECTOR] {
            for density in [0, 3, 128, 256] {
                let mask: Mask = std::array::from_fn(|_| (rng.u16(..256) < density).into());
                positions(&mask, len, &mut rows);
                assert_eq!(
                    rows,
                    Vec::from_iter((0..len as u16).filter(|&row| mask[usize::from(row)] == 1))
                );
            }
        }
    }
}
