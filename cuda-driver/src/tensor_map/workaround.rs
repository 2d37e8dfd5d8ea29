//! Corrects a fault in the tensor maps that drivers before CUDA 13.2 encode.
//!
//! Those drivers can set bit 85 of the descriptor for a tensor that spans less than 128 KiB, and on
//! Blackwell a copy through such a map can then access memory illegally. CUTLASS and Triton clear
//! the bit under the same condition as here, on every architecture.

use cuda_sys::driver::CUtensorMap;

const FIRST_EXEMPT_DRIVER: (u32, u32) = (13, 2);
const MIN_EXEMPT_BYTES: u64 = 128 << 10;
const FAULTY_BIT: usize = 85;

/// Clears the faulty bit in `map` if the version `driver` may have set it. `span` is the number of
/// bytes from the tensor's first element to the end of its last one.
pub(super) fn correct(map: &mut CUtensorMap, driver: (u32, u32), span: u64) {
    if driver < FIRST_EXEMPT_DRIVER && span < MIN_EXEMPT_BYTES {
        map.opaque[FAULTY_BIT / 64] &= !(1 << (FAULTY_BIT % 64));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn corrected(driver: (u32, u32), span: u64) -> [u64; 16] {
        let mut map = CUtensorMap { opaque: [u64::MAX; 16] };
        correct(&mut map, driver, span);
        map.opaque
    }

    #[test]
    fn a_small_tensor_on_an_old_driver_loses_one_bit() {
        let mut expected = [u64::MAX; 16];
        expected[1] = 0xffff_ffff_ffdf_ffff;
        for (driver, span) in [((12, 8), 16), ((13, 0), 4096), ((13, 1), 131_071)] {
            assert_eq!(corrected(driver, span), expected);
        }
    }

    #[test]
    fn other_maps_are_left_alone() {
        for (driver, span) in [((13, 1), 131_072), ((12, 8), 1 << 40), ((13, 2), 16), ((14, 0), 16)]
        {
            assert_eq!(corrected(driver, span), [u64::MAX; 16]);
        }
    }
}
