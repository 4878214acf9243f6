//! A TCP proxy in front of each member, so that links can be partitioned without root.
//!
//! The replica set's config names the proxies. A connection's handshake identifies its sender: a member gives its real
//! port, and a client its application name. Any other connection is never affected. A silent partition buffers bytes,
//! as TCP does while packets are lost.

use mongodb::bson::RawDocument;
use splitvote_checker::simulation::{LinkState, Links};
use stateright::actor::Id;
use std::collections::HashMap;
use std::io::{ErrorKind, Result};
use std::net::{Ipv4Addr, SocketAddr};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

/// The maximum size of a connection's first message.
const MAX_HANDSHAKE_BYTES: usize = 1 << 16;

const OP_QUERY: i32 = 2004;

/// A network link as `[sender, recipient]`. The sender is `None` if it is unknown.
type Link = [Option<Id>; 2];

#[derive(Default)]
struct NetworkState {
    /// The actors, keyed by the port or application name in their handshake.
    names: HashMap<String, Id>,
    faulty_links: HashMap<Link, LinkState>,
}

/// The proxies of a replica set. Dropping this value stops the proxies.
#[derive(Default)]
pub(super) struct Network {
    state: watch::Sender<NetworkState>,
    proxies: JoinSet<()>,
}

impl Network {
    /// Attributes connections whose handshake has `name` to `actor`.
    pub fn register_actor(&self, name: String, actor: Id) {
        self.state.send_modify(|state| _ = state.names.insert(name, actor));
    }

    /// Starts a proxy for `member`, which listens on `upstream`, and returns the proxy's address.
    pub async fn start_proxy(&mut self, member: Id, upstream: SocketAddr) -> Result<SocketAddr> {
        self.register_actor(upstream.port().to_string(), member);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, state) = (listener.local_addr()?, self.state.subscribe());
        self.proxies.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                match listener.accept().await {
                    Ok((caller, _)) => _ = connections.spawn(relay_connection(caller, member, upstream, state.clone())),
                    Err(_) => tokio::time::sleep(super::POLL_INTERVAL).await,
                }
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(address)
    }

    /// Sets the state of `links`. Any `link_state` other than healthy or closed buffers the traffic.
    pub fn set_link_state(&self, links: Links, link_state: &LinkState) {
        let updates = links.iter().map(|(from, to)| ([Some(from), Some(to)], link_state.clone()));
        self.state.send_modify(|state| {
            state.faulty_links.extend(updates);
            state.faulty_links.retain(|_, link_state| *link_state != LinkState::Healthy);
        });
    }

    pub fn heal_links(&self) {
        self.state.send_modify(|state| state.faulty_links.clear());
    }
}

/// Returns the port or application name that identifies the sender of the `hello` in `message`.
fn parse_sender(message: &[u8]) -> Option<&str> {
    let read_i32 = |at: usize| Some(i32::from_le_bytes(*message.get(at..)?.first_chunk()?));
    // After the header and the flags, OP_QUERY has a collection name and two integers, and OP_MSG has one byte.
    let start = if read_i32(12)? == OP_QUERY { 20 + b"admin.$cmd\0".len() + 8 } else { 21 };
    let hello = RawDocument::from_bytes(message.get(start..)?.get(..read_i32(start)?.try_into().ok()?)?).ok()?;
    match hello.get_str("hostInfo") {
        Ok(host) => host.rsplit(':').next(),
        Err(_) => hello.get_document("client").ok()?.get_document("application").ok()?.get_str("name").ok(),
    }
}

async fn relay_connection(
    mut caller: TcpStream,
    member: Id,
    upstream: SocketAddr,
    state: watch::Receiver<NetworkState>,
) -> Result<()> {
    let length = caller.read_u32_le().await?;
    if !(16..=MAX_HANDSHAKE_BYTES).contains(&(length as usize)) {
        return Err(ErrorKind::InvalidData.into());
    }
    let mut handshake = length.to_le_bytes().to_vec();
    handshake.resize(length as usize, 0);
    caller.read_exact(&mut handshake[4..]).await?;
    let sender = parse_sender(&handshake).and_then(|name| state.borrow().names.get(name).copied());
    let (inbound, outbound) = ([sender, Some(member)], [Some(member), sender]);

    let is_closed = |state: &NetworkState| {
        [inbound, outbound].iter().any(|link| state.faulty_links.get(link) == Some(&LinkState::Closed))
    };
    let traffic = async {
        wait_until(&state, |state| !state.faulty_links.contains_key(&inbound)).await;
        let mut server = TcpStream::connect(upstream).await?;
        [&caller, &server].into_iter().try_for_each(|stream| stream.set_nodelay(true))?;
        server.write_all(&handshake).await?;
        let ((from_caller, to_caller), (from_server, to_server)) = (caller.split(), server.split());
        tokio::select! {
            result = forward_stream(from_caller, to_server, inbound, &state) => result,
            result = forward_stream(from_server, to_caller, outbound, &state) => result,
        }
    };
    tokio::select! {
        biased;
        () = wait_until(&state, is_closed) => Ok(()),
        result = traffic => result,
    }
}

/// Copies bytes from `from` to `to`, and pauses while `link` is faulty. The end of the stream is delayed in the same
/// way.
async fn forward_stream(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    link: Link,
    state: &watch::Receiver<NetworkState>,
) -> Result<()> {
    let mut bytes = vec![0; 1 << 14];
    loop {
        let length = from.read(&mut bytes).await.unwrap_or(0);
        wait_until(state, |state| !state.faulty_links.contains_key(&link)).await;
        if length == 0 {
            return Ok(());
        }
        to.write_all(&bytes[..length]).await?;
    }
}

async fn wait_until(state: &watch::Receiver<NetworkState>, predicate: impl Fn(&NetworkState) -> bool) {
    _ = state.clone().wait_for(predicate).await;
}

#[cfg(test)]
mod tests {
    use super::*;
    use mongodb::bson::{Document, doc};
    use splitvote_checker::simulation::ActorSet;
    use std::time::Duration;

    fn encode_message(hello: Document) -> Vec<u8> {
        let body = hello.to_vec().unwrap();
        let header = [21 + body.len() as i32, 1, 0, 2013, 0].map(i32::to_le_bytes).concat();
        [&header[..], &[0], &body].concat()
    }

    /// Connects through `proxy` and completes the handshake. Returns the client's stream and the server's.
    async fn connect_through_proxy(proxy: SocketAddr, server: &TcpListener, hello: Document) -> [TcpStream; 2] {
        let (mut caller, handshake) = (TcpStream::connect(proxy).await.unwrap(), encode_message(hello));
        caller.write_all(&handshake).await.unwrap();
        let (mut accepted, mut received) = (server.accept().await.unwrap().0, vec![0; handshake.len()]);
        accepted.read_exact(&mut received).await.unwrap();
        assert_eq!(received, handshake);
        [caller, accepted]
    }

    #[tokio::test]
    async fn a_partition_buffers_or_closes_only_the_links_that_it_names() {
        let (server, mut network) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap(), Network::default());
        let proxy = network.start_proxy(0.into(), server.local_addr().unwrap()).await.unwrap();
        network.register_actor("7".into(), 1.into());
        network.register_actor("c1".into(), 2.into());
        let mut member = connect_through_proxy(proxy, &server, doc! { "hello": 1, "hostInfo": "box:7" }).await;
        let mut client =
            connect_through_proxy(proxy, &server, doc! { "hello": 1, "client": { "application": { "name": "c1" } } })
                .await;
        let mut other = connect_through_proxy(proxy, &server, doc! { "hello": 1 }).await;
        let links =
            |to: usize| Links { from: ActorSet::from_iter([0]), to: ActorSet::from_iter([to]), is_bidirectional: true };

        network.set_link_state(links(1), &LinkState::Buffering);
        network.set_link_state(links(2), &LinkState::Closed);
        member[1].write_u8(1).await.unwrap();
        other[1].write_u8(2).await.unwrap();
        assert_eq!(other[0].read_u8().await.unwrap(), 2);
        assert!(client[0].read_u8().await.is_err());
        assert!(tokio::time::timeout(Duration::from_millis(100), member[0].read_u8()).await.is_err());
        network.heal_links();
        assert_eq!(member[0].read_u8().await.unwrap(), 1);
    }
}
