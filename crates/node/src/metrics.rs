//! What a node counts.
