//! Listening for TCP connections, in either IP family.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::Context;
use futures::Stream;
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};

const BACKLOG: i32 = 1024;

/// Binds `address`. `[::]` stands for every address of both families, or of IPv4 alone on a kernel without IPv6.
pub fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let bind = || {
        let everywhere = address.ip() == Ipv6Addr::UNSPECIFIED;
        let (socket, address) = match Socket::new(Domain::for_address(address), Type::STREAM, None)
        {
            Ok(socket) if everywhere => socket.set_only_v6(false).map(|()| (socket, address))?,
            Err(_) if everywhere => (
                Socket::new(Domain::IPV4, Type::STREAM, None)?,
                (Ipv4Addr::UNSPECIFIED, address.port()).into(),
            ),
            socket => (socket?, address),
        };
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        io::Result::Ok(socket)
    };
    bind()
        .and_then(|socket| TcpListener::from_std(socket.into()))
        .with_context(|| format!("cannot listen on {address}"))
}

/// Accepts connections for ever. After an error, such as running out of file descriptors, it waits and tries again.
pub fn connections(listener: TcpListener) -> impl Stream<Item = TcpStream> + Send {
    futures::stream::unfold(listener, |listener| async {
        loop {
            match listener
                .accept()
                .await
                .and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream))
            {
                Ok(stream) => return Some((stream, listener)),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    })
}
