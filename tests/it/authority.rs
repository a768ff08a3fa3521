//! The stand-in for a time-stamping authority, judged by openssl's own client.

use std::{fs, process::Command};

use tempfile::TempDir;

use crate::support::{Behaviour, Client, Loopback, TimeAuthority};

#[tokio::test]
#[ignore = "needs openssl"]
async fn the_time_authority_behaves_as_it_is_told() {
    let (authority, folder) = (TimeAuthority::openssl(&Loopback::claim()), TempDir::new().unwrap());
    let ts = |arguments: &str| {
        let output =
            Command::new("openssl").arg("ts").args(arguments.split(' ')).current_dir(&folder).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    fs::copy(authority.ca_file(), folder.path().join("ca")).unwrap();
    fs::copy(authority.certificate_file(), folder.path().join("signer")).unwrap();
    // Without `-cert`, so a token verifies only if `certificate_file` is its signer.
    ts("-query -data ca -sha256 -out query");
    let address = authority.url().strip_prefix("http://").unwrap().parse().unwrap();
    let query = || {
        let request = Client::plain(address).post("/").header("Content-Type", "application/timestamp-query");
        request.body(fs::read(folder.path().join("query")).unwrap())
    };

    authority.go_offline().await;
    assert!(query().try_send().await.is_err());
    authority.come_online().await;
    query().without_header("Content-Type").send().await.expect(400);

    for (behaviour, verdict, fraction) in [
        (Behaviour::Refuse, "badAlg", false),
        (Behaviour::WrongNonce, "nonce mismatch", false),
        (Behaviour::FractionalSeconds, "Verification: OK", true),
        (Behaviour::Normal, "Verification: OK", false),
    ] {
        authority.set(behaviour);
        let answer = query().send().await.expect(200);
        assert_eq!(answer.header("content-type"), Some("application/timestamp-reply"));
        fs::write(folder.path().join("reply"), answer.body).unwrap();
        let said = ts("-verify -queryfile query -in reply -CAfile ca -untrusted signer");
        assert!(said.contains(verdict), "{behaviour:?}: {said}");
        let text = ts("-reply -in reply -text");
        assert_eq!(text.lines().any(|line| line.starts_with("Time stamp:") && line.contains('.')), fraction, "{text}");
    }
    assert_eq!(authority.count(), 5);
}
