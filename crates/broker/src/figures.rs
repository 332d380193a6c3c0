//! Figures about topics, groups and the broker, for tools and metrics.
