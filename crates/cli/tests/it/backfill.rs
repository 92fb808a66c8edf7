//! `run --table`, with `--full-refresh` or a range of the cursor.
