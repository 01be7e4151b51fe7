//! The command lines.

mod examples;
mod exceptions;

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use clap::{Args, CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

pub use self::exceptions::{ChosenExceptions, ConflictsCommand, ExceptionsCommand, FilterArgs, PurgeArgs};
use crate::logs;
use crate::stage::StageKind;

#[derive(Args)]
pub struct Common {
    /// The configuration file
    #[arg(short, long, value_name = "FILE", default_value = "freshet.toml", global = true)]
    pub config: PathBuf,
    /// The form of the logs on standard error
    #[arg(
        long,
        value_name = "FORMAT",
        default_value = "text",
        env = "FRESHET_LOG_FORMAT",
        ignore_case = true,
        global = true
    )]
    pub log_format: logs::Format,
}

#[derive(Args, Default)]
pub struct RunOptions {
    /// Wait while another process runs an entry, and take over when it falls silent
    #[arg(long)]
    pub standby: bool,
    /// Serve /metrics, /health and /ready here. A port alone is on 127.0.0.1
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    pub listen: Option<SocketAddr>,
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim();
    if let Ok(port) = text.parse::<u16>() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let found = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    found.ok_or_else(|| "write PORT or HOST:PORT, such as 0.0.0.0:7481".to_owned())
}

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct SelfTestArgs {
    /// Run hard cases through each capture, on scratch tables that are created in this schema and then removed
    #[arg(long = "self-test", value_name = "SCHEMA")]
    pub schema: Option<String>,
    /// Test only this capture
    #[arg(long, value_name = "NAME", requires = "schema")]
    pub capture: Option<String>,
    /// Run only these cases, separated by commas
    #[arg(long = "case", value_name = "CASE", value_delimiter = ',', requires = "schema")]
    pub cases: Vec<String>,
}

#[derive(Args)]
pub struct WaitArgs {
    /// First wait until the copies are done and the lag is gone
    #[arg(long, conflicts_with = "watch")]
    pub wait: bool,
    /// Wait only for these entries, and for those that they read [default: all]
    #[arg(value_name = "NAME", requires = "wait")]
    pub names: Vec<String>,
    /// Give up waiting after this many seconds
    #[arg(long, value_name = "SECONDS", requires = "wait")]
    pub timeout: Option<u32>,
}

#[derive(Parser)]
#[command(version)]
pub struct StageArgs {
    #[command(flatten)]
    pub common: Common,
    /// The entries to run [default: all of this stage]
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    #[command(flatten)]
    pub options: RunOptions,
}

impl StageArgs {
    pub fn command_for(stage: StageKind) -> clap::Command {
        let examples = examples::STAGE.replace("PROGRAM", stage.program());
        Self::command()
            .name(stage.program())
            .about(stage.about())
            .after_help(examples)
    }
}

/// Keeps one database in step with another, exactly once
#[derive(Parser)]
#[command(name = "freshet", version, after_help = examples::FRESHET)]
pub struct FreshetArgs {
    #[command(flatten)]
    pub common: Common,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a whole pipeline on two SQLite files, with nothing installed
    Demo {
        /// Where to write the databases, the configuration and the rules
        #[arg(default_value = "freshet-demo")]
        folder: PathBuf,
    },
    /// Look at a source, and write a configuration and a rule file for it
    #[command(after_help = examples::INIT)]
    Init(InitArgs),
    /// List every problem in the configuration, rules, privileges and tables, each with its fix
    #[command(after_help = examples::CHECK)]
    Check {
        #[command(flatten)]
        self_test: SelfTestArgs,
        #[command(flatten)]
        format: Format,
    },
    /// Prepare the sources for capture, and create the topics
    #[command(after_help = examples::SETUP)]
    Setup {
        /// Change nothing, and print the SQL for a DBA to run
        #[arg(long)]
        print: bool,
    },
    /// Run all stages in one process
    #[command(after_help = examples::RUN)]
    Run {
        /// Carry over what is committed now, then exit
        #[arg(long, conflicts_with = "standby")]
        once: bool,
        #[command(flatten)]
        options: RunOptions,
    },
    /// Show the state, position, lag and counts of each stage
    #[command(after_help = examples::STATUS)]
    Status {
        /// Show it again every two seconds
        #[arg(short, long)]
        watch: bool,
        #[command(flatten)]
        wait: WaitArgs,
        #[command(flatten)]
        format: Format,
    },
    /// Serve a web page with the pipeline, its tables and rules, and its exceptions
    #[command(after_help = examples::CONSOLE)]
    Console(ConsoleArgs),
    /// Print a topic's records as JSON lines
    #[command(after_help = examples::TAIL)]
    Tail(TailArgs),
    /// Look at, retry or discard the transactions that could not be applied
    #[command(subcommand, after_help = examples::EXCEPTIONS)]
    Exceptions(ExceptionsCommand),
    /// Look at the conflicts that handlers have resolved
    #[command(subcommand)]
    Conflicts(ConflictsCommand),
    /// Try rule files
    #[command(subcommand)]
    Rules(RulesCommand),
    /// Stop one entry between transactions, until it is resumed
    Pause { name: String },
    /// Start a paused entry again
    Resume { name: String },
    /// Put a user message into a stream
    #[command(after_help = examples::SEND)]
    Send {
        /// A capture or a staging
        name: String,
        /// The message [default: standard input]
        body: Option<String>,
        /// What rules and handlers choose it by
        #[arg(long, default_value = "message")]
        subject: String,
    },
    /// Let readers pass a record that something else has written into a stream, and record that
    Skip {
        /// The topic, or its capture or staging
        topic: String,
        /// As the reader's error gives it [default: list the records that have been skipped]
        offset: Option<i64>,
        #[command(flatten)]
        format: Format,
    },
    /// Copy tables again while the stream runs, and remove the rows that should not be at the targets
    #[command(after_help = examples::RELOAD)]
    Reload(ReloadArgs),
    /// Close the gaps that stop entries, such as a lost slot or topic, by copying the tables to just the targets concerned
    Recover(RecoverArgs),
    /// Find the rows in which targets differ from their sources
    #[command(after_help = examples::COMPARE)]
    Compare(CompareArgs),
    /// Stop writes at the source, bring the target up to date, verify it, and hand over to it
    #[command(after_help = examples::CUTOVER)]
    Cutover(CutoverArgs),
    /// Export and decode the rows of Oracle's LogMiner, for a report
    #[command(subcommand)]
    Logminer(LogminerCommand),
    /// Remove what setup created, the topics, and the checkpoints
    Teardown(TeardownArgs),
    /// Print completions for a shell
    #[command(after_help = examples::COMPLETIONS)]
    Completions {
        #[arg(ignore_case = true)]
        shell: Shell,
        /// For that stage's program, and not for freshet
        #[arg(long, value_name = "STAGE", value_parser = ["capture", "staging", "apply"])]
        stage: Option<String>,
    },
    /// Print the JSON Schema of the configuration, for editors
    ConfigSchema,
}

#[derive(Args)]
pub struct RecoverArgs {
    /// The entry that has the gap [default: every one]
    pub name: Option<String>,
    /// Change nothing, and say what would be copied
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct CutoverArgs {
    /// Also set up freshet.reverse.toml, which takes the writes at the target back to the source
    #[arg(long, conflicts_with = "undo")]
    pub reverse: bool,
    /// Do not ask for a confirmation
    #[arg(short, long)]
    pub yes: bool,
    /// Let the source take writes again
    #[arg(long)]
    pub undo: bool,
    /// Undo even if the target has taken writes that the source lacks
    #[arg(long, requires = "undo")]
    pub force: bool,
    /// The apply whose target takes over, if there are several
    #[arg(long, value_name = "NAME")]
    pub apply: Option<String>,
    /// How long to wait for an open transaction, or for running stages to catch up
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..=86_400))]
    pub timeout: u32,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args, Default)]
pub struct TeardownArgs {
    /// The entries to remove [default: all]
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    /// Remove a stream even if other entries read from it
    #[arg(long)]
    pub force: bool,
    /// Also let a source that a cutover has closed take writes again
    #[arg(long)]
    pub open: bool,
    /// Go on if a source cannot be reached. What is installed there stays
    #[arg(long)]
    pub source_gone: bool,
}

#[derive(Args)]
pub struct InitArgs {
    /// Move the whole database, with its schema, to an empty PostgreSQL database
    #[arg(long)]
    pub migrate: bool,
    /// postgres://USER:PASSWORD@HOST/DATABASE, oracle://USER:PASSWORD@HOST/SERVICE or sqlite:FILE
    #[arg(long, value_name = "URL")]
    pub source: String,
    /// The same for the target
    #[arg(long, value_name = "URL")]
    pub target: String,
    /// Kafka's bootstrap brokers [default: the embedded queue]
    #[arg(long, value_name = "BROKERS")]
    pub kafka: Option<String>,
    /// Tables or patterns [default: all; on Oracle, the user's own]
    #[arg(long, value_name = "TABLE", num_args = 1..)]
    pub tables: Vec<String>,
    /// For Oracle: thick loads Oracle Instant Client, and thin needs no library [default: thick, if it can load that]
    #[arg(long, value_parser = ["thick", "thin"], ignore_case = true)]
    pub driver: Option<String>,
}

#[derive(Args)]
pub struct ConsoleArgs {
    /// Any address but loopback needs a token in the variable FRESHET_CONSOLE_TOKEN. On loopback, one is made up
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7480", value_parser = parse_address)]
    pub listen: SocketAddr,
    /// A name by which browsers reach it, besides localhost. It needs the token too
    #[arg(long = "host", value_name = "NAME")]
    pub hosts: Vec<String>,
}

#[derive(Args)]
pub struct ReloadArgs {
    /// A table as the source names it, or a pattern
    #[arg(value_name = "TABLE", required = true)]
    pub tables: Vec<String>,
    /// Only from this capture [default: every one that has the table]
    #[arg(long, value_name = "NAME")]
    pub capture: Option<String>,
    /// Only for this apply. The other targets see nothing of it [default: every one]
    #[arg(long, value_name = "NAME")]
    pub apply: Option<String>,
    /// Only the rows that meet this condition, in the source's SQL and names
    #[arg(long = "where", value_name = "SQL")]
    pub condition: Option<String>,
}

#[derive(Args)]
pub struct CompareArgs {
    /// A table as the source or the target names it, or a pattern [default: all]
    #[arg(value_name = "TABLE")]
    pub tables: Vec<String>,
    /// Only this apply's target [default: all]
    #[arg(long, value_name = "NAME")]
    pub apply: Option<String>,
    /// Only the rows that meet this condition, in the source's SQL and names
    #[arg(long = "where", value_name = "SQL", requires = "tables")]
    pub condition: Option<String>,
    /// Mend the differences at the target, and advance its sequences
    #[arg(long)]
    pub repair: bool,
    /// Compare the schemas in place of the rows, and print the SQL that mends the target's
    #[arg(long, conflicts_with_all = ["tables", "condition", "repair"])]
    pub schema: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct TailArgs {
    /// A capture or a staging for its changes, or an apply for its exceptions
    pub name: String,
    /// Keep waiting for more
    #[arg(short, long)]
    pub follow: bool,
    /// Skip what is there already, and wait for more
    #[arg(long)]
    pub new: bool,
    /// Print heartbeats too
    #[arg(long)]
    pub heartbeats: bool,
    /// Accepted like everywhere else. The output is always JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum RulesCommand {
    /// Run sample changes through rule files, and compare the results with the expected ones
    Test {
        /// NAME.rhai, or the NAME.test.json beside it [default: the configuration's rule files]
        files: Vec<PathBuf>,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Subcommand)]
pub enum LogminerCommand {
    /// Print the committed changes in a file of exported rows as JSON lines, with no database
    Decode {
        file: PathBuf,
        /// Accepted like everywhere else. The output is always JSON
        #[arg(long)]
        json: bool,
    },
    /// Print what LogMiner gives for one table, as a file for `decode`. It holds the table's values
    Export(ExportArgs),
}

#[derive(Args)]
pub struct ExportArgs {
    /// A capture whose source is Oracle
    pub name: String,
    pub table: String,
    /// The first SCN
    #[arg(long, value_name = "SCN")]
    pub from: u64,
    /// The last SCN [default: the current one]
    #[arg(long, value_name = "SCN")]
    pub to: Option<u64>,
}
