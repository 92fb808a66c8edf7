//! The commands and their arguments. The doc comments here are the text of `--help`.

use alluvion::registry::SOURCES;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use alluvion_core::ByteSize;
use alluvion_engine::RunOptions;
use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::flags::{SshFlags, TableFlags};

const EXAMPLES: &str = "\
Examples:
  alluvion sync orders.jsonl warehouse.duckdb --key id
  alluvion query warehouse.duckdb 'select * from orders'
  alluvion init && alluvion run

Exit codes: 0 done, 1 failed or stopped, 2 bad usage or config, 3 `verify` found differences.";

const SYNC_EXAMPLES: &str = "\
Examples:
  Merge by key, and flag the rows that have left the file:
    alluvion sync orders.jsonl warehouse.duckdb --key id
  Load each new or changed file once:
    alluvion sync 'logs/*.jsonl.gz' warehouse.duckdb --table logs --extract incremental
  Load some of a folder's files, each into its own table:
    alluvion sync exports warehouse.duckdb --table 'order*' --table customers
  Load the array inside a JSON document, from standard input:
    cat page.json | alluvion sync - warehouse.duckdb --table users --records data.users
  Copy a database's tables, then follow their changes by change data capture (CDC):
    alluvion sync postgres://app@db/shop warehouse.duckdb --table 'public.*' --extract log --follow
  See what would change:
    alluvion sync prices.csv warehouse.duckdb --key sku --type 'price=decimal(12,2)' --dry-run";

const QUERY_EXAMPLES: &str = "\
Examples:
  alluvion query warehouse.duckdb 'select * from orders where not _sync_deleted'
  alluvion query warehouse.duckdb 'select * from _alluvion.rejected' --format csv";

/// Keeps warehouse tables true to their sources
#[derive(Debug, Parser)]
#[command(name = "alluvion", version, after_help = EXAMPLES, max_term_width = 120)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// How errors and events are written to standard error
    #[arg(long, global = true, value_enum, value_name = "FORMAT", default_value_t = LogFormat::Text)]
    pub log_format: LogFormat,
    /// Read environment variables from this file, unless they are already set. Default: .env beside the project file
    #[arg(long, global = true, value_name = "FILE")]
    pub env_file: Option<PathBuf>,
    /// Log requests, retries and the time of each table and phase. With -vv, also log SQL
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    pub verbose: u8,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Load a source into a destination, with no project file
    #[command(after_help = SYNC_EXAMPLES)]
    Sync(SyncArgs),
    /// Run the syncs of a project
    Run(RunArgs),
    /// Run a project's syncs on their schedules, with a web page, an API and metrics
    Serve(ServeArgs),
    /// Create a sample project that is ready to run
    Init {
        /// Where to create it. Default: the current folder
        folder: Option<PathBuf>,
    },
    /// Test the config, the sources and the destinations, and change nothing
    Check(CheckArgs),
    /// List the tables that a source offers
    Discover(DiscoverArgs),
    /// Show how fresh each table is, and how its last job went
    #[command(override_usage = "alluvion status [OPTIONS] [[SOURCE] DESTINATION]")]
    Status(ScopeArgs),
    /// List past jobs, or show one with its counts, events and rejected records
    #[command(override_usage = "alluvion jobs [OPTIONS] [[SOURCE] DESTINATION] [JOB]")]
    Jobs(JobsArgs),
    /// Show the loaded tables with their columns, keys and links
    #[command(override_usage = "alluvion schema [OPTIONS] [[SOURCE] DESTINATION]")]
    Schema(SchemaArgs),
    /// Compare the source with the destination row by row, and list what is missing, extra or different
    #[command(override_usage = "alluvion verify [OPTIONS] [SOURCE DESTINATION]")]
    Verify(VerifyArgs),
    /// Run a read-only SQL query, and print the result
    #[command(after_help = QUERY_EXAMPLES)]
    Query(QueryArgs),
    /// Forget a table's position, so that the next job reads it from the start; or drop the table
    #[command(override_usage = "alluvion reset [OPTIONS] <--table <NAME>|--all> [[SOURCE] DESTINATION]")]
    Reset(ResetArgs),
    /// Act as a Singer target: load the messages on standard input, and print each state once its records are committed
    #[command(version, display_name = "target-alluvion")]
    Target(TargetArgs),
    /// Run PipelineWise's commands on its project files
    #[command(version)]
    Pipelinewise(alluvion_pipelinewise::Args),
    /// Print the project file's JSON Schema, for editors
    ConfigSchema,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

/// `main` acts on this flag before the arguments are parsed.
#[derive(Debug, Args)]
struct Json {
    /// Print the result as one JSON document, also on failure
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Args)]
pub struct Memory {
    /// The memory limit, which includes what DuckDB uses as a destination
    #[arg(long, value_name = "SIZE", default_value_t = RunOptions::default().memory, value_parser = enough_memory)]
    pub memory: ByteSize,
}

#[derive(Debug, Args)]
pub struct Parallel {
    /// How many tables load at once, and how many connections read one large table. Default: 8 and up to 4
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    pub parallel: Option<NonZeroUsize>,
}

fn at_least_one(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse().map_err(|_| "expected a whole number of at least 1")
}

fn enough_memory(text: &str) -> Result<ByteSize, String> {
    let size: ByteSize = text.parse()?;
    if size < RunOptions::LEAST_MEMORY {
        return Err(format!("the least that works is {}", RunOptions::LEAST_MEMORY));
    }
    Ok(size)
}

#[derive(Debug, Args)]
pub struct ProjectFile {
    /// The project file, or its folder. Default: alluvion.yml or alluvion.yaml
    #[arg(short, long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct ProjectArgs {
    #[command(flatten)]
    pub file: ProjectFile,
    /// Only this sync (repeatable)
    #[arg(long = "sync", value_name = "NAME")]
    pub syncs: Vec<String>,
}

#[derive(Debug, Args)]
pub struct RunFlags {
    /// Print the DDL and the counts, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Read each table again from the start, whatever earlier jobs have loaded
    #[arg(long)]
    pub full_refresh: bool,
    /// Turn off the mass-delete guard, so that a load may delete most or all of a table's rows
    #[arg(long)]
    pub allow_mass_delete: bool,
    /// Allow deleting a table's earlier versions, which is needed to leave `mode: history` or to change its key
    #[arg(long)]
    pub drop_history: bool,
    /// Keep reading the change log of the tables with `extract: log` (CDC), until Ctrl-C or SIGTERM
    #[arg(long, conflicts_with = "dry_run")]
    pub follow: bool,
    #[command(flatten)]
    pub memory: Memory,
    #[command(flatten)]
    pub parallel: Parallel,
    #[command(flatten)]
    _json: Json,
}

fn source_urls() -> String {
    let own =
        SOURCES.iter().filter_map(|source| Some(format!("{}://", source.names[0])).filter(|url| (source.claims)(url)));
    own.collect::<Vec<_>>().join(", ") + ", s3://, gs://, az://"
}

#[derive(Debug, Args)]
pub struct SyncArgs {
    #[arg(help = format!("A file, a folder, a glob in quotes, `-` for standard input, or a URL: {}", source_urls()))]
    pub source: String,
    /// A DuckDB file (created if missing); a folder/ to write files into; or a URL: postgres://, snowflake://, iceberg://, s3://, gs://, az://
    pub destination: String,
    #[command(flatten)]
    pub run: RunFlags,
    #[command(flatten)]
    pub ssh: SshFlags,
    #[command(flatten)]
    pub tables: TableFlags,
}

#[derive(Debug, Args)]
pub struct RunArgs {
    /// The syncs to run. Default: all
    #[arg(value_name = "SYNC")]
    pub syncs: Vec<String>,
    /// Run only this table, by its name in the source or the destination (repeatable; globs allowed)
    #[arg(long = "table", value_name = "NAME")]
    pub tables: Vec<String>,
    /// Backfill: read and merge only the rows whose cursor is at least this, and keep the bookmark
    #[arg(long, value_name = "VALUE", requires = "tables", conflicts_with_all = ["full_refresh", "follow"], allow_hyphen_values = true)]
    pub from: Option<String>,
    /// The end of a backfill, which is not included
    #[arg(long, value_name = "VALUE", requires = "from", allow_hyphen_values = true)]
    pub to: Option<String>,
    /// Split the tables into N shards, and run only shard I, such as 2/4
    #[arg(long, value_name = "I/N")]
    pub shard: Option<alluvion_engine::Shard>,
    #[command(flatten)]
    pub file: ProjectFile,
    #[command(flatten)]
    pub run: RunFlags,
}

#[derive(Debug, Args)]
#[command(mut_arg("memory", |memory| memory.help("The memory limit of each job")))]
pub struct ServeArgs {
    /// The address to listen on. An address that other machines can reach needs --token
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8080")]
    pub listen: String,
    /// The access token for the page, the API and the metrics. Default: ALLUVION_TOKEN, which unlike a flag is hidden from `ps`
    #[arg(long, value_name = "TEXT")]
    pub token: Option<String>,
    /// How many jobs run at once, not counting those that follow a change log
    #[arg(long, value_name = "N", default_value = "4")]
    pub jobs: NonZeroUsize,
    #[command(flatten)]
    pub file: ProjectFile,
    #[command(flatten)]
    pub memory: Memory,
    #[command(flatten)]
    pub parallel: Parallel,
}

#[derive(Debug, Args)]
pub struct CheckArgs {
    /// A source, as for `sync`. Default: the project's syncs
    #[arg(conflicts_with_all = ["config", "syncs"])]
    pub source: Option<String>,
    /// A destination, as for `sync`
    pub destination: Option<String>,
    #[command(flatten)]
    pub project: ProjectArgs,
    #[command(flatten)]
    _json: Json,
    #[command(flatten)]
    pub ssh: SshFlags,
    #[command(flatten)]
    pub tables: TableFlags,
}

#[derive(Debug, Args)]
pub struct DiscoverArgs {
    /// A source, as for `sync`. Default: those of the project's syncs
    #[arg(conflicts_with_all = ["config", "syncs"])]
    pub source: Option<String>,
    /// Ignored. It is accepted so that the arguments of `sync` also work here
    pub destination: Option<String>,
    /// Also show the tables and columns that the first records would make
    #[arg(long)]
    pub preview: bool,
    #[command(flatten)]
    pub project: ProjectArgs,
    #[command(flatten)]
    _json: Json,
    #[command(flatten)]
    pub ssh: SshFlags,
    #[command(flatten)]
    pub tables: TableFlags,
}

#[derive(Debug, Args)]
pub struct VerifyArgs {
    /// A source, as for `sync`. Table flags default to those of the last load. Default: the project's syncs
    #[arg(conflicts_with_all = ["config", "syncs"], requires = "destination")]
    pub source: Option<String>,
    /// A destination, as for `sync`
    pub destination: Option<String>,
    /// Write the rows that are missing or different, and delete the extra ones as `deletes` says
    #[arg(long)]
    pub repair: bool,
    /// Let a repair delete most or all of a table's rows
    #[arg(long, requires = "repair")]
    pub allow_mass_delete: bool,
    /// The most rows to list for each table; the counts are always complete
    #[arg(long, value_name = "N", default_value_t = 20)]
    pub limit: u32,
    #[command(flatten)]
    pub project: ProjectArgs,
    #[command(flatten)]
    pub memory: Memory,
    #[command(flatten)]
    pub parallel: Parallel,
    #[command(flatten)]
    _json: Json,
    #[command(flatten)]
    pub ssh: SshFlags,
    #[command(flatten)]
    pub tables: TableFlags,
}

/// What a command that looks at loaded tables covers.
#[derive(Debug, Args)]
pub struct ScopeArgs {
    /// The arguments that `sync` was given; the source may be left out. Default: the project's destinations
    #[arg(value_name = "[SOURCE] DESTINATION")]
    pub places: Vec<String>,
    #[command(flatten)]
    pub project: ProjectArgs,
    /// The table, by its name in the destination (with or without its schema) or in the source (repeatable)
    #[arg(long = "table", value_name = "NAME")]
    pub tables: Vec<String>,
    /// Only the tables in this schema of the destination
    #[arg(long, value_name = "NAME")]
    pub schema: Option<String>,
    #[command(flatten)]
    pub ssh: SshFlags,
    #[command(flatten)]
    _json: Json,
}

#[derive(Debug, Args)]
#[command(mut_arg("places", |places| places.value_name("ARGUMENT").help(
    "[SOURCE] DESTINATION as for `sync` (default: the project's), then a job's id, or its first or last characters"
)))]
pub struct JobsArgs {
    #[command(flatten)]
    pub scope: ScopeArgs,
    /// The most jobs to list, or rejected records to show
    #[arg(long, value_name = "N", default_value_t = 20)]
    pub limit: u32,
}

#[derive(Debug, Args)]
pub struct SchemaArgs {
    #[command(flatten)]
    pub scope: ScopeArgs,
    /// How to show the tables
    #[arg(long, value_enum, default_value_t = SchemaFormat::Table, conflicts_with = "json")]
    pub format: SchemaFormat,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum SchemaFormat {
    /// A list of columns for each table
    Table,
    /// A Mermaid erDiagram
    Mermaid,
    /// A sources.yml for dbt, with tests and freshness
    Dbt,
}

#[derive(Debug, Args)]
#[command(mut_arg("tables", |tables| tables.required_unless_present("all")))]
pub struct ResetArgs {
    #[command(flatten)]
    pub scope: ScopeArgs,
    /// Reset every table, and drop the sync's replication slot and publication at the source
    #[arg(long)]
    pub all: bool,
    /// Remove the table, its child tables and its state
    #[arg(long)]
    pub drop: bool,
}

#[derive(Debug, Args)]
pub struct TargetArgs {
    /// A JSON file: the config of PipelineWise's target-postgres, target-snowflake or target-s3-csv, or one with `destination`
    #[arg(short, long, value_name = "FILE", required_unless_present = "about")]
    pub config: Option<PathBuf>,
    /// Read the messages from this file
    #[arg(long, value_name = "FILE")]
    pub input: Option<PathBuf>,
    /// Print the target's name, capabilities and settings as JSON
    #[arg(long)]
    pub about: bool,
    /// The format of --about, for compatibility with Meltano
    #[arg(long, value_parser = ["json"], requires = "about")]
    format: Option<String>,
    #[command(flatten)]
    pub memory: Memory,
}

#[derive(Debug, Args)]
pub struct QueryArgs {
    /// A DuckDB file that exists, or a postgres://, snowflake:// or iceberg:// URL
    pub destination: String,
    /// The query
    pub sql: String,
    /// How to print the result
    #[arg(long, value_enum, default_value_t = QueryFormat::Table)]
    pub format: QueryFormat,
    #[command(flatten)]
    pub ssh: SshFlags,
    #[command(flatten)]
    pub memory: Memory,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum QueryFormat {
    /// Aligned columns
    Table,
    /// With a header; null is empty, and empty text is ""
    Csv,
    /// An array of objects
    Json,
    /// For the Python package: a line with the columns and their kinds, then a line of texts for each row
    #[value(hide = true)]
    Typed,
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_arguments_fit_together() {
        super::Cli::command().debug_assert();
    }
}
