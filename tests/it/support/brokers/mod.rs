//! Real brokers on loopback, as `tests/tools/brokers` installs them, and independent clients for the far end.

mod artemis;
mod kafka;
mod proton;
mod rabbit;

use std::{
    fs::{self, File},
    io::Write,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

pub use artemis::Artemis;
pub use kafka::Kafka;
pub use rabbit::Rabbit;
use tempfile::TempDir;
use tokio::net::TcpStream;

use super::{Kind, Loopback, World, pki::Authority, tool::source, within};

/// A broker that starts beside other tests on two cores is slow.
pub const PATIENCE: Duration = Duration::from_secs(120);
pub const USER: &str = "bridge";
pub const PASSWORD: &str = "p@ss word";

fn installed(path: &str) -> PathBuf {
    let path = source("target/brokers").join(path);
    assert!(path.exists(), "{} is missing; run tests/tools/brokers", path.display());
    path
}

/// With the jars that were installed for this broker.
fn java(broker: &str) -> Command {
    let mut java = Command::new("java");
    java.args(["-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]);
    java.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
    java.arg("-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info");
    java.arg("-cp").arg(installed(broker).join("*"));
    java
}

/// A broker's folder, addresses and certificates.
struct Home {
    folder: TempDir,
    plain: SocketAddr,
    /// Needs a client certificate and a password.
    secure: SocketAddr,
    authority: Authority,
    loopback: Loopback,
}

impl Home {
    fn new() -> Self {
        let (folder, loopback) = (TempDir::with_prefix("messageroom-broker-").unwrap(), Loopback::claim());
        let (plain, secure, authority) = (loopback.next_address(), loopback.next_address(), Authority::new("brokers"));
        authority.identity.write(folder.path(), "ca");
        authority.issue_for_host(&secure.ip().to_string()).write(folder.path(), "server");
        Self { folder, plain, secure, authority, loopback }
    }

    fn file(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    /// The settings for the secure listener, whose files are put in the world's folder.
    fn secure_end(&self, world: &World) -> toml::Table {
        let (certificate, key) = world.write_identity(&self.authority.issue(Kind::P256, &[("CN", USER)]));
        let (ca, _) = world.write_identity(&self.authority.identity);
        // As Notepad saves it.
        fs::write(world.folder().join("password"), format!("\u{feff}{PASSWORD}\r\n")).unwrap();
        toml::toml! {
            brokers = [(self.secure.to_string())]
            ca = ca
            certificate = certificate
            key = key
            user = USER
            password-file = "password"
        }
    }

    /// Starts a broker, and waits until its log has `ready` in it.
    async fn launch(&self, command: &mut Command, ready: &str) -> Daemon {
        let log = File::create(self.file("log")).unwrap();
        let daemon = Daemon::spawn(command, self.folder.path(), log);
        within(PATIENCE, "the broker starts", async {
            let mut ticks = tokio::time::interval(Duration::from_millis(50));
            loop {
                let log = fs::read_to_string(self.file("log")).unwrap();
                if log.contains(ready) {
                    return;
                }
                assert!(!log.contains(Daemon::ENDED), "the broker ended:\n{log}");
                ticks.tick().await;
            }
        })
        .await;
        daemon
    }
}

/// A process group that is killed when this is dropped. A shared broker is never dropped, so a shell
/// watches for the end of the tests' process, and then also removes the folder.
struct Daemon(Child);

impl Daemon {
    const ENDED: &str = "the daemon has ended";

    fn spawn(command: &Command, folder: &Path, log: File) -> Self {
        const WATCH: &str = r#"set -m; { "${@:2}"; echo "$1"; } </dev/null & read -r word; kill -KILL -- -$!; wait
                               [[ $word ]] || rm -rf "$0""#;
        let mut shell = Command::new("bash");
        shell.args(["-c", WATCH]).arg(folder).arg(Self::ENDED).arg(command.get_program()).args(command.get_args());
        shell.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?)))).current_dir(folder);
        Self(shell.stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = writeln!(self.0.stdin.as_ref().unwrap(), "stop");
        let _ = self.0.wait();
    }
}

/// A killed process takes a moment to let go of its ports.
async fn until_closed(address: SocketAddr) {
    super::eventually("the broker has gone", async || TcpStream::connect(address).await.is_err()).await;
}

/// A topic or queue that no other test has.
fn new_name() -> String {
    format!("t{:x}", fastrand::u64(..))
}
