//! A sign that a file has not been written, which saves reading it to compare its content.

use std::fs::Metadata;

/// What stays the same only while nobody writes or replaces the file. It holds the time of the inode's last change,
/// which no program can set. A file that has changed within the clock's last tick has none, since it could change
/// again unseen.
#[cfg(unix)]
pub fn of(metadata: &Metadata) -> Option<String> {
    use std::os::unix::fs::MetadataExt;
    use std::time::{Duration, UNIX_EPOCH};

    let changed = Duration::new(metadata.ctime().try_into().ok()?, metadata.ctime_nsec().try_into().ok()?);
    let tick = Duration::from_millis(if changed.subsec_nanos() == 0 { 2100 } else { 50 });
    let is_old_enough = UNIX_EPOCH.elapsed().ok()?.checked_sub(changed)? > tick;
    let (inode, size, modified) = (metadata.ino(), metadata.len(), (metadata.mtime(), metadata.mtime_nsec()));
    (is_old_enough && metadata.is_file())
        .then(|| format!("{inode} {size} {}.{:09} {}", modified.0, modified.1, changed.as_nanos()))
}

#[cfg(not(unix))]
pub fn of(_: &Metadata) -> Option<String> {
    None
}

/// What any write to the file changes, to tell whether one has come during a read.
pub fn of_last_write(metadata: &Metadata) -> String {
    #[cfg(unix)]
    let inode = {
        use std::os::unix::fs::MetadataExt;
        (metadata.ino(), metadata.ctime(), metadata.ctime_nsec())
    };
    #[cfg(not(unix))]
    let inode = ();
    format!("{inode:?} {} {:?}", metadata.len(), metadata.modified().ok())
}
