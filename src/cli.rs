//! The command lines.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

const EXIT_STATUS: &str =
    "Exit status: 0 done, 1 failed, 2 wrong call or configuration, 3 done but open exceptions remain.";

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
    },
    /// Show the state, position, lag and counts of each stage
    Status(Format),
    /// Print a topic's records as JSON lines
    Tail(Tail),
    /// Look at the transactions that could not be applied
    #[command(subcommand)]
    Exceptions(Exceptions),
    /// Remove what setup created, the topics, and the checkpoints
    Teardown,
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
}
