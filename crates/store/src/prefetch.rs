//! The processor cannot guess where the next message lies.
#![expect(unsafe_code, reason = "stable Rust has no safe prefetch")]

const CACHE_LINE_BYTES: usize = 64;
/// Past this, the processor has seen that the read is sequential.
const BYTES_MAX: usize = 2 << 10;

/// Starts loading these into the cache, and does not wait for them.
#[inline]
pub fn prefetch<T>(items: &[T]) {
    let lines = (0..size_of_val(items).min(BYTES_MAX)).step_by(CACHE_LINE_BYTES);
    lines.for_each(|offset| prefetch_line(items.as_ptr().cast::<u8>().wrapping_add(offset)));
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn prefetch_line(at: *const u8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 processor has the instruction, which changes nothing and cannot fault.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(at.cast()) }
}

#[cfg(target_arch = "aarch64")]
#[inline]
fn prefetch_line(at: *const u8) {
    // SAFETY: every arm64 processor has the instruction, which changes nothing and cannot fault.
    unsafe { std::arch::asm!("prfm pldl1keep, [{}]", in(reg) at, options(nostack, readonly)) }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn prefetch_line(_: *const u8) {}
