//! Each end proves that it has the group's secret, without showing it.

use std::io;
use std::time::Duration;

use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::wire::Line;
use crate::{Config, Stream};

const GREETING: [u8; 8] = *b"APOGEEP1";
const NONCE_BYTES: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(3);

pub async fn dial(config: &Config, address: &str) -> io::Result<Line> {
    let connect = async { shake((config.dial)(address.into()).await?, &config.secret, true).await };
    timeout(TIMEOUT, connect).await?
}

pub async fn accept(config: &Config, stream: Stream) -> io::Result<Line> {
    timeout(TIMEOUT, shake(stream, &config.secret, false)).await?
}

/// The caller proves itself first, so a stranger who dials learns nothing that depends on the secret.
async fn shake(mut stream: Stream, secret: &[u8], is_caller: bool) -> io::Result<Line> {
    let mut own = [0; NONCE_BYTES];
    SystemRandom::new().fill(&mut own).map_err(|_| io::Error::other("no random numbers"))?;
    send(&mut stream, &[&GREETING[..], &own].concat()).await?;
    if read(&mut stream).await? != GREETING {
        return Err(io::Error::other("the other end is no replication port of Apogee"));
    }
    let other: [u8; NONCE_BYTES] = read(&mut stream).await?;

    let key = hmac::Key::new(hmac::HMAC_SHA256, secret);
    let proof = hmac::sign(&key, &[&[u8::from(is_caller)][..], &own, &other].concat());
    if is_caller {
        send(&mut stream, proof.as_ref()).await?;
    }
    let shown: [u8; 32] = read(&mut stream).await?;
    let is_peer = hmac::verify(&key, &[&[u8::from(!is_caller)][..], &other, &own].concat(), &shown);
    if !is_caller {
        // Zeros let a caller with the wrong secret name the cause.
        send(&mut stream, if is_peer.is_ok() { proof.as_ref() } else { &[0; 32] }).await?;
    }
    let wrong = |_| {
        io::Error::new(io::ErrorKind::PermissionDenied, "the two ends have different peer secrets")
    };
    is_peer.map(|()| Line::new(stream)).map_err(wrong)
}

async fn send(stream: &mut Stream, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

async fn read<const BYTES: usize>(stream: &mut Stream) -> io::Result<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    stream.read_exact(&mut bytes).await.map(|_| bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_equal_secrets_pass() {
        for (ours, theirs, passes) in
            [("a", "a", true), ("", "", true), ("a", "b", false), ("", "a", false)]
        {
            let (near, far) = tokio::io::duplex(1024);
            let (caller, called) = tokio::join!(
                shake(Box::new(near), ours.as_bytes(), true),
                shake(Box::new(far), theirs.as_bytes(), false)
            );
            let expected = (!passes).then_some(io::ErrorKind::PermissionDenied);
            assert_eq!(
                [caller, called].map(|end| end.err().map(|error| error.kind())),
                [expected; 2]
            );
        }
    }
}
