//! Lists of names, which this crate writes as one string with spaces.

/// Whether `key` is one of the words of `list`.
pub(crate) fn is_listed(list: &str, key: &str) -> bool {
    list.split(' ').any(|listed| listed == key)
}
