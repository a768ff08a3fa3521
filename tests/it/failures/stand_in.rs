//! The gateway stand-in gives the answers that X-Road 7.8.0 was seen to give.

use crate::support::{Answer, Fault, Gateway, Loopback, Reply, Request, Service, Subscriber};

const CONSUMER: &str = "DEV/COM/1111/consumer";
const PROVIDER: &str = "DEV/GOV/2222/provider";

struct Pair {
    gateway: Gateway,
    provider: Subscriber,
}

impl Pair {
    fn new() -> Self {
        let loopback = Loopback::claim();
        let gateway = Gateway::plain(&loopback);
        let provider = Subscriber::plain(&loopback);
        gateway.set_open_client(CONSUMER, &[]);
        gateway.set_open_client(PROVIDER, &[]);
        gateway.set_service(&format!("{PROVIDER}/echo"), Service::at(&format!("{}/base", provider.url())));
        Self { gateway, provider }
    }

    fn post(&self, rest: &str) -> Request {
        self.gateway.client(None).post(&format!("/r1/{PROVIDER}/echo{rest}")).header("X-Road-Client", CONSUMER)
    }
}

#[track_caller]
fn assert_fault(answer: &Answer, code: &str, text: &str) {
    assert_eq!((answer.status, answer.header("x-road-error")), (500, Some(code)), "{answer:?}");
    assert!(answer.json()["message"].as_str().unwrap().contains(text), "{answer:?}");
    assert_eq!(answer.header("x-road-request-hash"), None);
}

#[tokio::test]
async fn odd_paths_and_queries_pass_as_written_or_are_refused() {
    let pair = Pair::new();
    let passing =
        ["/a/../b", "/a%2Fb", "/a;b", "/a%C3%A9", "/a%3Fb", "/a%23b", "?q=a%20b", "?q=[a]", "/x%2Fy/../../admin"];
    for rest in passing {
        pair.post(rest).send().await.expect(200);
        assert_eq!(pair.provider.received().last().unwrap().path, format!("/base{rest}"));
    }
    for (rest, code, text) in [
        ("/../x", "access_denied", "Request is not allowed"),
        ("/a..b", "access_denied", "Request is not allowed"),
        ("/a%20b", "internal_error", "Illegal character in path at index 2: /a b"),
        ("/a%7Cb", "internal_error", "Illegal character in path at index 2: /a|b"),
        ("?q=%zz", "internal_error", "Malformed escape pair"),
        ("?q={", "service_failed.internal_error", "Illegal character in query"),
        ("?q=^", "service_failed.internal_error", "Illegal character in query"),
        ("?q=a|b", "service_failed.internal_error", "Illegal character in query"),
    ] {
        assert_fault(&pair.post(rest).send().await, &format!("server.serverproxy.{code}"), text);
    }
    for rest in ["//a", "/a%25b", "/a%5Cb", "/%2e%2e/", "/..;/"] {
        let page = pair.post(rest).send().await.expect(400);
        assert!(page.header("x-road-error").is_none() && page.text().starts_with("<h1>"), "{rest}: {page:?}");
    }
    assert_eq!(pair.provider.count(), passing.len());
}

#[tokio::test]
async fn headers_that_the_gateway_cannot_parse_or_log_are_refused() {
    let pair = Pair::new();
    let with = async |name, value: &str| pair.post("").header(name, value).send().await;
    with("X-Road-Id", &"i".repeat(255)).await.expect(200);
    with("X-Road-Security-Server", "DEV/GOV/2222/ss2").await.expect(200);
    with("X-Road-Represented-Party", "COM/3333").await.expect(200);
    with("X-Road-Represented-Party", "3333").await.expect(200);

    let too_long = with("X-Road-Id", &"i".repeat(256)).await;
    assert_fault(&too_long, "server.clientproxy.io_error", "[SYSTEM] logging_failed.database_error");
    let internal = "server.clientproxy.internal_error";
    assert_fault(&with("X-Road-Security-Server", "ss2").await, internal, "Invalid SecurityServer Id");
    assert_fault(&with("X-Road-Represented-Party", "DEV/COM/3333").await, internal, "Invalid RepresentedParty Id");
    assert_eq!(with("X-Padding", &"p".repeat(8200)).await.expect(431).header("x-road-error"), None);
    assert_eq!(pair.provider.count(), 4);
}

#[tokio::test]
async fn an_answer_that_is_too_large_is_lost_after_the_provider_has_acted() {
    let pair = Pair::new();
    pair.provider.answer(Reply::ok().header("x-padding", "p".repeat(7900)));
    assert_eq!(pair.post("").try_send().await.unwrap_err().kind(), std::io::ErrorKind::UnexpectedEof);

    pair.provider.answer(Reply::ok().body(vec![b'x'; 11 << 20]));
    let too_large = "Message size exceeds maximum loggable size";
    assert_fault(&pair.post("").send().await, "server.serverproxy.logging_failed", too_large);
    assert_eq!(pair.provider.count(), 2);

    assert_fault(&pair.post("").body(vec![b'x'; 11 << 20]).send().await, "server.clientproxy.io_error", too_large);
    assert_eq!(pair.provider.count(), 2);
}

#[tokio::test]
async fn outages_of_either_security_server_have_their_codes() {
    let pair = Pair::new();
    for (fault, code, text, arrivals) in [
        (Fault::our_token_logged_out(), "clientproxy.io_error", "token_not_active: Token '0' not active", 0),
        (Fault::our_log_refuses_writes(), "clientproxy.io_error", "logging_failed.database_error", 0),
        (Fault::our_pin_not_entered(), "clientproxy.ssl_authentication_failed", "has no authentication", 0),
        (Fault::our_signer_down(), "clientproxy.ssl_authentication_failed.signer.network_error", "gRPC", 0),
        (Fault::their_log_refuses_writes(), "serverproxy.logging_failed.database_error", "database", 0),
        (Fault::their_token_logged_out(), "serverproxy.cannot_create_signature.internal_error", "not active", 1),
    ] {
        pair.gateway.fail_all(fault);
        assert_fault(&pair.post("").send().await, &format!("server.{code}"), text);
        assert_eq!(pair.provider.count(), arrivals, "{code}");
    }
}

#[tokio::test]
async fn failures_outside_rest_are_soap_faults_with_status_200() {
    let pair = Pair::new();
    let fault_of = async |path| {
        let answer = pair.gateway.client(None).get(path).header("Accept", "application/json").send().await;
        assert_eq!(answer.header("x-road-error"), None);
        answer.expect(200).text()
    };
    assert!(fault_of("/wsdl?serviceCode=echo").await.contains("<faultcode>client.invalid_http_method<"));
    pair.gateway.set_configuration_expired(true);
    assert!(fault_of("/listClients").await.contains("<faultcode>server.clientproxy.global_conf_outdated<"));
}

#[tokio::test]
async fn a_requests_media_type_is_respelled_and_an_answers_is_not() {
    let pair = Pair::new();
    let media_type = "application/json; charset=utf-8";
    pair.provider.answer(Reply::ok().header("content-type", media_type));
    let answer = pair.post("").header("Content-Type", media_type).send().await;
    assert_eq!(answer.header("content-type"), Some(media_type));
    assert_eq!(pair.provider.received()[0].header("content-type"), Some("application/json; charset=UTF-8"));
}

#[tokio::test]
async fn a_soap_envelope_is_labelled_utf_8_whatever_its_bytes_are() {
    let pair = Pair::new();
    let id = |name: &str, id: &str| {
        let names = ["xRoadInstance", "memberClass", "memberCode", "subsystemCode", "serviceCode"];
        let parts: String = names.iter().zip(id.split('/')).map(|(n, part)| format!("<i:{n}>{part}</i:{n}>")).collect();
        format!("<x:{name}>{parts}</x:{name}>")
    };
    let envelope = format!(
        "<s:Envelope xmlns:s='http://schemas.xmlsoap.org/soap/envelope/' xmlns:x='http://x-road.eu/xsd/xroad.xsd' \
         xmlns:i='http://x-road.eu/xsd/identifiers'><s:Header>{}{}</s:Header>\
         <s:Body><echo>Jüri</echo></s:Body></s:Envelope>",
        id("client", CONSUMER),
        id("service", &format!("{PROVIDER}/echo")),
    );
    let latin: Vec<_> = envelope.chars().map(|letter| u8::try_from(letter).unwrap()).collect();
    let request = pair.gateway.client(None).post("/").header("Content-Type", "text/xml; charset=ISO-8859-1");
    request.body(&latin).send().await.expect(200);
    let got = &pair.provider.received()[0];
    assert_eq!((got.header("content-type"), &got.body[..]), (Some("text/xml; charset=UTF-8"), &latin[..]));
}
