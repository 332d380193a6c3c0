//! What a node can tell an operator about messages, groups and its own health.
