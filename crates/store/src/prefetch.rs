//! A queue's messages lie far apart in memory, where the processor cannot guess the next one.
#![expect(unsafe_code, reason = "stable Rust has no safe prefetch")]

const CACHE_LINE_BYTES: usize = 64;
/// Past this, the processor has seen that the read is sequential.
const BYTES_MAX: usize = 2 << 10;

/// Starts loading bytes into the cache, and does not wait for them.
#[inline]
pub fn prefetch(bytes: &[u8]) {
    bytes[..bytes.len().min(BYTES_MAX)].chunks(CACHE_LINE_BYTES).for_each(prefetch_line);
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn prefetch_line(line: &[u8]) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 processor has the instruction, which changes nothing and cannot fault.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(line.as_ptr().cast()) }
}

#[cfg(target_arch = "aarch64")]
#[inline]
fn prefetch_line(line: &[u8]) {
    let at = line.as_ptr();
    // SAFETY: every arm64 processor has the instruction, which changes nothing and cannot fault.
    unsafe { std::arch::asm!("prfm pldl1keep, [{}]", in(reg) at, options(nostack, readonly)) }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn prefetch_line(_: &[u8]) {}
