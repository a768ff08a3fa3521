//! `init`: the keys and the configuration for a first room.

mod text;

use std::{
    fs::{self, Permissions},
    net::{IpAddr, Ipv4Addr, SocketAddr},
    os::unix::fs::PermissionsExt,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use rustls::pki_types::ServerName;

use super::{
    connection::read,
    new_files::{Readers, write_new},
    terminal::say,
};
use crate::{
    net::{
        outbound::Url,
        tls::{Generated, Purpose},
    },
    protocol::{certificate::Certificate, xroad::ClientId},
    server::config::Config,
};

const SERVICE_FOLDER: &str = "/etc/messageroom";
const SERVICE_STATE: &str = "/var/lib/messageroom";
const SERVICE_GROUP: &str = "messageroom";
const CONFIGURATION: &str = "messageroom.toml";
const GATEWAY_PIN: &str = "gateway.crt";
const GATEWAY_OWN_CERTIFICATE: &str = "/etc/xroad/ssl/internal.crt";
/// Long, since peers pin these certificates, and the server does not start once one of its own has expired.
const DAYS: u16 = 3650;

#[derive(Args)]
#[command(after_long_help = "It overwrites nothing, and calls nobody. Run as root where the package is installed, it \
lets the service read its own keys, but not the publisher's.

Example:
  messageroom init --room DEV/GOV/1001/births --access private \\
    --subscriber DEV/COM/2002 --gateway https://127.0.0.1:8443")]
pub struct Init {
    /// The room: a subsystem that is registered on the Security Server
    #[arg(long, value_name = "ID", value_parser = ClientId::from_typed)]
    room: ClientId,
    /// Whether any X-Road member may subscribe, or only those that you list
    #[arg(long, value_parser = ["public", "private"])]
    access: String,
    /// A subsystem or a whole member to let into a private room; may be repeated
    #[arg(long, value_name = "ID", value_parser = ClientId::from_typed)]
    subscriber: Vec<ClientId>,
    /// The Security Server's address for information systems, like https://127.0.0.1:8443. Without it, only the clients
    /// that you list can reach the room
    #[arg(long, value_name = "URL")]
    gateway: Option<Url>,
    /// The Security Server's internal TLS certificate, to copy and pin [default: /etc/xroad/ssl/internal.crt, if it
    /// can be read]
    #[arg(long, value_name = "FILE", requires = "gateway")]
    gateway_certificate: Option<PathBuf>,
    /// A name or address by which others reach this machine, the Security Server's way first; may be repeated
    #[arg(long, value_name = "NAME", value_parser = parse_host)]
    host: Vec<String>,
    /// Where to listen for the Security Server and publishers
    #[arg(long, value_name = "ADDRESS", default_value = "0.0.0.0:8740")]
    listen: SocketAddr,
    /// Where to listen for the operator; a loopback address
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8741")]
    admin_listen: SocketAddr,
    /// The folder for the configuration and its keys
    #[arg(long, value_name = "FOLDER", default_value = SERVICE_FOLDER)]
    dir: PathBuf,
    /// The folder for the database [default: /var/lib/messageroom, or `state` inside another --dir]
    #[arg(long, value_name = "FOLDER")]
    state_dir: Option<PathBuf>,
}

fn parse_host(text: &str) -> Result<String> {
    let host = text.trim_matches(['[', ']']);
    ServerName::try_from(host).ok().context("write a host name or an IP address, with no scheme or port")?;
    Ok(host.to_owned())
}

/// The flags, checked, with what was found on this machine.
struct Plan {
    flags: Init,
    state_dir: String,
    /// With the file that they came from.
    gateway_pins: Option<(PathBuf, Vec<Certificate>)>,
    service_group: Option<u32>,
}

struct NewFile {
    name: &'static str,
    content: String,
    readers: Readers,
}

impl Init {
    pub fn run(self) -> Result<()> {
        let plan = self.plan()?;
        let folder = &plan.flags.dir;
        let files = plan.files()?;
        refuse_to_overwrite(folder, &files)?;
        make_writable_folder(folder)
            .with_context(|| format!("cannot write in {}; run this as root, or choose a --dir", folder.display()))?;

        let mut written = Vec::new();
        let mut write_all = || {
            for NewFile { name, content, readers } in &files {
                write_new(&folder.join(name), content, *readers)?;
                written.push(folder.join(name));
            }
            Config::load(&folder.join(CONFIGURATION))
        };
        // Half a set would stand in the way of the next try.
        let config = write_all()
            .inspect_err(|_| written.iter().for_each(|file| drop(fs::remove_file(file))))
            .context("nothing was kept; put this right and run `init` again")?;
        config.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
        say!("{}", plan.report())
    }

    fn plan(self) -> Result<Plan> {
        ensure!(self.room.is_subsystem(), "--room: a room is a subsystem; write INSTANCE/CLASS/CODE/SUBSYSTEM");
        ensure!(
            self.subscriber.is_empty() || self.access == "private",
            "--subscriber keeps nobody out of a public room; leave it out, or use --access private"
        );
        ensure!(
            self.gateway.as_ref().is_none_or(|url| url.is_tls() || url.is_loopback()),
            "--gateway: plain http is allowed on loopback only; use https"
        );
        let state_dir = match &self.state_dir {
            Some(folder) => path::absolute(folder)?,
            None if self.dir == Path::new(SERVICE_FOLDER) => SERVICE_STATE.into(),
            None => "state".into(),
        };
        let state_dir = state_dir.to_str().context("--state-dir is not UTF-8; choose another folder")?.to_owned();
        let at_hand = || Some(PathBuf::from(GATEWAY_OWN_CERTIFICATE)).filter(|file| fs::File::open(file).is_ok());
        let gateway_pins = match self.gateway_certificate.clone().or_else(at_hand).filter(|_| self.gateway.is_some()) {
            Some(file) => Some((file.clone(), read(&file, Certificate::leaves_in).context("--gateway-certificate")?)),
            None => None,
        };
        Ok(Plan { flags: self, state_dir, gateway_pins, service_group: service_group() })
    }
}

impl Plan {
    /// The configuration comes last, since the packaged service starts only once that exists.
    fn files(&self) -> Result<Vec<NewFile>> {
        let hosts = self.hosts();
        let tls = Generated::new(Purpose::GatewayTls, "messageroom", &hosts, DAYS)?;
        let seal = Generated::new(Purpose::Signing, self.flags.room.member().as_str(), &[], DAYS)?;
        let publisher = Generated::new(Purpose::Tls, self.flags.room.as_str(), &[], DAYS)?;
        let service = self.service_group.map_or(Readers::Owner, Readers::Group);
        let mut files = vec![
            ("tls.key", tls.key, service),
            ("tls.crt", tls.certificate, Readers::Everyone),
            ("seal.key", seal.key, service),
            ("seal.crt", seal.certificate, Readers::Everyone),
            ("seal.csr", seal.request, Readers::Everyone),
            ("publisher.key", publisher.key, Readers::Owner),
            ("publisher.crt", publisher.certificate, Readers::Everyone),
        ];
        let is_in_place = |file: &Path| {
            file.canonicalize()
                .ok()
                .is_some_and(|file| self.flags.dir.join(GATEWAY_PIN).canonicalize().ok() == Some(file))
        };
        // Only the certificates are copied: the file could hold the gateway's key too.
        if let Some((_, pins)) = self.gateway_pins.as_ref().filter(|(file, _)| !is_in_place(file)) {
            files.push((GATEWAY_PIN, pins.iter().map(Certificate::pem).collect(), Readers::Everyone));
        }
        files.push((CONFIGURATION, self.configuration(), service));
        Ok(files.into_iter().map(|(name, content, readers)| NewFile { name, content, readers }).collect())
    }

    /// The names for our certificate. The first is the one that others are told.
    fn hosts(&self) -> Vec<String> {
        let mut hosts = self.flags.host.clone();
        for local in [self.local_address().ip().to_string(), "localhost".into()] {
            if !hosts.contains(&local) {
                hosts.push(local);
            }
        }
        hosts
    }

    /// Where this machine reaches the listener.
    fn local_address(&self) -> SocketAddr {
        let listen = self.flags.listen;
        if listen.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, listen.port()).into() } else { listen }
    }

    fn our_url(&self) -> String {
        let host = &self.hosts()[0];
        let port = self.flags.listen.port();
        format!("https://{}", authority(host, port))
    }

    fn is_packaged_service(&self) -> bool {
        self.service_group.is_some() && self.flags.dir == Path::new(SERVICE_FOLDER)
    }
}

fn authority(host: &str, port: u16) -> String {
    host.parse::<IpAddr>().map_or_else(|_| format!("{host}:{port}"), |ip| SocketAddr::new(ip, port).to_string())
}

/// The group that the package made, if we may give files to it.
fn service_group() -> Option<u32> {
    let groups = fs::read_to_string("/etc/group").ok().filter(|_| rustix::process::geteuid().is_root())?;
    groups.lines().find_map(|line| line.strip_prefix(SERVICE_GROUP)?.strip_prefix(':')?.split(':').nth(1)?.parse().ok())
}

fn refuse_to_overwrite(folder: &Path, files: &[NewFile]) -> Result<()> {
    // Unlike `exists`, this also sees a link that leads nowhere.
    let taken: Vec<_> =
        files.iter().map(|file| file.name).filter(|name| folder.join(name).symlink_metadata().is_ok()).collect();
    ensure!(
        taken.is_empty(),
        "{} already holds {}, so nothing was written; edit the configuration there, move those away, or choose \
         another --dir",
        folder.display(),
        taken.join(", ")
    );
    Ok(())
}

fn make_writable_folder(folder: &Path) -> std::io::Result<()> {
    if folder.is_dir() {
        return Ok(rustix::fs::access(folder, rustix::fs::Access::WRITE_OK)?);
    }
    fs::create_dir_all(folder)?;
    // A strict umask would lock the service out. The files guard themselves.
    fs::set_permissions(folder, Permissions::from_mode(0o755))
}
