//! Scans the formats whose lines are mostly integers.

/// Removes up to seven digits from the start of `bytes` without a branch on their number, if at least eight bytes are left.
#[inline(always)]
fn scan_short_number(bytes: &mut &[u8]) -> Option<i64> {
    let digits = u64::from_le_bytes(*bytes.first_chunk()?) ^ 0x3030_3030_3030_3030;
    let length = ((digits.wrapping_add(0x0606_0606_0606_0606) | digits) & 0xf0f0_f0f0_f0f0_f0f0).trailing_zeros() / 8;
    *bytes = bytes.get(length as usize..).filter(|_| (1..8).contains(&length))?;
    // Adjacent digits are combined into pairs, then into fours, and then into the number.
    let pairs = (digits << (64 - 8 * length)).wrapping_mul(10 << 8 | 1) >> 8 & 0x00ff_00ff_00ff_00ff;
    let fours = pairs.wrapping_mul(100 << 16 | 1) >> 16 & 0x0000_ffff_0000_ffff;
    Some((fours.wrapping_mul(10_000 << 32 | 1) >> 32) as i64)
}

/// Removes an integer of up to 64 bits from the start of `bytes`, with any spaces or tabs before it.
#[inline(always)]
pub(super) fn scan_number(bytes: &mut &[u8]) -> Option<i64> {
    skip_spaces(bytes);
    if let Some(number) = scan_short_number(bytes) {
        return Some(number);
    }
    let is_negative = bytes.first() == Some(&b'-');
    *bytes = &bytes[usize::from(is_negative)..];
    let (mut number, mut length) = (0u64, 0);
    while let Some(digit @ 0..10) = bytes.get(length).map(|byte| byte.wrapping_sub(b'0')) {
        (number, length) = (number.checked_mul(10)?.checked_add(digit.into())?, length + 1);
    }
    *bytes = &bytes[length..];
    (length > 0).then_some(if is_negative { number.wrapping_neg() } else { number }.cast_signed())
}

#[inline(always)]
fn skip_spaces(bytes: &mut &[u8]) {
    while let [b' ' | b'\t' | b'\r', rest @ ..] = bytes {
        *bytes = rest;
    }
}

/// Calls `scan_line` with the rest of `text` from the start of each line that is not blank, and with the line's number. It
/// must remove the line's content. Returns the number of the first line for which it fails, or leaves some content.
#[inline(always)]
pub(super) fn scan_lines(text: &str, mut scan_line: impl FnMut(&mut &[u8], usize) -> Option<()>) -> Result<(), usize> {
    let mut rest = text.as_bytes();
    for line in 1.. {
        skip_spaces(&mut rest);
        if !matches!(rest, [] | [b'\n', ..]) {
            scan_line(&mut rest, line).ok_or(line)?;
            skip_spaces(&mut rest);
        }
        match rest.split_off_first() {
            None => break,
            Some(b'\n') => {}
            Some(_) => return Err(line),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::scan_number;
    use itertools::iproduct;

    #[test]
    fn a_number_of_any_length_ends_at_the_first_other_byte() {
        for (length, next) in iproduct!(1..=18, (0..=u8::MAX).filter(|byte| !byte.is_ascii_digit())) {
            let digits = &"908172635445362718"[18 - length..];
            let text = [digits.as_bytes(), &[next], b"12345678"].concat();
            let mut rest = &text[..];
            assert_eq!((scan_number(&mut rest), rest.len()), (digits.parse().ok(), 9));
        }
    }
}
