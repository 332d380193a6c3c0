//! The requests with which tools ask Apogee what Apache RocketMQ cannot tell.
