//! Rows go as `parquet` files to a `stage`, and from there into temporary tables. The shared planner does the rest.

pub mod dialect;
pub mod driver;
pub mod encryption;
pub mod parquet;
pub mod stage;
pub mod text;
pub mod upload;
