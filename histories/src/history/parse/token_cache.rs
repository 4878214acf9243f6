//! Recognizes the bytes that recur in every entry of a file, without scanning them token by token.
//!
//! The caches are filled from what the scanner has found, and equal bytes give equal tokens.

use super::scanner::Scanner;

/// A recurring text, such as `, :process ` between two values, and its meaning.
#[derive(Clone, Copy)]
pub(super) struct CachedPrefix<T> {
    bytes: u128,
    mask: u128,
    length: usize,
    meaning: Option<T>,
}

impl<T: Copy> CachedPrefix<T> {
    pub const EMPTY: Self = CachedPrefix { bytes: 0, mask: 0, length: 0, meaning: None };

    /// Caches `text`, unless it is too long, or other bytes after it could be part of its last token.
    pub fn new(text: &[u8], meaning: T) -> Self {
        if text.len() > 16 || !matches!(text, [.., b' ' | b')'] | [.., b'"', b':']) {
            return Self::EMPTY;
        }
        let mut bytes = [0; 16];
        bytes[..text.len()].copy_from_slice(text);
        let mask = u128::MAX >> (128 - 8 * text.len());
        CachedPrefix { bytes: u128::from_le_bytes(bytes), mask, length: text.len(), meaning: Some(meaning) }
    }

    /// Consumes the cached text and returns its meaning, if the scanner is at that text.
    #[inline(always)]
    pub fn consume(&self, scanner: &mut Scanner) -> Option<T> {
        let meaning = self.strip_from(&mut scanner.get_rest())?;
        scanner.offset += self.length;
        Some(meaning)
    }

    /// Removes the cached text from the start of `bytes` and returns its meaning, if they start with it.
    #[inline(always)]
    pub fn strip_from(&self, bytes: &mut &[u8]) -> Option<T> {
        let is_equal = u128::from_le_bytes(*bytes.first_chunk()?) & self.mask == self.bytes;
        let meaning = self.meaning.filter(|_| is_equal)?;
        *bytes = &bytes[self.length..];
        Some(meaning)
    }
}

/// The meanings of keywords and strings of up to six lowercase letters.
pub(super) struct NameCache<T>([(u64, Option<T>); 32]);

impl<T: Copy> NameCache<T> {
    pub fn new() -> Self {
        NameCache([(0, None); 32])
    }

    /// Consumes a value and returns its meaning, which `scan` finds unless it is cached.
    #[inline(always)]
    pub fn scan_name<E>(
        &mut self,
        scanner: &mut Scanner,
        scan: impl FnOnce(&mut Scanner) -> Result<T, E>,
    ) -> Result<T, E> {
        let Some(&bytes) = scanner.get_rest().first_chunk() else { return scan(scanner) };
        // Lowercase letters have bit 6 set, and the quote, the comma and the space that may end a name do not.
        let word = u64::from_le_bytes(bytes);
        let end_index = (!word & 0x4040_4040_4040_4000).trailing_zeros() / 8;
        let (key, start) = (word & u64::MAX >> (56 - 8 * end_index.min(7)), scanner.offset);
        let length = end_index as usize + usize::from(bytes[0] == b'"');
        let slot = &mut self.0[(key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 59) as usize];
        if let (true, Some(meaning)) = (slot.0 == key, slot.1) {
            scanner.offset += length;
            return Ok(meaning);
        }
        let meaning = scan(scanner)?;
        if end_index < 8 && matches!(bytes[0], b'"' | b':') && scanner.offset == start + length {
            *slot = (key, Some(meaning));
        }
        Ok(meaning)
    }
}
