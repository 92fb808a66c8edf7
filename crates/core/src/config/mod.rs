//! What the user asks for.

pub mod added;
pub mod keywords;
pub mod lookback;
pub mod mask;
pub mod options;
pub mod selection;
pub mod size;
pub mod source_table;
pub mod system;
pub mod table;
pub mod wait;
