//! One module for each command.

mod check;
mod discover;
mod init;
mod jobs;
mod query;
mod reset;
mod run;
mod schema;
mod status;
mod verify;

use alluvion::RunOptions;
use alluvion_console::{Console, run_options};
use alluvion_core::{Result, Stop};
use alluvion_server::ServeOptions;
use clap::CommandFactory;

use crate::args::{Cli, Command, ServeArgs};

/// A command returns the failure that ends it, and gives the console those that it can continue after.
pub fn dispatch(command: Command, stop: &Stop, console: &mut Console) -> Result<()> {
    match command {
        Command::Sync(args) => run::sync(&args, stop, console),
        Command::Run(args) => run::run(&args, stop, console),
        Command::Serve(ServeArgs { listen, token, jobs, file, memory, parallel }) => alluvion_server::serve(
            &ServeOptions {
                config: file.config,
                listen,
                token,
                jobs,
                memory: memory.memory,
                parallel: parallel.parallel,
            },
            stop,
        ),
        Command::Init { folder } => init::init(&folder.unwrap_or_default(), console),
        Command::Check(args) => check::check(&args, stop, console),
        Command::Discover(args) => discover::discover(&args, stop, console),
        Command::Status(args) => status::status(&args, stop, console),
        Command::Jobs(args) => jobs::jobs(&args, stop, console),
        Command::Schema(args) => schema::schema(&args, stop, console),
        Command::Verify(args) => verify::verify(&args, stop, console),
        Command::Query(args) => query::query(&args, stop, console),
        Command::Reset(args) => reset::reset(&args, stop, console),
        Command::Target(args) => {
            let config = args.config.filter(|_| !args.about);
            let options = RunOptions { memory: args.memory.memory, ..run_options(stop) };
            alluvion_pipelinewise::target(config.as_deref(), args.input.as_deref(), &options, console)
        }
        Command::Pipelinewise(args) => alluvion_pipelinewise::dispatch(&args, stop, console),
        Command::ConfigSchema => {
            console.write(alluvion::schema::document().as_bytes());
            Ok(())
        }
        Command::Completions { shell } => {
            // The generator panics if it cannot write, so it gets a buffer.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "alluvion", &mut script);
            console.write(&script);
            Ok(())
        }
    }
}
