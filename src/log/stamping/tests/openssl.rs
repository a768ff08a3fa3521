//! Authorities and tokens made by the `openssl` program.

use std::{fs, process::Command};

use tempfile::TempDir;

use crate::{log::stamping::Request, protocol::certificate::Certificate};

pub const RSA: &str = "rsa:2048";
pub const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
pub const P384: &str = "ec -pkeyopt ec_paramgen_curve:P-384";

pub const CA: &str = "basicConstraints=critical,CA:true keyUsage=keyCertSign";
pub const TSA: &str = "extendedKeyUsage=critical,timeStamping subjectKeyIdentifier=hash";

/// Options with which `openssl cms` makes a proper token.
pub const TOKEN: &str = "-cades -econtent_type id-smime-ct-TSTInfo";

const CONFIG: &str = "
[req]
distinguished_name = name
[name]
[stamps]
serial = serial
default_policy = 2.25.329800735698586629295641978511506172918
digests = sha256
signer_digest = sha256
ess_cert_id_alg = sha256
";

/// Starts with the CA `root`, and the P-256 authority `tsa` under it.
pub struct Openssl(TempDir);

impl Openssl {
    pub fn new() -> Self {
        let openssl = Self(TempDir::new().unwrap());
        openssl.write("config", CONFIG);
        openssl.issue("root", "root", P256, CA);
        openssl.issue("tsa", "root", P256, TSA);
        openssl
    }

    pub fn issue(&self, name: &str, issuer: &str, key: &str, extensions: &str) {
        let issuer = if issuer == name { String::new() } else { format!("-CA {issuer}.crt -CAkey {issuer}.key") };
        let extensions: String = extensions.split_whitespace().map(|it| format!(" -addext {it}")).collect();
        let files = format!("-config config -keyout {name}.key -out {name}.crt");
        self.run(&format!("req -x509 -nodes -days 2 -newkey {key} -subj /CN={name} {files} {issuer} {extensions}"));
    }

    pub fn trust(&self, name: &str) -> Vec<Certificate> {
        Certificate::all_in(&fs::read(self.0.path().join(format!("{name}.crt"))).unwrap()).unwrap()
    }

    /// `settings` are lines of configuration, which override the usual ones.
    pub fn reply(&self, request: &Request, signer: &str, settings: &str) -> Vec<u8> {
        self.write("config", format!("{CONFIG}{settings}\n"));
        self.write("query", request.to_der().unwrap());
        let signer = format!("-signer {signer}.crt -inkey {signer}.key");
        self.run(&format!("ts -reply -config config -section stamps -queryfile query {signer}"))
    }

    /// Signs in ways that `openssl ts` cannot or will not.
    pub fn sign(&self, content: &[u8], signer: &str, options: &str) -> Vec<u8> {
        self.write("content", content);
        let signer = format!("-signer {signer}.crt -inkey {signer}.key");
        self.run(&format!("cms -sign -binary -nodetach -nosmimecap -in content -outform DER {signer} {options}"))
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    pub fn run(&self, arguments: &str) -> Vec<u8> {
        let output = Command::new("openssl").args(arguments.split_whitespace()).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "openssl {arguments}: {}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }
}
