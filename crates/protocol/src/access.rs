//! Signatures, and the requests that manage users and rights.
