//! The command line.

mod backup;
mod check;
mod connection;
mod demo;
mod dev_certs;
mod discover;
mod evidence;
mod gateway;
mod init;
mod log;
mod manual;
mod member;
mod migrate;
mod new_files;
mod operator;
mod receive;
mod tail;
mod terminal;

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use tokio::task::block_in_place;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::EnvFilter;

use crate::{config::Config, model::printable, server};

/// As a shell reports a program that SIGPIPE ended.
const BROKEN_PIPE: u8 = 141;

/// Durable, signed publish/subscribe for X-Road
#[derive(Parser)]
#[command(name = "messageroom", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show a room at work, with no set-up
    Demo(demo::Demo),
    /// Make the keys and a working configuration for one room
    Init(init::Init),
    /// Report every fault in a configuration
    Check(ConfigFile),
    /// Run the server
    ///
    /// SIGHUP reloads the configuration. SIGTERM finishes what is in flight, for ten seconds at most.
    Serve(ConfigFile),
    /// Show a running server's rooms, backlogs and alarms
    Status(operator::Status),
    /// Decide who is let into a private room that takes requests
    #[command(subcommand)]
    Requests(operator::Requests),
    /// Set the Security Server up for our rooms, and test the way through it
    #[command(subcommand)]
    Gateway(gateway::Gateway),
    /// Read, check and export the message log
    #[command(subcommand)]
    Log(log::Log),
    /// Check exported evidence or an archive, with no server or configuration
    Verify(evidence::Verify),
    /// Remove a message or a person's messages from our files for good
    Erase(evidence::Erase),
    /// Copy the database to a file, even while the server runs
    Backup(backup::Backup),
    /// Replace the database with a backup, and hold deliveries
    Restore(backup::Restore),
    /// Let deliveries go on after a restore
    Release(ConfigFile),
    /// Move a SQLite installation to PostgreSQL
    Migrate(migrate::Migrate),
    /// Publish a file or standard input to a room
    Publish(member::Publish),
    /// Find the rooms of an X-Road instance, through a Security Server
    Discover(discover::Discover),
    /// Subscribe to a room
    Subscribe(member::Subscribe),
    /// End a subscription
    Unsubscribe(member::Unsubscribe),
    /// Fetch, verify, print and acknowledge a subscription's messages
    Pull(receive::Pull),
    /// Follow a room over a stream: verify, print and acknowledge
    Tail(tail::Tail),
    /// Be a subscriber's endpoint: verify deliveries, then print or forward them
    Receive(receive::Receive),
    /// Make the keys for the development configuration
    DevCerts(dev_certs::DevCerts),
    /// Print the completion script for a shell
    Completions(manual::Completions),
    /// Write the man pages
    #[command(hide = true)]
    ManPages(manual::ManPages),
}

#[derive(Args)]
struct ConfigFile {
    /// The configuration file
    #[arg(
        long = "config",
        value_name = "FILE",
        env = "MESSAGEROOM_CONFIG",
        default_value = "/etc/messageroom/messageroom.toml"
    )]
    path: PathBuf,
}

impl Command {
    async fn run(self) -> Result<()> {
        match self {
            Self::Demo(demo) => demo.run().await,
            Self::Init(init) => init.run(),
            Self::Check(file) => check::run(&file).await,
            Self::Serve(file) => server::serve(Config::load(&file.path)?).await,
            Self::Status(status) => status.run().await,
            Self::Requests(requests) => requests.run().await,
            Self::Log(log) => log.run().await,
            Self::Verify(verify) => verify.run(),
            Self::Erase(erase) => erase.run().await,
            Self::Backup(backup) => block_in_place(|| backup.run()),
            Self::Restore(restore) => block_in_place(|| restore.run()),
            Self::Gateway(gateway) => gateway.run().await,
            Self::Release(file) => operator::release(&file).await,
            Self::Migrate(migrate) => block_in_place(|| migrate.run()),
            Self::Publish(publish) => publish.run().await,
            Self::Discover(discover) => discover.run().await,
            Self::Subscribe(subscribe) => subscribe.run().await,
            Self::Unsubscribe(unsubscribe) => unsubscribe.run().await,
            Self::Pull(pull) => pull.run().await,
            Self::Tail(tail) => tail.run().await,
            Self::Receive(receive) => receive.run().await,
            Self::DevCerts(dev_certs) => dev_certs.run(),
            Self::Completions(completions) => completions.run(),
            Self::ManPages(pages) => pages.run(),
        }
    }
}

/// Runs the `messageroom` command with this process's arguments.
pub fn run() -> ExitCode {
    let command = Cli::parse().command;
    let tracing = start_tracing(if matches!(command, Command::Demo(_)) { "error" } else { "info" });
    let result = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(command.run());
        runtime.shutdown_timeout(Duration::from_secs(5));
        result
    });
    drop(tracing);
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error)
            if error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            BROKEN_PIPE.into()
        }
        Err(error) => {
            format!("error: {error:#}").lines().for_each(|line| eprintln!("{}", printable(line)));
            ExitCode::FAILURE
        }
    }
}

/// Lines go through a bounded queue, so that a stalled reader of standard error stalls nothing else.
fn start_tracing(level: &str) -> WorkerGuard {
    let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(8192).finish(io::stderr());
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(level));
    let format = tracing_subscriber::fmt().with_target(false).with_ansi(io::stderr().is_terminal());
    format.with_env_filter(filter).with_writer(writer).init();
    guard
}
