//! Reading what came back from an attempt.

use std::time::{Duration, SystemTime};

use bytesize::ByteSize;
use http::{Method, StatusCode, header::RETRY_AFTER};

pub use super::diagnosis::{Sent, Way};
use super::diagnosis::{diagnose, fault_in};
use crate::{
    model::{
        Blame, Failure, Sequence,
        call::{BODY_BYTES_MAX, Reply},
        excerpt,
    },
    net::outbound::{Answer, Unreachable},
    protocol::xroad::{FaultCause, header},
};

const TEXT_BYTES_MAX: usize = 256;
const REPLY_BYTES_MAX: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Delivered,
    /// What was sent will never pass.
    Refused,
    /// The same, but no sign of a broken receiver, however often it happens.
    Declined,
    /// The subscriber wants no more.
    Gone,
    Outage {
        blame: Blame,
        retry_after: Option<Duration>,
    },
}

impl Outcome {
    fn of(failure: &Failure) -> Self {
        match failure {
            Failure::Answered { status: 400 | 409 | 413 | 415 | 422 } => Self::Refused,
            Failure::Answered { status: 410 } => Self::Gone,
            Failure::Fault {
                cause: FaultCause::InvalidCall | FaultCause::TooLargeForOurs | FaultCause::TooLargeForTheirs,
                ..
            }
            | Failure::NotRelayed { status: 413 | 431 } => Self::Declined,
            // These may come of the service's id, and so hit every message.
            Failure::Fault { cause: FaultCause::InvalidId, .. } | Failure::NotRelayed { status: 400 | 414 } => {
                Self::Refused
            }
            _ => Self::Outage { blame: failure.blame(), retry_after: None },
        }
    }
}

/// An outcome, and what the log and the subscriber are told of it.
#[derive(Debug)]
pub struct Report {
    pub outcome: Outcome,
    pub status: Option<u16>,
    pub failure: Option<Failure>,
    pub request_id: Option<String>,
    pub request_hash: Option<String>,
    /// The start of what the subscriber or a gateway said of an attempt that failed. It may quote the
    /// message, so it is kept only where erasure reaches.
    pub reply: Option<String>,
    /// All that came back from a call, whether from the provider or from a gateway.
    pub answer: Option<Reply>,
    /// The messages that a sink took, of a batch that failed.
    pub arrived: Vec<Sequence>,
}

impl Report {
    pub fn delivered() -> Self {
        Self {
            outcome: Outcome::Delivered,
            status: None,
            failure: None,
            request_id: None,
            request_hash: None,
            reply: None,
            answer: None,
            arrived: Vec::new(),
        }
    }

    pub fn failed(failure: Failure) -> Self {
        Self::delivered().because(failure)
    }

    /// The same report, with another cause and the outcome that follows from it.
    pub fn because(self, failure: Failure) -> Self {
        Self { outcome: Outcome::of(&failure), failure: Some(failure), ..self }
    }

    /// For a bridge. `error` is kept for good, so it must quote nothing of the message; `reply` may.
    pub fn declined(error: impl ToString) -> Self {
        Self { outcome: Outcome::Declined, ..Self::outage(Blame::Unknown, error) }
    }

    /// Unlike one that is declined, too many of these in a row count as an outage.
    #[cfg_attr(not(any(feature = "kafka", feature = "amqp")), allow(dead_code))]
    pub fn refused(error: impl ToString) -> Self {
        Self { outcome: Outcome::Refused, ..Self::declined(error) }
    }

    /// For a bridge, like [`Report::declined`].
    pub fn outage(blame: Blame, error: impl ToString) -> Self {
        Self { outcome: Outcome::Outage { blame, retry_after: None }, ..Self::failed(Failure::Text(error.to_string())) }
    }

    /// What the subscriber, or the sender of a call, may know of the failure.
    pub fn told(&self) -> Option<String> {
        self.failure.as_ref().map(Failure::for_subscriber)
    }

    pub fn read(result: &Result<Answer, Unreachable>, way: Way, sent: Sent, now: SystemTime) -> Self {
        let mut report = diagnose(result, way, sent).map_or_else(Self::delivered, Self::failed);
        report.status = result.as_ref().ok().map(|answer| answer.status.as_u16());
        match result {
            Ok(answer) if way.is_subscribers(answer) => {
                let from_gateway = |name| answer.header(name).filter(|_| way == Way::Gateway).map(short);
                report.request_id = from_gateway(header::REQUEST_ID);
                report.request_hash = from_gateway(header::REQUEST_HASH);
                report.reply = report.failure.as_ref().and_then(|_| start_of(&answer.body));
                if let Outcome::Outage { retry_after: wait, .. } = &mut report.outcome {
                    *wait = retry_after(answer, now);
                }
            }
            Ok(answer) => {
                let fault = fault_in(answer).map(|fault| format!("{}: {}", fault.code, fault.message));
                report.reply = start_of(fault.as_ref().map_or(&answer.body[..], String::as_bytes));
            }
            Err(error) => report.reply = error.is_untrusted().then(|| error.to_string()),
        }
        report
    }

    /// To a call, any status but those that say "later" is the reply. A refusal of one that was to
    /// change something is also a dead letter, in case nobody looks at the reply.
    pub fn of_call(self, result: Result<Answer, Unreachable>, method: &Method, way: Way) -> Self {
        let Ok(answer) = result else { return self };
        let is_providers = way.is_subscribers(&answer);
        let Answer { status, headers, body, loss } = answer;
        if self.failure == Some(Failure::AnswerTooLarge) {
            // The provider has acted, and would answer a repeat in the same way.
            let lost = lost_reply("the provider answered, but with more than a Security Server carries");
            return Self { answer: Some(lost), ..Self::delivered() };
        }
        if !is_providers {
            // Its sender is told, so there is no need to hold the queue after many.
            let outcome = if self.outcome == Outcome::Refused { Outcome::Declined } else { self.outcome };
            return Self { outcome, answer: Some(Reply { status, headers, body, is_delivered: false }), ..self };
        }
        let outcome = match status.as_u16() {
            408 | 429 | 500.. => self.outcome,
            // These may well be a bad deployment, which must not empty the queue.
            401 | 403..=405 if !method.is_safe() => Outcome::Refused,
            400.. if !method.is_safe() => Outcome::Declined,
            _ => Outcome::Delivered,
        };
        let answer = loss.map_or(Reply { status, headers, body, is_delivered: true }, |loss| {
            let limit = ByteSize(BODY_BYTES_MAX as u64);
            lost_reply(&format!("the provider answered {status}, but the rest was over {limit} or unreadable: {loss}"))
        });
        let failure = self.failure.filter(|_| outcome != Outcome::Delivered);
        Self { outcome, failure, reply: None, answer: Some(answer), ..self }
    }
}

fn lost_reply(message: &str) -> Reply {
    Reply { is_delivered: true, ..Reply::failure(StatusCode::BAD_GATEWAY, "Server.ReplyLost", message) }
}

fn start_of(text: &[u8]) -> Option<String> {
    (!text.is_empty()).then(|| excerpt(text, REPLY_BYTES_MAX))
}

fn short(text: &str) -> String {
    excerpt(text.as_bytes(), TEXT_BYTES_MAX)
}

fn retry_after(answer: &Answer, now: SystemTime) -> Option<Duration> {
    let value = answer.header(RETRY_AFTER)?;
    value
        .parse()
        .map(Duration::from_secs)
        .ok()
        .or_else(|| httpdate::parse_http_date(value).ok()?.duration_since(now).ok())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::shared;

    const OUTAGE: Outcome = Outcome::Outage { blame: Blame::Subscriber, retry_after: None };
    const UNCLEAR: Outcome = Outcome::Outage { blame: Blame::Unknown, retry_after: None };

    /// Reads a whole HTTP answer. A chunked body is taken to be one chunk.
    fn outcome(answer: &str, way: Way) -> Outcome {
        let (head, body) = answer.split_once("\r\n\r\n").unwrap_or((answer, ""));
        let headers = head.lines().skip(1).map(|line| line.split_once(':').unwrap());
        let answer = Answer {
            loss: None,
            status: head[9..12].parse().unwrap(),
            headers: headers.map(|(name, value)| (name.parse().unwrap(), value.trim().parse().unwrap())).collect(),
            body: body.lines().find(|line| line.starts_with('{')).unwrap_or_default().to_owned().into(),
        };
        Report::read(&Ok(answer), way, Sent::default(), SystemTime::UNIX_EPOCH).outcome
    }

    #[test]
    fn a_status_counts_only_when_it_is_the_subscribers() {
        for (status, expected) in
            [(204, Outcome::Delivered), (422, Outcome::Refused), (410, Outcome::Gone), (404, OUTAGE)]
        {
            assert_eq!(outcome(&format!("HTTP/1.1 {status}"), Way::Direct), expected);
            assert_eq!(outcome(&format!("HTTP/1.1 {status}\r\nX-Road-Request-Hash: h"), Way::Gateway), expected);
            assert_eq!(outcome(&format!("HTTP/1.1 {status}"), Way::Gateway), UNCLEAR);
        }
        assert_eq!(outcome("HTTP/1.1 400\r\nX-Road-Error: Server.ServerProxy.NetworkError", Way::Gateway), OUTAGE);
    }

    #[test]
    fn a_faults_text_is_kept_apart_from_its_code() {
        let headers = [(header::ERROR, "Server.ClientProxy.InternalError".parse().unwrap())].into_iter().collect();
        let body = r#"{"message":"Illegal character in query at index 33: /r1/A/B/C/D/e?id=a|50612250001"}"#.into();
        let answer = Answer { status: StatusCode::BAD_REQUEST, headers, body, loss: None };
        let report =
            Report::read(&Ok(answer), Way::Gateway, Sent { is_call: true, ..Sent::default() }, SystemTime::UNIX_EPOCH);
        let stored = r#"{"code":"fault","fault":"Server.ClientProxy.InternalError","cause":"invalid_call"}"#;
        assert_eq!(report.failure.unwrap().to_stored().unwrap(), stored);
        assert!(report.reply.unwrap().ends_with("a|50612250001"));
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let wait =
            |seconds| Outcome::Outage { blame: Blame::Subscriber, retry_after: Some(Duration::from_secs(seconds)) };
        assert_eq!(outcome("HTTP/1.1 429\r\nRetry-After: 3", Way::Direct), wait(3));
        assert_eq!(outcome("HTTP/1.1 503\r\nRetry-After: Thu, 01 Jan 1970 00:01:00 GMT", Way::Direct), wait(60));
        assert_eq!(outcome("HTTP/1.1 503\r\nRetry-After: soon", Way::Direct), OUTAGE);
    }

    #[test]
    #[ignore = "needs the X-Road captures"]
    fn answers_recorded_from_real_proxies_are_read_rightly() {
        let recorded = |case: &std::path::Path| {
            outcome(&std::fs::read_to_string(case.join("4-consumer-got.http")).unwrap(), Way::Gateway)
        };
        let cases: Vec<_> = shared("xroad/captures/errors").read_dir().unwrap().map(Result::unwrap).collect();
        assert_eq!(cases.len(), 18);
        for case in cases {
            let expected = match &case.file_name().to_str().unwrap()[..2] {
                "09" | "13" => Outcome::Outage { blame: Blame::Gateway, retry_after: None },
                "10" | "11" | "12" | "14" => Outcome::Refused,
                "16" => UNCLEAR,
                _ => OUTAGE,
            };
            assert_eq!(recorded(&case.path()), expected, "{:?}", case.file_name());
        }
        for (case, expected) in [
            ("01-json-post", Outcome::Delivered),
            ("16-header-smallest-refused", Outcome::Declined),
            ("18-response-header-smallest-refused", UNCLEAR),
            ("39-provider-204", Outcome::Delivered),
            ("41-provider-500", OUTAGE),
            ("42-provider-302", OUTAGE),
            ("43-provider-sets-xroad-error", OUTAGE),
        ] {
            assert_eq!(recorded(&shared("xroad/captures/rest").join(case)), expected, "{case}");
        }
        let throttled = recorded(&shared("xroad/captures/rest/40-provider-429"));
        assert!(matches!(throttled, Outcome::Outage { retry_after: Some(_), .. }));
    }
}
