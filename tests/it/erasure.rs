//! Withdrawal and erasure reach every copy.
