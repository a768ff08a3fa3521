//! A failure in plain words: what it means, who must act, and how.

use super::Failure;
use crate::protocol::xroad::{Explanation, Party};

type Advice = (Party, &'static str, &'static str);

impl Failure {
    /// `None` for one that is only a sentence.
    pub fn explain(&self) -> Option<Explanation> {
        let (who, meaning, remedy) = match self {
            Self::Text(_) => return None,
            Self::Fault { cause, .. } => return Some(cause.explain()),
            Self::Answered { status } | Self::RoomAnswered { status, .. } => of_status(*status),
            Self::RefusedOnStream => (
                Party::Subscriber,
                "The subscriber's system refused the message.",
                "Find the cause in its log. Once that is fixed, replay the dead letter.",
            ),
            Self::Unreachable { .. } => (
                Party::Subscriber,
                "The subscriber's system is down, cannot be reached, or does not accept our TLS certificate.",
                "Start it, and check the firewall and both certificates. Delivery then resumes automatically.",
            ),
            Self::Untrusted => (
                Party::Operator,
                "The subscriber's system showed a TLS certificate that its [[client]] does not list.",
                "Run messageroom messages content ID to see the certificate. If it is the subscriber's, list it and reload.",
            ),
            Self::TimedOut { .. } | Self::TimedOutBeyondGateway { .. } | Self::CutShort => (
                Party::Subscriber,
                "The subscriber's system did not answer in time. It may have received the message all the same.",
                "Let it answer first and do its work afterwards. Delivery is retried automatically.",
            ),
            Self::AnswerTooLarge => (
                Party::Subscriber,
                "The subscriber's answer is too large for a Security Server. It has received the message, \
                 but we cannot tell whether it took it.",
                "Let it answer with a short or empty body. If it does, the message was too large: raise \
                 max-loggable-message-body-size on both Security Servers. Delivery is retried automatically.",
            ),
            Self::AnswerDropped => (
                Party::Subscriber,
                "The call ended without the subscriber's answer, though our Security Server works. That happens when \
                 an answer's headers are over about 7,700 bytes. The message may have arrived all the same.",
                "Let the subscriber's system answer with smaller headers. Delivery is retried automatically.",
            ),
            Self::NotRelayed { status: 400 | 413 | 414 | 431 } => (
                Party::Publisher,
                "Our Security Server, or a balancer in front of it, refuses this message's size, path or headers.",
                "Raise that limit and replay the dead letter, or send the message again in another form.",
            ),
            Self::NotRelayed { .. } => (
                Party::OurGateway,
                "Our Security Server works, but this call ended with neither a fault code nor the subscriber's answer.",
                "Look in its proxy's log, and in that of any balancer in front of it. The subscriber may be too slow \
                 for the balancer, or its answer's headers too large.",
            ),
            Self::GatewayUnreachable { .. } | Self::GatewayAnswered { .. } => (
                Party::OurGateway,
                "We cannot reach our own Security Server, which stops every delivery through it.",
                "Check that it is running, and any balancer in front of it; then run messageroom gateway check.",
            ),
            Self::GatewayUntrusted => (
                Party::Operator,
                "Our Security Server showed a TLS certificate that [gateway] does not list.",
                "Run messageroom gateway check, which names the certificate.",
            ),
            Self::NoRoute => (
                Party::Operator,
                "This server has no way to reach the subscriber.",
                "Add a [gateway] to the configuration, or a url to the subscriber's [[client]], and reload.",
            ),
            Self::NoSlot => (
                Party::Nobody,
                "Other calls took up all the slots.",
                "Delivery is retried automatically. If it goes on, raise max-in-flight under [gateway].",
            ),
            Self::SigningKey => (
                Party::Operator,
                "The room's signing key is unusable, which holds every delivery from the room.",
                "Read the room's key alarm, which gives the cause. Delivery resumes automatically once it is fixed.",
            ),
            Self::CannotCut => (
                Party::Publisher,
                "The subscriber may see only some fields. Either the body is not a JSON object or array, plain or in \
                 gzip, or it is a CloudEvent whose data the view looks for in the wrong place.",
                "Have the message published again as JSON. For a CloudEvent, first give the view both pointers, such \
                 as /date and /data/date. Then discard the dead letter.",
            ),
            Self::NoLongerAllowed => (
                Party::Operator,
                "The subscriber's terms no longer allow this message, so it was not sent again.",
                "Discard the dead letter, or widen the terms and replay it.",
            ),
            Self::Damaged => (
                Party::Operator,
                "The stored message failed its check, so it was not sent.",
                "Check the disk, and have the message published again; then discard the dead letter.",
            ),
            Self::DeadlinePassed => (
                Party::Publisher,
                "The call could not be delivered before the deadline that its sender set.",
                "Make the call again if it is still needed; then discard the dead letter.",
            ),
            Self::SkippedBySubscriber | Self::SkippedByOperator => (
                Party::Operator,
                "Someone chose to pass over this message, so that later ones could go.",
                "Replay it once the subscriber can take it, or discard it.",
            ),
            Self::Held => (
                Party::Subscriber,
                "An earlier message about the same person was refused, and the subscriber has asked to keep their order.",
                "Replay it if it is still kept. If not, publish it again and discard the dead letter.",
            ),
            Self::TooManyDeadLetters => (
                Party::Subscriber,
                "The next message would become a dead letter, but the subscription has as many as it may. So it waits.",
                "Fix the cause of the dead letters, then replay or discard them. Delivery then goes on by itself.",
            ),
            Self::SnapshotDeleted => (
                Party::Publisher,
                "The snapshot was deleted before the subscriber had taken all of it, so its first load is incomplete.",
                "Upload a snapshot, and seek the subscription to it.",
            ),
            Self::Expired => (
                Party::Publisher,
                "The message was removed at the end of its retention, before the subscriber had taken it.",
                "Publish it again if it is still needed; then discard the dead letter.",
            ),
        };
        Some(Explanation { meaning, who, remedy })
    }
}

fn of_status(status: u16) -> Advice {
    match status {
        400 | 409 | 415 | 422 => (
            Party::Subscriber,
            "The subscriber's system refused the message as not valid.",
            "Find the cause in its reply or its log. Once that is fixed, replay the dead letter.",
        ),
        413 => (
            Party::Subscriber,
            "The message is larger than the subscriber's system takes.",
            "Raise its limit on the size of a request, or lower the subscription's batch; then replay.",
        ),
        410 => (
            Party::Subscriber,
            "The subscriber's system said that it wants no more, so the subscription was suspended.",
            "If that was not meant, fix the system and resume the subscription.",
        ),
        401 | 403 => (
            Party::Subscriber,
            "The subscriber's system does not let the delivery in.",
            "Let it accept calls from the room, and check that it trusts the room's current signing key.",
        ),
        300..400 | 404 | 405 => (
            Party::Subscriber,
            "The subscriber's system takes no deliveries at this address.",
            "Correct the service's URL so that it leads straight to an endpoint that takes POST.",
        ),
        429 => (
            Party::Nobody,
            "The subscriber's system asked us to slow down.",
            "Delivery resumes automatically. If it keeps falling behind, the subscriber can ask for batches.",
        ),
        _ => (
            Party::Subscriber,
            "The subscriber's system was reached, but it failed or is out of service.",
            "Look in its log. Delivery resumes automatically once it is fixed.",
        ),
    }
}
