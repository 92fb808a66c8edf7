//! A program's output as a file. Reading it fails unless the program exits with 0.

use std::io::{self, Read};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, OnceLock};

use alluvion_core::process::{self, Process};
use alluvion_core::{Error, Node, Result, Stop};

use super::pipe::Pipe;

#[derive(Debug, Clone)]
pub struct Program {
    /// The executable and its arguments.
    pub words: Vec<String>,
    pub folder: PathBuf,
    /// The program's config. The values of its variables are redacted from the program's log.
    pub node: Node,
    /// Environment variables to set. None unsets one.
    pub variables: Vec<(&'static str, Option<String>)>,
    /// Why the program failed. Reported instead of any parse error that its truncated output causes.
    pub failure: OnceLock<Error>,
}

pub struct ProgramOutput {
    program: Arc<Program>,
    process: Process,
    pipe: Pipe,
    stop: Stop,
    has_ended: bool,
}

impl Program {
    pub fn start(self: &Arc<Self>, stop: &Stop) -> Result<ProgramOutput> {
        let mut command = process::command(&self.words, &self.folder)?;
        for (name, value) in &self.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = Process::start(command, &self.words[0]).map_err(|error| self.node.blame(error))?;
        let streams = process.child.stdout.take().zip(process.child.stderr.take());
        let (output, log) = streams.ok_or_else(|| Error::bug("a program has no pipes"))?;
        process.show_log(log, self.node.clone());
        let pipe = Pipe::open(move || Ok(output), "the program's output".to_owned(), stop.clone())?;
        Ok(ProgramOutput { program: Arc::clone(self), process, pipe, stop: stop.clone(), has_ended: false })
    }
}

impl Read for ProgramOutput {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.pipe.read(buffer)?;
        if count == 0 && !buffer.is_empty() && !std::mem::replace(&mut self.has_ended, true) {
            let waited = self.process.wait(&self.stop, 0, "the command");
            waited.unwrap_or_else(|error| _ = self.program.failure.set(error));
        }
        self.program.failure.get().map_or(Ok(count), |failure| Err(io::Error::other(failure.clone())))
    }
}
