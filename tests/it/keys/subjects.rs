//! Clients that are trusted by `ca` and `subject`, with certificates from the real openssl.

use std::process::Command;

use chrono::Utc;

use super::files::shell;
use crate::support::{
    server::{BINARY, Output},
    *,
};

/// Two CAs with one name, and the client's key.
const KEYS: &str = "
    for key in ca rogue client; do openssl ecparam -name prime256v1 -genkey -out $key.key; done
    for ca in ca rogue; do openssl req -x509 -key $ca.key -subj /CN=CA -days 99 -out $ca.crt; done";

/// Makes `{name}.crt`. With no extensions, it is of version 1.
async fn issue(world: &World, name: &str, request: &str, extensions: &str, signing: &str) {
    let extensions = match extensions {
        "" => String::new(),
        _ => format!("-extfile $(echo '{extensions}' >extensions; echo extensions)"),
    };
    let script = format!(
        "openssl req -new -key client.key {request} |
         openssl x509 -req -CA ca.crt -CAkey ca.key -days 99 {extensions} {signing} -out {name}.crt"
    );
    shell(world, &script).await;
}

fn trust_subject(world: &mut World, subject: &str) {
    world.entry("client", ROOM).remove("certificates");
    world.set_client(ROOM, "ca", "ca.crt");
    world.set_client(ROOM, "subject", subject);
    world.write_config();
}

async fn publish(world: &World, name: &str) -> Output {
    let mut command = Command::new(BINARY);
    command.args(["publish", "--client", ROOM, "--url", &format!("https://{}", world.address)]);
    command.args(["--tls-certificate", &format!("{name}.crt"), "--tls-key", "client.key"]);
    Output::of(command.args(["--server-certificate", "tls.crt"]).current_dir(world.folder())).await
}

#[tokio::test]
#[ignore = "needs keytool and openssl"]
async fn a_subject_matches_as_openssl_and_keytool_print_it() {
    const SUBJECT: &str = r#"/C=EE/O=Sõidukite "Amet", Šokk\+a\/b/OU=Tõnu/organizationIdentifier=NTREE-70000001/CN=#a=b+serialNumber=12/emailAddress=a@b.ee/GN=Mari/SN=Tamm/title=x/postalCode=10111"#;
    let (mut world, _) = World::direct(|_| {}).await;
    shell(&world, KEYS).await;
    // The second mask gives a BMPString and a TeletexString.
    for mask in ["utf8only", "default"] {
        shell(&world, &format!(r"printf '[req]\ndistinguished_name=dn\nstring_mask={mask}\n[dn]\n' >req.cnf")).await;
        let request = format!("-config req.cnf -utf8 -multivalue-rdn -subj '{SUBJECT}'");
        issue(&world, "client", &request, "basicConstraints=CA:FALSE", "").await;
        let script = "
            show='openssl x509 -in client.crt -noout'
            $show -subject
            $show -text | grep Subject:
            for form in RFC2253 compat oneline,-esc_msb RFC2253,oid,dump_all; do $show -subject -nameopt $form; done
            keytool -J-Dfile.encoding=UTF-8 -J-Dstdout.encoding=UTF-8 -printcert -file client.crt | grep Owner:";
        let printed = shell(&world, script).await;
        assert_eq!(printed.lines().count(), 7);
        for subject in printed.lines() {
            trust_subject(&mut world, subject);
            world.reload().await;
            assert!(publish(&world, "client").await.status.success(), "{mask}: {subject}");
        }
    }
}

#[tokio::test]
async fn a_subject_that_could_never_match_is_a_fault() {
    let mut world = World::new();
    pki::Authority::new("CA").identity.write(world.folder(), "ca");
    for (subject, cause) in [
        ("CN=a, organisationIdentifier=NTREE-1", "\"organisationIdentifier\" is not a known attribute"),
        (r"CN=a, O=S\C3idukite", "the value of O is empty or not text"),
        ("CN=, O=b", "the value of CN is empty"),
        ("CN=\"a, O=b", "write the whole subject"),
        ("O=Tax, Customs, CN=a", "before a comma in a value"),
    ] {
        trust_subject(&mut world, subject);
        world.server.run(&["check"]).await.expect_failure(cause);
    }
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn a_ca_that_could_never_vouch_for_anyone_is_a_fault() {
    let mut world = World::new();
    let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-521 -nodes -keyout ca.key";
    shell(&world, &format!("openssl req -x509 {key} -subj /CN=CA -days 99 -out ca.crt")).await;
    trust_subject(&mut world, "CN=registry");
    world.server.run(&["check"]).await.expect_failure("no CA in it has a key that we can verify");
}

#[tokio::test]
#[ignore = "needs openssl 3.0, which still makes version 1 certificates"]
async fn version_1_from_a_listed_ca_is_accepted_and_each_refusal_names_its_cause() {
    let mut world = World::new();
    shell(&world, KEYS).await;
    trust_subject(&mut world, "CN=registry");
    world.start().await;
    issue(&world, "client", "-subj /CN=registry", "", "").await;
    assert!(shell(&world, "openssl x509 -in client.crt -noout -text").await.contains("Version: 1 "));
    publish(&world, "client").await.expect_success();

    const V3: &str = "basicConstraints=CA:FALSE";
    const ROGUE: &str = "-CA rogue.crt -CAkey rogue.key";
    const SELF: &str = "-CA client.crt -CAkey client.key";
    for (subject, extensions, signing, cause) in [
        ("registry", "", ROGUE, "signed with another key"),
        ("registry", V3, ROGUE, "signed with another key"),
        ("registry", "", "-sha1", "SHA-1"),
        ("registry", V3, "-sha1", "SHA-1"),
        ("registry", V3, "-sha512", "ECDSA with SHA-512"),
        ("registry", "", "-days 0", "has expired"),
        ("registry", V3, "-days 0", "has expired"),
        ("registry", "extendedKeyUsage=serverAuth", "", "does not have clientAuth"),
        ("registry", "basicConstraints=CA:TRUE", "", "marked as a CA's own"),
        ("registry", "", SELF, "not from the CA listed for it"),
        ("canteen", "", "", "no `subject` in the configuration"),
        ("canteen", V3, SELF, "is not listed"),
    ] {
        issue(&world, "refused", &format!("-subj /CN={subject}"), extensions, signing).await;
        let fingerprint = shell(&world, "openssl x509 -in refused.crt -outform DER | sha256sum | cut -c-64").await;
        if cause == "has expired" {
            // One that lasts no days is valid for the rest of its second.
            let made = Utc::now().timestamp();
            eventually("the second is over", async || Utc::now().timestamp() > made).await;
        }
        assert!(!publish(&world, "refused").await.status.success(), "accepted, though it {cause}");
        world.server.wait_for_log(fingerprint.trim()).await;
        let log = world.server.stderr();
        let line = log.lines().find(|line| line.contains(fingerprint.trim())).unwrap();
        assert!(line.contains(cause), "no {cause:?} in {line}");
    }
}
