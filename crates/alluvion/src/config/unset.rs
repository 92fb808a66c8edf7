//! Stands for a source or a destination whose config needs a variable that is not set. It fails when it is opened.

use std::fmt;

use alluvion_core::{
    Destination, DestinationConfig, Error, Location, OpenOptions, OpenSource, QueryOutput, Result, Settings,
    SourceConfig, Stop, Tables,
};

pub struct Unset(pub Error);

impl SourceConfig for Unset {
    fn is_origin_of(&self, _: &str) -> bool {
        true
    }

    fn open(&self, _: &Settings, _: &Tables, _: &Stop) -> Result<Box<dyn OpenSource>> {
        Err(self.0.clone())
    }
}

impl DestinationConfig for Unset {
    fn location(&self) -> Location {
        Location::Server(self.0.to_string())
    }

    fn open(&self, _: &OpenOptions<'_>) -> Result<Box<dyn Destination>> {
        Err(self.0.clone())
    }

    fn query(&self, _: &str, _: &OpenOptions<'_>, _: &mut dyn QueryOutput) -> Result<()> {
        Err(self.0.clone())
    }
}

impl fmt::Display for Unset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an unknown destination")
    }
}
