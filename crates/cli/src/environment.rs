//! Gives the process the variables of `.env` or `--env-file`, so that drivers, taps and hooks see them too.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use alluvion::{find_project, read_env_file};
use alluvion_core::{Error, Result};

use crate::args::{Cli, Command, ProjectFile, ScopeArgs};

/// A running program cannot change its environment safely. So if the file has anything new, the program starts again with that.
pub fn load(cli: &Cli) -> Result<()> {
    let Some(file) = cli.env_file.clone().or_else(|| beside_project(&cli.command)) else { return Ok(()) };
    let mut variables = read_env_file(&file)?;
    variables.retain(|(name, _)| std::env::var_os(name).is_none());
    if variables.is_empty() {
        return Ok(());
    }
    let (mut command, mut arguments) = (std::process::Command::new(std::env::current_exe()?), std::env::args_os());
    let failure = command.arg0(arguments.next().unwrap_or_default()).args(arguments).envs(variables).exec();
    Err(Error::from(failure).within(format!("cannot start with the variables of {}", file.display())))
}

fn beside_project(command: &Command) -> Option<PathBuf> {
    let project = find_project(project_of(command)?.config.as_deref()).ok()?;
    Some(project.parent().unwrap_or(Path::new("")).join(".env")).filter(|file| file.is_file())
}

/// None if the command is given its source or its destination.
fn project_of(command: &Command) -> Option<&ProjectFile> {
    fn of_scope(scope: &ScopeArgs, most_arguments: usize) -> Option<&ProjectFile> {
        (scope.places.len() <= most_arguments).then_some(&scope.project.file)
    }
    match command {
        Command::Run(args) => Some(&args.file),
        Command::Serve(args) => Some(&args.file),
        Command::Check(args) => args.source.is_none().then_some(&args.project.file),
        Command::Discover(args) => args.source.is_none().then_some(&args.project.file),
        Command::Verify(args) => args.source.is_none().then_some(&args.project.file),
        Command::Status(scope) => of_scope(scope, 0),
        // The one argument may be a job's id.
        Command::Jobs(args) => of_scope(&args.scope, 1),
        Command::Schema(args) => of_scope(&args.scope, 0),
        Command::Reset(args) => of_scope(&args.scope, 0),
        Command::Sync(_)
        | Command::Init { .. }
        | Command::Query(_)
        | Command::Target(_)
        | Command::Pipelinewise(_)
        | Command::ConfigSchema
        | Command::Completions { .. } => None,
    }
}
