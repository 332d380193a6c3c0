//! `floor PORT FILE sync|async` reads frames, appends them, syncs if asked, and replies. It parses,
//! checks and indexes nothing, so a broker's cost above this one is its own doing.

use std::io::{self, Write};
use std::sync::Arc;
use std::{fs, thread};

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};

const OPAQUE: &[u8] = b"\"opaque\":";

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let [_, port, path, flush] = &Vec::from_iter(std::env::args())[..] else {
        return Err(io::Error::other("usage: floor PORT FILE sync|async"));
    };
    let listener = TcpListener::bind(format!("127.0.0.1:{port}")).await?;
    let (file, batch) = (Arc::new(fs::File::create(path)?), Arc::new(Mutex::new(Vec::new())));
    let (to_writer, mut unwritten) = mpsc::unbounded_channel::<oneshot::Sender<()>>();
    let (to_syncer, unsynced) = std::sync::mpsc::channel::<Vec<oneshot::Sender<()>>>();
    let (synced, mut waiting) = (file.clone(), Vec::new());
    thread::spawn(move || {
        while let Ok(mut waiting) = unsynced.recv() {
            waiting.extend(unsynced.try_iter().flatten());
            synced.sync_data()?;
            waiting.into_iter().for_each(|waiter| _ = waiter.send(()));
        }
        io::Result::Ok(())
    });
    let shared = batch.clone();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(stream, shared.clone(), to_writer.clone()));
        }
    });
    println!("boot success");
    // One write serves all connections that were ready.
    while unwritten.recv_many(&mut waiting, usize::MAX).await > 0 {
        (&*file).write_all(batch.lock().drain(..).as_slice())?;
        match flush == "sync" {
            true => to_syncer.send(std::mem::take(&mut waiting)).map_err(io::Error::other)?,
            false => waiting.drain(..).for_each(|waiter| _ = waiter.send(())),
        }
    }
    Ok(())
}

async fn serve(
    mut stream: TcpStream,
    batch: Arc<Mutex<Vec<u8>>>,
    to_writer: mpsc::UnboundedSender<oneshot::Sender<()>>,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (mut input, mut output) = (Vec::with_capacity(512 << 10), Vec::new());
    while stream.read_buf(&mut input).await? > 0 {
        let mut rest = &input[..];
        let length = |bytes: &[u8]| bytes.first_chunk().map(|it| u32::from_be_bytes(*it) as usize);
        while let Some((frame, more)) = length(rest).and_then(|it| rest.split_at_checked(4 + it)) {
            // The reply ends with the request's own last members, from its opaque on.
            let header = length(&frame[4..]).and_then(|it| frame.get(8..8 + it)).unwrap_or(&[]);
            let tail = &header[memchr::memmem::rfind(header, OPAQUE).unwrap_or(0)..];
            let (lead, bytes) = (br#"{"code":0,"flag":1,"#, tail.len() as u32 + 19);
            for part in [&(bytes + 4).to_be_bytes()[..], &bytes.to_be_bytes(), lead, tail] {
                output.extend_from_slice(part);
            }
            rest = more;
        }
        let whole = input.len() - rest.len();
        batch.lock().extend_from_slice(input.drain(..whole).as_slice());
        let (waiter, stored) = oneshot::channel();
        to_writer.send(waiter).map_err(io::Error::other)?;
        stored.await.map_err(io::Error::other)?;
        stream.write_all(output.drain(..).as_slice()).await?;
    }
    Ok(())
}
