//! The project file, and the exact errors that it gives.
