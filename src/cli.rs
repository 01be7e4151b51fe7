//! The command lines.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

const EXIT_STATUS: &str =
    "Exit status: 0 done, 1 failed, 2 wrong call or configuration, 3 done but open exceptions or differences remain.";

#[derive(Args)]
pub struct ConfigFile {
    /// The configuration file
    #[arg(short = 'c', long = "config", value_name = "FILE", default_value = "freshet.toml", global = true)]
    pub path: PathBuf,
}

#[derive(Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Parser)]
#[command(version)]
pub struct OneStage {
    #[command(flatten)]
    pub config: ConfigFile,
    /// The entries to run [default: all of this stage]
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    /// Wait while another process runs an entry, and take over when it falls silent
    #[arg(long)]
    pub standby: bool,
}

/// Keeps one database in step with another, exactly once
#[derive(Parser)]
#[command(name = "freshet", version, after_help = EXIT_STATUS)]
pub struct Operator {
    #[command(flatten)]
    pub config: ConfigFile,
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
    /// List every problem in the configuration, rules, privileges and tables, each with its fix
    Check(Format),
    /// Prepare the sources for capture, and create the topics
    Setup {
        /// Change nothing, and print the SQL for a DBA to run
        #[arg(long)]
        print: bool,
    },
    /// Run all stages in one process
    Run {
        /// Carry over what is committed now, then exit
        #[arg(long)]
        once: bool,
        /// Wait while another process runs an entry, and take over when it falls silent
        #[arg(long, conflicts_with = "once")]
        standby: bool,
    },
    /// Show the state, position, lag and counts of each stage
    Status(Format),
    /// Print a topic's records as JSON lines
    Tail(Tail),
    /// Look at, retry or discard the transactions that could not be applied
    #[command(subcommand)]
    Exceptions(Exceptions),
    /// Look at the conflicts that handlers have resolved
    #[command(subcommand)]
    Conflicts(Conflicts),
    /// Try rule files
    #[command(subcommand)]
    Rules(Rules),
    /// Stop one entry between transactions, until it is resumed
    Pause { name: String },
    /// Start a paused entry again
    Resume { name: String },
    /// Put a user message into a stream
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
    Reload(Reload),
    /// Find the rows in which targets differ from their sources
    Compare(Compare),
    /// Export and decode the rows of Oracle's LogMiner, for a report
    #[command(subcommand)]
    Logminer(Logminer),
    /// Remove what setup created, the topics, and the checkpoints
    Teardown,
}

#[derive(Args)]
pub struct Reload {
    /// A table as the source names it, or a pattern
    #[arg(value_name = "TABLE", required = true)]
    pub tables: Vec<String>,
    /// Only from this capture [default: every one that has the table]
    #[arg(long, value_name = "NAME")]
    pub capture: Option<String>,
}

#[derive(Args)]
pub struct Compare {
    /// A table as the source or the target names it, or a pattern [default: all]
    #[arg(value_name = "TABLE")]
    pub tables: Vec<String>,
    /// Only this apply's target [default: all]
    #[arg(long, value_name = "NAME")]
    pub apply: Option<String>,
    /// Mend the differences at the target, and advance its sequences
    #[arg(long)]
    pub repair: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Tail {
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
pub enum Exceptions {
    /// List the open exceptions
    List(Format),
    /// Show one exception, with every change of its transaction
    Show {
        id: String,
        #[command(flatten)]
        format: Format,
    },
    /// Apply exceptions again, and then those that were held behind them
    Retry {
        #[command(flatten)]
        chosen: Chosen,
        /// Apply the changes in this file instead: the output of `show --json`, edited. `-` is standard input
        #[arg(long, conflicts_with = "all")]
        file: Option<PathBuf>,
    },
    /// Give exceptions up, and apply those that were held behind them
    Discard(Chosen),
}

#[derive(Args)]
pub struct Chosen {
    #[arg(value_name = "ID")]
    pub ids: Vec<String>,
    /// Every open exception, in commit order
    #[arg(long, conflicts_with = "ids")]
    pub all: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Subcommand)]
pub enum Conflicts {
    /// List the resolved conflicts, oldest first. The JSON has both rows of each
    List(Format),
}

#[derive(Subcommand)]
pub enum Rules {
    /// Run sample changes through rule files, and compare the results with the expected ones
    Test {
        /// NAME.rhai, or the NAME.test.json beside it [default: the configuration's rule files]
        files: Vec<PathBuf>,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Subcommand)]
pub enum Logminer {
    /// Print the committed changes in a file of exported rows as JSON lines, with no database
    Decode {
        file: PathBuf,
        /// Accepted like everywhere else. The output is always JSON
        #[arg(long)]
        json: bool,
    },
    /// Print what LogMiner gives for one table, as a file for `decode`. It holds the table's values
    Export(Export),
}

#[derive(Args)]
pub struct Export {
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
