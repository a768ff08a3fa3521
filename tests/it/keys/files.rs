//! Key files as keytool and openssl really write them.

use std::{fs, process::Command, time::SystemTime};

use messageroom::verify::Verifier;
use toml::{Table, toml};

use crate::{
    support::{server::Output, *},
    verified::request,
};

const KEYTOOL: &str = "keytool -J-XX:TieredStopAtLevel=1 -genkeypair -keyalg EC -storepass secret -keypass secret";

/// Runs in the world's folder, and gives what it printed.
pub(super) async fn shell(world: &World, script: &str) -> String {
    let mut command = Command::new("sh");
    command.args(["-ec", &format!("umask 077; {script}")]).current_dir(world.folder());
    Output::of(&mut command).await.expect_success().stdout
}

fn set_signer(world: &mut World, settings: Table) {
    let entry = world.entry("signer", OWNER);
    entry.retain(|key, _| key == "member");
    entry.extend(settings);
    world.write_config();
}

/// Expects the next delivery to be signed with the key of this certificate.
async fn expect_signed_by(world: &mut World, member: &Member, settings: Table, certificate: &str) {
    set_signer(world, settings);
    world.restart().await;
    let subscription = member.open(serde_json::json!({})).await;
    let sequence = world.publish("a").await["sequence"].take();
    subscription.until("position", sequence).await;
    let mut verifier = Verifier::new(ROOM, &member.service).unwrap();
    verifier.trust_certificates(&fs::read(world.folder().join(certificate)).unwrap()).unwrap();
    verifier.verify(&request(member.inbox.received().last().unwrap()), SystemTime::now()).unwrap();
}

async fn fault(world: &mut World, settings: Table, cause: &str) -> String {
    set_signer(world, settings);
    world.server.run(&["check"]).await.expect_failure(cause).stderr
}

#[tokio::test]
#[ignore = "needs keytool and openssl"]
async fn keytools_ec_keys_sign() {
    let (mut world, member) = World::direct(|_| {}).await;
    for (alias, curve) in [("a", "secp256r1"), ("b", "secp384r1")] {
        let generate = format!("{KEYTOOL} -groupname {curve} -alias {alias} -dname CN={alias} -keystore keys.p12");
        shell(&world, &generate).await;
    }
    shell(
        &world,
        "echo secret >password
         openssl pkcs12 -in keys.p12 -passin pass:secret -nokeys >both.crt
         for name in a b; do sed -n \"/friendlyName: $name/,/END/p\" both.crt >$name.crt; done",
    )
    .await;
    expect_signed_by(&mut world, &member, toml! { key = "keys.p12"  password-file = "password" }, "a.crt").await;
    let second = toml! { key = "keys.p12"  password-file = "password"  certificate = "b.crt" };
    expect_signed_by(&mut world, &member, second, "b.crt").await;
    let (other, _) = world.write_identity(&Identity::new(Kind::P256, "other"));
    let mismatched = toml! { key = "keys.p12"  password-file = "password"  certificate = other };
    fault(&mut world, mismatched, "does not match the certificate").await;
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn keys_sign_as_der_in_utf_16_and_with_no_usable_point() {
    let (mut world, member) = World::direct(|_| {}).await;
    shell(
        &world,
        "openssl ecparam -name prime256v1 -genkey -out ec.key
         openssl genrsa -out rsa.key 2048
         openssl genpkey -algorithm ed25519 -out ed.key
         for key in ec rsa ed; do
           openssl req -x509 -key $key.key -subj /CN=$key -days 99 -out $key.crt
           openssl pkcs8 -topk8 -nocrypt -in $key.key -outform DER -out $key.pkcs8
         done
         openssl ec -in ec.key -outform DER -out ec.sec1
         openssl rsa -in rsa.key -traditional -outform DER -out rsa.pkcs1
         openssl ec -in ec.key -no_public -out ec.bare
         openssl ec -in ec.key -conv_form compressed -out ec.compressed
         openssl ec -in ec.key -param_enc explicit -out ec.explicit
         iconv -t UTF-16 ec.key >ec.utf16
         iconv -t UTF-16 ec.crt >utf16.crt",
    )
    .await;
    for key in ["ec.pkcs8", "rsa.pkcs8", "ed.pkcs8", "ec.sec1", "rsa.pkcs1", "ec.bare", "ec.compressed", "ec.explicit"]
    {
        let certificate = format!("{}.crt", key.split_once('.').unwrap().0);
        let settings = toml! { key = key  certificate = (certificate.as_str()) };
        expect_signed_by(&mut world, &member, settings, &certificate).await;
    }
    expect_signed_by(&mut world, &member, toml! { key = "ec.utf16"  certificate = "utf16.crt" }, "ec.crt").await;
}

#[tokio::test]
#[ignore = "needs keytool and openssl"]
async fn a_key_file_that_does_not_load_is_given_its_real_cause_and_a_remedy_that_works() {
    let mut world = World::new();
    shell(&world, &format!("{KEYTOOL} -groupname secp256r1 -dname CN=a -storetype JKS -keystore java.jks")).await;
    shell(
        &world,
        "echo secret >password
         openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout ec.key -subj /CN=a -out ec.crt
         openssl pkcs12 -export -inkey ec.key -in ec.crt -passout pass:secret -out good.p12
         openssl pkcs12 -export -inkey ec.key -in ec.crt -passout pass:secret -keypbe camellia-128-cbc -out odd.p12
         openssl pkcs12 -export -nokeys -in ec.crt -passout pass:secret -out keyless.p12
         openssl ecparam -name secp521r1 -genkey -out p521.key
         openssl x509 -in ec.crt -outform DER -out certificate.der
         openssl pkcs8 -topk8 -in ec.key -passout pass:secret -outform DER -out encrypted.der
         openssl ec -in ec.key -outform DER | head -c 60 >short.der
         head -c 300 good.p12 >short.p12
         : >empty",
    )
    .await;
    // The same content, with the indefinite length that Bouncy Castle and Firefox give it.
    let der = fs::read(world.folder().join("good.p12")).unwrap();
    fs::write(world.folder().join("ber.p12"), [&[0x30, 0x80], &der[4..], &[0, 0]].concat()).unwrap();

    for (key, cause) in [
        ("java.jks", "Java key store"),
        ("ber.p12", "BER"),
        ("odd.p12", "in a form that cannot be read"),
        ("short.p12", "cut short"),
        ("short.der", "cut short"),
        ("keyless.p12", "holds no private key"),
        ("certificate.der", "holds no private key"),
        ("empty", "holds no private key"),
        ("p521.key", "not of a usable kind"),
    ] {
        let faults = fault(&mut world, toml! { key = key  password-file = "password" }, cause).await;
        assert!(!faults.contains("password"), "{faults}");
    }
    fault(&mut world, toml! { key = "encrypted.der" }, "is encrypted").await;
    fault(&mut world, toml! { key = "good.p12" }, "the password is wrong or missing").await;

    shell(
        &world,
        "openssl pkcs12 -legacy -nodes -in ber.p12 -out key.pem -passin pass:secret
         keytool -importkeystore -srckeystore java.jks -destkeystore key.p12 -deststoretype PKCS12 \
           -srcstorepass secret -deststorepass secret",
    )
    .await;
    for key in ["key.pem", "key.p12"] {
        set_signer(&mut world, toml! { key = key  password-file = "password" });
        world.server.run(&["check"]).await.expect_success();
    }
}
