//! What a broker has said on one connection: which product it is, and why it ended something.

use std::{fmt::Display, sync::OnceLock};

use fe2o3_amqp::types::{
    definitions::{self, AmqpError, ErrorCondition},
    performatives::{Close, Detach, End, Performative},
    primitives::Value,
};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::{ANSWER_WAIT, unavailable};
use crate::delivery::Unavailable;

/// AMQP leaves the meaning of an address to the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Product {
    Artemis,
    RabbitMq,
    Other,
}

#[derive(Debug, Default)]
pub struct Heard {
    /// A broker's own words may quote a message, so only `check`, which moves none, shows them.
    is_check: bool,
    product: OnceLock<Product>,
    complaint: Mutex<Option<definitions::Error>>,
}

impl Heard {
    pub fn new(is_check: bool) -> Self {
        Self { is_check, ..Self::default() }
    }

    pub fn note(&self, performative: Performative) {
        match performative {
            Performative::Open(open) => {
                let product = match open.properties.unwrap_or_default().get("product") {
                    Some(Value::String(name)) if name.contains("artemis") => Product::Artemis,
                    Some(Value::String(name)) if name.contains("RabbitMQ") => Product::RabbitMq,
                    _ => Product::Other,
                };
                self.product.get_or_init(|| product);
            }
            Performative::Detach(Detach { error: Some(error), .. })
            | Performative::End(End { error: Some(error) })
            | Performative::Close(Close { error: Some(error) }) => *self.complaint.lock() = Some(error),
            _ => {}
        }
    }

    pub fn product(&self) -> Product {
        self.product.get().copied().unwrap_or(Product::Other)
    }

    /// Whether the last complaint was this one. If so, it counts as dealt with.
    pub fn take(&self, condition: AmqpError) -> bool {
        let condition = ErrorCondition::AmqpError(condition);
        self.complaint.lock().take_if(|error| error.condition == condition).is_some()
    }

    pub fn forget(&self) {
        *self.complaint.lock() = None;
    }

    /// The client's error repeats the broker's complaint, so it is shown only if there was none.
    pub fn explain(&self, error: impl Display) -> Unavailable {
        match &*self.complaint.lock() {
            None => unavailable(error),
            Some(complaint) => {
                let words = match &complaint.description {
                    Some(description) if self.is_check => format!(": {description}"),
                    Some(_) => "; `messageroom check` or the broker's log may say more".into(),
                    None => String::new(),
                };
                unavailable(format!("the broker answered {}{words}", condition_name(&complaint.condition)))
            }
        }
    }

    pub async fn answered<T, E: Display>(&self, call: impl Future<Output = Result<T, E>>) -> Result<T, Unavailable> {
        let answer = timeout(ANSWER_WAIT, call).await.map_err(|_| unavailable("the broker does not answer"))?;
        answer.map_err(|error| self.explain(error))
    }
}

/// Only the standard's conditions are named, since any other is the broker's own text.
pub fn condition_name(condition: &ErrorCondition) -> String {
    match condition {
        ErrorCondition::AmqpError(error) => format!("{error:?}"),
        ErrorCondition::ConnectionError(error) => format!("{error:?}"),
        ErrorCondition::SessionError(error) => format!("{error:?}"),
        ErrorCondition::LinkError(error) => format!("{error:?}"),
        ErrorCondition::Custom(_) => "an error of its own".into(),
    }
}
