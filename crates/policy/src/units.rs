//! Sizes and durations as people write them.

/// Reads `"2GiB"`, `"512M"` or `"4096"` as bytes. As in systemd and Docker, every unit is a power of 1024.
pub(crate) fn bytes(text: &str) -> Option<u64> {
    scaled(text, |unit| match unit {
        "" | "b" => Some(1),
        "k" | "kb" | "kib" => Some(1 << 10),
        "m" | "mb" | "mib" => Some(1 << 20),
        "g" | "gb" | "gib" => Some(1 << 30),
        "t" | "tb" | "tib" => Some(1 << 40),
        _ => None,
    })
}

/// Reads `"10m"`, `"1h"` or `"90"` as milliseconds.
pub(crate) fn milliseconds(text: &str) -> Option<u64> {
    scaled(text, |unit| match unit {
        "ms" => Some(1),
        "" | "s" | "sec" | "second" | "seconds" => Some(1_000),
        "m" | "min" | "minute" | "minutes" => Some(60_000),
        "h" | "hour" | "hours" => Some(3_600_000),
        "d" | "day" | "days" => Some(86_400_000),
        _ => None,
    })
}

fn scaled(text: &str, scale: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number: f64 = text[..text.len() - unit.len()].parse().ok()?;
    let total = number * scale(unit.trim())? as f64;
    (1.0..i64::MAX as f64).contains(&total).then_some(total as u64)
}
