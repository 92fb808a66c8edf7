//! Unpaired surrogates in JSON, as when a program has cut a string inside an emoji. UTF-8 cannot hold them, so they
//! become U+FFFD.

use memchr::memmem;

/// Replaces each `\uD800` to `\uDFFF` that lacks its partner, and counts them. The text keeps its length.
pub fn replace_unpaired(json: &mut [u8]) -> u64 {
    let unit = |json: &[u8], at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(std::str::from_utf8(digits).ok()?, 16).ok()
    };
    let (finder, mut next, mut count) = (memmem::Finder::new(b"\\u"), 0, 0);
    while let Some(at) = finder.find(&json[next..]).map(|found| next + found) {
        let is_escaped = json[..at].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1;
        next = at + 2;
        match unit(json, at).filter(|_| !is_escaped) {
            Some(0xd800..=0xdbff) if matches!(unit(json, at + 6), Some(0xdc00..=0xdfff)) => next = at + 12,
            Some(0xd800..=0xdfff) => {
                json[at + 2..at + 6].copy_from_slice(b"fffd");
                count += 1;
            }
            _ => {}
        }
    }
    count
}
