//! Reading what came back from an attempt.

use std::time::{Duration, SystemTime};

use bytesize::ByteSize;
use http::{Method, StatusCode, header::RETRY_AFTER};

use crate::{
    model::{
        call::{BODY_BYTES_MAX, Reply},
        excerpt,
    },
    outbound::{Answer, Unreachable},
    xroad::{Fault, FaultClass, header},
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    Subscriber,
    Gateway,
    Key,
    /// It may be the subscriber's fault, which is reason for an alarm but not for giving up.
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Direct,
    Gateway,
}

/// An outcome, and what the log and the subscriber are told of it.
#[derive(Debug)]
pub struct Report {
    pub outcome: Outcome,
    pub status: Option<u16>,
    /// Holds nothing that the subscriber wrote, so it may be kept and shown freely.
    pub error: Option<String>,
    pub fault: Option<Fault>,
    pub request_id: Option<String>,
    pub request_hash: Option<String>,
    /// The start of the subscriber's reply to an attempt that failed. It may quote the message.
    pub reply: Option<String>,
    /// All that came back from a call, whether from the provider or from a gateway.
    pub answer: Option<Reply>,
    /// The messages that an outlet took, of a batch that failed.
    pub arrived: Vec<crate::model::Sequence>,
}

impl Report {
    pub fn delivered() -> Self {
        Self { outcome: Outcome::Delivered, error: None, ..Self::outage(Blame::Unknown, "") }
    }

    /// `error` must quote nothing of the message.
    pub fn declined(error: impl ToString) -> Self {
        Self { outcome: Outcome::Declined, ..Self::outage(Blame::Unknown, error) }
    }

    pub fn outage(blame: Blame, error: impl ToString) -> Self {
        Self {
            outcome: Outcome::Outage { blame, retry_after: None },
            status: None,
            error: Some(error.to_string()),
            fault: None,
            request_id: None,
            request_hash: None,
            reply: None,
            answer: None,
            arrived: Vec::new(),
        }
    }

    pub fn blames_gateway(&self) -> bool {
        matches!(self.outcome, Outcome::Outage { blame: Blame::Gateway, .. })
    }

    pub fn read(result: &Result<Answer, Unreachable>, way: Way, now: SystemTime) -> Self {
        match (result, way) {
            // Only the subscriber's own answer has a request hash, whatever else it claims to be.
            (Ok(answer), Way::Gateway) if !answer.headers.contains_key(header::REQUEST_HASH) => {
                Self::of_gateway(answer)
            }
            (Ok(answer), _) => Self::of_subscriber(answer, way, now),
            (Err(error), Way::Direct) => Self::outage(Blame::Subscriber, error),
            (Err(error @ Unreachable::TimedOut(_)), Way::Gateway) => Self::outage(Blame::Unknown, error),
            (Err(error), Way::Gateway) => Self::outage(Blame::Gateway, format!("the room's Security Server: {error}")),
        }
    }

    /// To a call, any status but those that say "later" is the reply. A refusal of one that was to
    /// change something is also a dead letter, in case nobody looks at the reply.
    pub fn read_call(result: Result<Answer, Unreachable>, method: &Method, way: Way, now: SystemTime) -> Self {
        let report = Self::read(&result, way, now);
        let Ok(Answer { status, headers, body, loss }) = result else { return report };
        let is_providers = way == Way::Direct || headers.contains_key(header::REQUEST_HASH);
        let outcome = match status.as_u16() {
            _ if !is_providers && report.outcome == Outcome::Refused => Outcome::Declined,
            _ if !is_providers => report.outcome,
            408 | 429 | 500.. => report.outcome,
            // These may well be a bad deployment, which must not empty the queue.
            401 | 403..=405 if !method.is_safe() => Outcome::Refused,
            400.. if !method.is_safe() => Outcome::Declined,
            _ => Outcome::Delivered,
        };
        let answer = loss.map_or(Reply { status, headers, body, is_delivered: is_providers }, |loss| {
            let limit = ByteSize(BODY_BYTES_MAX as u64);
            let message =
                format!("the provider answered {status}, but its body was over {limit} or incomplete: {loss}");
            Reply {
                is_delivered: is_providers,
                ..Reply::failure(StatusCode::BAD_GATEWAY, "Server.ReplyLost", &message)
            }
        });
        let error = report.error.clone().filter(|_| outcome != Outcome::Delivered);
        Self { outcome, error, reply: None, answer: Some(answer), ..report }
    }

    fn of_subscriber(answer: &Answer, way: Way, now: SystemTime) -> Self {
        let outcome = match answer.status.as_u16() {
            200..=299 => Outcome::Delivered,
            400 | 409 | 413 | 415 | 422 => Outcome::Refused,
            410 => Outcome::Gone,
            _ => Outcome::Outage { blame: Blame::Subscriber, retry_after: retry_after(answer, now) },
        };
        let failed = outcome != Outcome::Delivered;
        let from_gateway = |name| answer.header(name).filter(|_| way == Way::Gateway).map(short);
        Self {
            outcome,
            status: Some(answer.status.as_u16()),
            error: failed.then(|| format!("the subscriber answered {}", answer.status)),
            fault: None,
            request_id: from_gateway(header::REQUEST_ID),
            request_hash: from_gateway(header::REQUEST_HASH),
            reply: (failed && !answer.body.is_empty()).then(|| excerpt(&answer.body, REPLY_BYTES_MAX)),
            answer: None,
            arrived: Vec::new(),
        }
    }

    /// The status says nothing here: a passing fault can come as 400, and a SOAP fault as 200.
    fn of_gateway(answer: &Answer) -> Self {
        let status = Some(answer.status.as_u16());
        let Some(fault) = answer.header(header::ERROR).map(|code| Fault::new(code, &answer.body)) else {
            let error = format!("a Security Server answered {} with no word from the subscriber", answer.status);
            return Self { status, ..Self::outage(Blame::Subscriber, error) };
        };
        let outcome = match fault.class() {
            FaultClass::Never => Outcome::Refused,
            FaultClass::OurGateway => Outcome::Outage { blame: Blame::Gateway, retry_after: None },
            FaultClass::Passing => Outcome::Outage { blame: Blame::Subscriber, retry_after: None },
        };
        // It may quote a call's path and query, which can name a person.
        let message = fault.message.split("/r1/").next().unwrap_or_default();
        let error = format!("{}: {}", short(&fault.code), short(message));
        Self { outcome, status, fault: Some(fault), ..Self::outage(Blame::Subscriber, error) }
    }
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
        Report::read(&Ok(answer), way, SystemTime::UNIX_EPOCH).outcome
    }

    #[test]
    fn a_status_counts_only_when_it_is_the_subscribers() {
        for (status, expected) in
            [(204, Outcome::Delivered), (422, Outcome::Refused), (410, Outcome::Gone), (404, OUTAGE)]
        {
            assert_eq!(outcome(&format!("HTTP/1.1 {status}"), Way::Direct), expected);
            assert_eq!(outcome(&format!("HTTP/1.1 {status}\r\nX-Road-Request-Hash: h"), Way::Gateway), expected);
            assert_eq!(outcome(&format!("HTTP/1.1 {status}"), Way::Gateway), OUTAGE);
        }
        assert_eq!(outcome("HTTP/1.1 400\r\nX-Road-Error: Server.ServerProxy.NetworkError", Way::Gateway), OUTAGE);
    }

    #[test]
    fn a_fault_that_quotes_a_query_is_kept_without_it() {
        let headers = [(header::ERROR, "Server.ClientProxy.InternalError".parse().unwrap())].into_iter().collect();
        let body = r#"{"message":"Illegal character in query at index 33: /r1/A/B/C/D/e?id=a|50612250001"}"#.into();
        let report = Report::of_gateway(&Answer { status: StatusCode::BAD_REQUEST, headers, body, loss: None });
        assert_eq!(report.error.unwrap(), "Server.ClientProxy.InternalError: Illegal character in query at index 33: ");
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
                _ => OUTAGE,
            };
            assert_eq!(recorded(&case.path()), expected, "{:?}", case.file_name());
        }
        for (case, expected) in [
            ("01-json-post", Outcome::Delivered),
            ("16-header-smallest-refused", OUTAGE),
            ("18-response-header-smallest-refused", OUTAGE),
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
