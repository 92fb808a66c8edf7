//! Messages that somebody else's tap writes to us, its target. They keep the state, which we give back once it is safe.

use std::io::{Read, Write};
use std::path::Path;
use std::sync::Mutex;

use alluvion_core::{
    ByteSize, Context, Error, Extracted, Output, Position, Result, Source, SourceTable, StreamOutput, StreamRead,
    Streams, Table, locked,
};
use serde_json::Value;

use crate::read::lines::Lines;
use crate::read::receiver::Versioned;
use crate::read::{Pump, Role};
use crate::{Resolve, SingerOptions, stream_table};

pub struct TargetInput {
    pub input: Mutex<Option<Box<dyn Read + Send>>>,
    /// Receives each state once the records before it are committed.
    pub states: Mutex<Box<dyn Write + Send>>,
    /// What the input is called in messages.
    pub name: String,
    pub resolve: Box<Resolve>,
    /// Commit after this many records, beside the engine's own limits.
    pub batch_rows: Option<u64>,
    pub longest_line: ByteSize,
}

impl Source for TargetInput {
    fn discover(&self) -> Result<Vec<SourceTable>> {
        Ok(Vec::new())
    }

    fn read(&self, _: &Table, _: Option<&Position>, _: &mut dyn Output) -> Result<Extracted> {
        Err(Error::bug("the tables of a target's input cannot be read one at a time"))
    }

    fn streams(&self) -> Option<&dyn Streams> {
        Some(self)
    }
}

impl Streams for TargetInput {
    fn is_resumable(&self) -> bool {
        false
    }

    fn read_all(&self, _: &StreamRead<'_>, output: &mut dyn StreamOutput) -> Result<()> {
        let input = locked(&self.input).take();
        let input = input.ok_or_else(|| Error::bug("a target's input is read twice"))?;
        Pump::new(self, &mut Versioned::new(output, false)).run(&Lines::start(input, self.longest_line), |_| Ok(()))
    }
}

impl Role for TargetInput {
    fn resolve(&self, stream: &str, key: &[String]) -> Result<Option<(Table, SingerOptions)>> {
        (self.resolve)(SourceTable { key: key.to_vec(), ..stream_table(stream, format!("singer stream {stream}")) })
    }

    fn schema_unsent(&self, stream: &str) -> Result<Value> {
        Err(Error::data(format!("a record of the stream {stream} comes before its SCHEMA"))
            .hint("without a SCHEMA message, its key is not known; fix the tap"))
    }

    fn is_target(&self) -> bool {
        true
    }

    fn batch_rows(&self) -> Option<u64> {
        self.batch_rows
    }

    fn committed(&self, state: &str) -> Result<()> {
        let mut output = locked(&self.states);
        writeln!(output, "{state}").and_then(|()| output.flush()).within(|| "cannot write the state to standard output")
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn folder(&self) -> &Path {
        Path::new("")
    }
}
