//! PipelineWise's commands, as a thin layer over ordinary syncs.
//!
//! `files` reads a project's folder, through `template`, `vault` and its YAML `dialect`, into the `model`. `import` keeps
//! that in the `runtime` folder. Each run `translate`s it into a sync of our own config, which `convert` writes out.
//! `singer_target` acts as one of its Singer targets, whose config `target` reads and shares the `conventions` with the rest.

mod checks;
mod conventions;
mod convert;
mod dialect;
mod files;
mod import;
mod init;
mod kinds;
mod model;
mod run;
mod runtime;
mod singer_target;
mod sources;
mod target;
mod template;
mod traces;
mod translate;
mod vault;

use std::fs::File;
use std::path::PathBuf;

use alluvion_console::transcript::{self, Echo};
use alluvion_console::{Console, OutputStyle};
use alluvion_core::{Context, Error, Result, Stop};
use clap::ValueEnum;

pub use self::singer_target::target;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Command {
    /// Make the project folder --name, with sample files
    Init,
    /// Check the files in --dir, and connect to nothing
    Validate,
    /// Import the files in --dir into the runtime folder, and check each tap against its source
    #[value(alias = "import_config")]
    Import,
    /// List the imported taps, and how their last runs went
    Status,
    /// Connect to the source of --tap
    TestTapConnection,
    /// List the tables that the source of --tap offers
    DiscoverTap,
    /// Run --tap into --target
    RunTap,
    /// End the run of --tap
    StopTap,
    /// Reload all tables of --tap, or those in --tables
    SyncTables,
    /// Reload a range of --table
    PartialSyncTable,
    /// Forget the log position of --tap, after a failover
    ResetState,
    /// Encrypt --string for a project file
    EncryptString,
    /// Write the alluvion.yml that is equivalent to the files in --dir
    Convert,
}

/// As in PipelineWise, every command accepts every flag.
#[derive(Debug, clap::Args)]
#[command(rename_all = "snake_case", args_override_self = true)]
pub struct Args {
    command: Command,
    /// The folder of the project's YAML files
    #[arg(long, value_name = "FOLDER")]
    dir: Option<PathBuf>,
    /// The name of a new project's folder
    #[arg(long, value_name = "FOLDER")]
    name: Option<PathBuf>,
    /// The file with the vault's password, or a program that prints it
    #[arg(long, value_name = "FILE")]
    secret: Option<PathBuf>,
    /// The text to encrypt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    string: Option<String>,
    /// A tap's id
    #[arg(long, value_name = "ID")]
    tap: Option<String>,
    /// A target's id
    #[arg(long, value_name = "ID")]
    target: Option<String>,
    /// Import or convert only these taps
    #[arg(long, value_name = "IDS", value_delimiter = ',')]
    taps: Vec<String>,
    /// Source tables, as schema.table
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    tables: Vec<String>,
    /// Only the tables with this replication method
    #[arg(long, value_name = "METHOD")]
    replication_method_only: Option<String>,
    /// Let a load delete most or all of a table's rows, and let convert overwrite its file
    #[arg(long)]
    force: bool,
    /// A source table, as schema.table
    #[arg(long, value_name = "NAME")]
    table: Option<String>,
    /// The column of the range
    #[arg(long, value_name = "NAME")]
    column: Option<String>,
    /// The least value of the range
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true)]
    start_value: Option<String>,
    /// The greatest value of the range
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true)]
    end_value: Option<String>,
    /// Where convert writes. Default: alluvion.yml in --dir
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Also write the log to this file
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Show the logs of taps and targets, which otherwise go only to the run's log file
    #[arg(long)]
    extra_log: bool,
    /// The same as --extra_log
    #[arg(long)]
    debug: bool,
    /// Accepted, without effect
    #[arg(short, long)]
    profiler: bool,
}

fn required<'a, T>(value: &'a Option<T>, flag: &str) -> Result<&'a T> {
    value.as_ref().ok_or_else(|| Error::config(format!("this command needs --{flag}")))
}

/// The values of a list flag. Empty means all, and so does `*`.
fn listed(values: &[String]) -> Vec<&str> {
    values.iter().map(|value| value.trim()).filter(|value| !matches!(*value, "" | "*")).collect()
}

pub fn dispatch(args: &Args, stop: &Stop, console: &mut Console) -> Result<()> {
    console.style = OutputStyle::Pipelinewise;
    transcript::echo_programs(if args.extra_log || args.debug { Echo::Stdout } else { Echo::Nowhere });
    if let Some(path) = &args.log {
        let file = File::options().create(true).append(true).open(path);
        transcript::add_file(file.within(|| format!("cannot write {}", path.display()))?);
    }
    let pipeline =
        || runtime::Runtime::locate()?.pipeline(required(&args.target, "target")?, required(&args.tap, "tap")?);
    match args.command {
        Command::Init => init::init(required(&args.name, "name")?, console),
        Command::Validate => import::validate(args, console),
        Command::Import => import::import(args, stop, console),
        Command::Convert => convert::convert(args, console),
        Command::Status => traces::status(console),
        Command::TestTapConnection => run::test_connection(&pipeline()?, stop, console),
        Command::DiscoverTap => run::discover(&pipeline()?, stop, console),
        Command::RunTap | Command::SyncTables | Command::PartialSyncTable => {
            run::run(&pipeline()?, args, stop, console)
        }
        Command::StopTap => traces::stop(&pipeline()?, stop, console),
        Command::ResetState => run::reset_state(&pipeline()?, stop, console),
        Command::EncryptString => {
            let (secret, text) = (required(&args.secret, "secret")?, required(&args.string, "string")?);
            let sealed = vault::Password::read(secret)?.seal(text.as_bytes())?;
            let indented: String = sealed.lines().map(|line| format!("          {line}\n")).collect();
            console.write(format!("!vault |\n{indented}Encryption successful\n").as_bytes());
            Ok(())
        }
    }
}
