//! Copying to memory that will not be read soon.

/// As `copy_from_slice`, but past the cache where the processor allows. An ordinary store first
/// reads the line that it is about to overwrite, which nearly halves the rate of a large download.
pub(super) fn streaming_copy(to: &mut [u8], from: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};

        assert_eq!(to.len(), from.len());
        // SAFETY: any 16 bytes are a valid vector.
        let (head, units, tail) = unsafe { to.align_to_mut::<__m128i>() };
        let (from_head, rest) = from.split_at(head.len());
        let (from_units, from_tail) = rest.split_at(size_of_val(units));
        head.copy_from_slice(from_head);
        tail.copy_from_slice(from_tail);
        // SAFETY: every x86-64 has SSE2. Each load is of 16 bytes of `from`, each store is to an
        // aligned unit, and the fence comes before any other access to those units.
        unsafe {
            for (unit, bytes) in units.iter_mut().zip(from_units.chunks_exact(16)) {
                _mm_stream_si128(unit, _mm_loadu_si128(bytes.as_ptr().cast()));
            }
            _mm_sfence();
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    to.copy_from_slice(from);
}

#[test]
fn copies_every_length_at_every_alignment() {
    let from: Vec<u8> = (1..=100).collect();
    for (offset, len) in (0..17).flat_map(|offset| (0..80).map(move |len| (offset, len))) {
        let (mut to, mut expected) = ([0; 100], [0; 100]);
        streaming_copy(&mut to[offset..][..len], &from[3..][..len]);
        expected[offset..][..len].copy_from_slice(&from[3..][..len]);
        assert_eq!(to, expected);
    }
}
