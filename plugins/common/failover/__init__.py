"""The failover protocol. Its invariant: a start is frozen or dead before its job is requeued."""
