//! Databases behind a real sshd.
