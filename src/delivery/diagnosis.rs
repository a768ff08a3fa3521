//! Finding the cause of a failed call. No clock, no I/O.

use http::StatusCode;

use crate::{
    model::{Blame, Code, Failure, Interval},
    net::outbound::{Answer, Unreachable},
    protocol::xroad::{Fault, FaultCause, header},
};

/// Security Servers log 10 MiB by default, and none is of any use that refuses this much.
const SURELY_LOGGABLE_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Direct,
    Gateway,
}

impl Way {
    /// Through a gateway, only the subscriber's own answer has a request hash, whatever else it claims to be.
    pub fn is_subscribers(self, answer: &Answer) -> bool {
        self == Self::Direct || answer.headers.contains_key(header::REQUEST_HASH)
    }
}

/// What we know of the request, which tells apart causes that a gateway reports alike.
#[derive(Clone, Copy, Default)]
pub struct Sent {
    pub body_bytes: usize,
    pub is_call: bool,
    /// A call that X-Road is known to refuse.
    pub is_uncarriable: bool,
}

/// `None` for a success.
pub fn diagnose(result: &Result<Answer, Unreachable>, way: Way, sent: Sent) -> Option<Failure> {
    Some(match (result, way) {
        (Ok(answer), _) if way.is_subscribers(answer) => {
            return (!answer.status.is_success()).then(|| Failure::Answered { status: answer.status.as_u16() });
        }
        (Ok(answer), _) => of_gateway(answer, sent),
        (Err(error), Way::Direct) if error.is_untrusted() => Failure::Untrusted,
        (Err(Unreachable::TimedOut(after)), Way::Direct) => Failure::TimedOut { after: Interval(*after) },
        (Err(error), Way::Direct) => Failure::Unreachable { cause: error.to_string() },
        (Err(error @ Unreachable::Connect(_)), Way::Gateway) => gateway_unreachable(error),
        (Err(Unreachable::Broken(_)), Way::Gateway) => Failure::AnswerDropped,
        (Err(Unreachable::TimedOut(after)), Way::Gateway) => Failure::TimedOutBeyondGateway { after: Interval(*after) },
    })
}

fn gateway_unreachable(error: &Unreachable) -> Failure {
    if error.is_untrusted() {
        Failure::GatewayUntrusted
    } else {
        Failure::GatewayUnreachable { cause: error.to_string() }
    }
}

/// The fault in an answer that is not the subscriber's.
pub fn fault_in(answer: &Answer) -> Option<Fault> {
    answer.header(header::ERROR).map(|code| Fault::new(code, &answer.body))
}

/// The status says nothing beside a fault: one that passes can come as 400.
fn of_gateway(answer: &Answer, sent: Sent) -> Failure {
    let Some(fault) = fault_in(answer) else {
        let status = answer.status.as_u16();
        return match answer.status {
            StatusCode::BAD_REQUEST if sent.is_uncarriable => {
                Failure::Fault { fault: None, cause: FaultCause::InvalidCall }
            }
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Failure::GatewayAnswered { status },
            _ => Failure::NotRelayed { status },
        };
    };
    let cause = match fault.cause() {
        FaultCause::TooLargeForOurs | FaultCause::TooLargeForTheirs if sent.body_bytes <= SURELY_LOGGABLE_BYTES => {
            return Failure::AnswerTooLarge;
        }
        // A path with `..` in it is refused as if an access right were missing.
        FaultCause::AccessDenied | FaultCause::Unexplained | FaultCause::TheirsFailing if sent.is_uncarriable => {
            FaultCause::InvalidCall
        }
        // A delivery has no path of its own, so the service's URL is what is wrong.
        FaultCause::InvalidCall if !sent.is_call => FaultCause::TheirsFailing,
        cause => cause,
    };
    Failure::Fault { fault: Code::new(&fault.code), cause }
}

/// Whether a broken gateway and one odd message or subscriber would both fail in this way.
pub fn needs_probe(failure: &Failure) -> bool {
    matches!(
        failure,
        Failure::AnswerDropped
            | Failure::TimedOutBeyondGateway { .. }
            | Failure::NotRelayed { .. }
            | Failure::Fault { cause: FaultCause::Unexplained, .. }
    )
}

/// Settles such a failure by a call that involves neither the message nor the subscriber.
pub fn with_probe(failure: Failure, probe: &Result<Answer, Unreachable>) -> Failure {
    let answer = match probe {
        Ok(answer) => answer,
        Err(error) => return gateway_unreachable(error),
    };
    let probed = (!Way::Gateway.is_subscribers(answer)).then(|| of_gateway(answer, Sent::default()));
    match (failure, probed) {
        (_, Some(probed)) if probed.blame() == Blame::Gateway => probed,
        (_, Some(Failure::NotRelayed { status: status @ (502 | 504) })) => Failure::GatewayAnswered { status },
        (Failure::NotRelayed { status }, Some(Failure::NotRelayed { status: again }))
            if status / 100 == again / 100 =>
        {
            Failure::GatewayAnswered { status }
        }
        (_, Some(Failure::Fault { fault, cause: FaultCause::Unexplained })) => {
            Failure::Fault { fault, cause: FaultCause::OursFailing }
        }
        // Older releases answer so where 7.8 closes the connection.
        (Failure::NotRelayed { status: 500 }, _) => Failure::AnswerDropped,
        (failure, _) => failure,
    }
}
