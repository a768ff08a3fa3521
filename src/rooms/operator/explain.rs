//! A delivery's error in plain words.

use crate::xroad::{Explanation, Fault, Party};

/// Reads the text that `delivery` stores, so that it also serves for old records and dead letters.
pub fn explain(error: &str) -> Option<Explanation> {
    use Party::*;
    let begins = |text| error.starts_with(text);
    let status = error.strip_prefix("the subscriber answered ").and_then(|rest| rest.get(..3)?.parse::<u16>().ok());
    let (who, meaning, remedy) = match status {
        Some(400 | 409 | 415 | 422) => (
            Subscriber,
            "The subscriber's system refused the message as not valid.",
            "Find the cause in its reply or its log. Once that is mended, replay the dead letter.",
        ),
        Some(413) => (
            Subscriber,
            "The message is larger than the subscriber's system takes.",
            "Raise its limit on the size of a request, or lower the subscription's batch; then replay.",
        ),
        Some(410) => (
            Subscriber,
            "The subscriber's system said that it wants no more, so the subscription was suspended.",
            "If that was not meant, mend the system and resume the subscription.",
        ),
        Some(401 | 403) => (
            Subscriber,
            "The subscriber's system does not let the delivery in.",
            "Let it accept calls from the room, and check that it trusts the room's current signing key.",
        ),
        Some(300..400 | 404 | 405) => (
            Subscriber,
            "The subscriber's system takes no deliveries at this address.",
            "Correct the service's URL so that it leads straight to an endpoint that takes POST.",
        ),
        Some(429) => (
            Nobody,
            "The subscriber's system asked us to slow down.",
            "Delivery goes on by itself. If it keeps falling behind, the subscriber can ask for batches.",
        ),
        Some(_) => (
            Subscriber,
            "The subscriber's system was reached, but it failed or is out of service.",
            "Look in its log. Delivery goes on by itself once it is mended.",
        ),
        None if begins("the room's Security Server") => (
            OurGateway,
            "We cannot reach our own Security Server, which stops every delivery through it.",
            "Check that it is running, then run messageroom gateway check.",
        ),
        None if begins("cannot connect") || begins("the call broke off") => (
            Subscriber,
            "The subscriber's system is down, cannot be reached, or does not accept our TLS certificate.",
            "Start it, and check the firewall and both certificates. Delivery then goes on by itself.",
        ),
        None if begins("no answer within") || begins("no prompt answer") => (
            Subscriber,
            "The subscriber's system did not answer in time. It may have received the message all the same.",
            "Let it answer first and do its work afterwards. Delivery is retried by itself.",
        ),
        None if begins("a Security Server answered") => (
            OurGateway,
            "A Security Server refused the call before it reached the subscriber, and gave no fault code.",
            "Look in the proxy's log on both Security Servers; headers that are too large are the usual cause.",
        ),
        None if begins("this server has neither") => (
            Operator,
            "This server has no way to reach the subscriber.",
            "Add a [gateway] to the configuration, or a url to the subscriber's [[client]], and reload.",
        ),
        None if begins("skipped by") => (
            Operator,
            "Someone chose to pass over this message, so that later ones could go.",
            "Replay it once the subscriber can take it, or discard it.",
        ),
        None if begins("passed the room's retention") => (
            Publisher,
            "The message was removed at the end of its retention, before the subscriber had taken it.",
            "Publish it again if it is still needed; then discard the dead letter.",
        ),
        None if begins("its deadline passed") => (
            Publisher,
            "The call could not be delivered before the deadline that its sender set.",
            "Make the call again if it is still needed; then discard the dead letter.",
        ),
        None => {
            let (code, message) = error.split_once(": ")?;
            return Fault { code: code.into(), message: message.into() }.explain();
        }
    };
    Some(Explanation { meaning, who, remedy })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_error_is_laid_at_the_right_door() {
        for (error, who) in [
            ("the subscriber answered 503 Service Unavailable", Some(Party::Subscriber)),
            ("the subscriber answered 429 Too Many Requests", Some(Party::Nobody)),
            ("the room's Security Server: cannot connect: refused", Some(Party::OurGateway)),
            ("Server.ServerProxy.AccessDenied: Request is not allowed", Some(Party::TheirGateway)),
            ("server.clientproxy.io_error: Cannot time-stamp messages", Some(Party::OurGateway)),
            ("the subscriber answered ää", None),
            ("something new: entirely", None),
        ] {
            assert_eq!(explain(error).map(|explanation| explanation.who), who, "{error}");
        }
    }
}
