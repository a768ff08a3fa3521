//! What the server tells its operator: alarms and metrics.

pub mod alarms;
pub mod metrics;
