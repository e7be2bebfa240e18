//! A session's published ports: sockets on the host's loopback that lead to its commands.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use palier_api::v1;
use palier_sandbox::listeners::SocketTable;
use palier_store::{Event, EventOutcome, Kind};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::state::Session;
use crate::limits;
use crate::shell::user_of;
use crate::sync::lock;

impl Session {
    /// Publishes `port` at `host_port`, or else at the same number or a free one. It gives the number on the host.
    pub fn publish(self: &Arc<Self>, port: u16, host_port: Option<u16>, by: &str) -> io::Result<u16> {
        let mut published = lock(&self.published);
        match published.get(&port) {
            Some((now, _)) if host_port.is_none_or(|wanted| wanted == *now) => return Ok(*now),
            // There the port is on the host already, and a socket of the daemon's would be in the command's way.
            _ if self.executor.shares_loopback() && host_port.is_none_or(|wanted| wanted == port) => return Ok(port),
            None if published.len() >= limits::PUBLISHED_PORTS => {
                return Err(io::Error::other(format!("a session can publish {} ports", limits::PUBLISHED_PORTS)));
            }
            _ => {}
        }
        let bind = |port| std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let listener = host_port.map_or_else(|| bind(port).or_else(|_| bind(0)), bind)?;
        listener.set_nonblocking(true)?;
        let (number, listener) = (listener.local_addr()?.port(), TcpListener::from_std(listener)?);
        let ending = self.closing.child_token();
        self.tasks.spawn(Arc::clone(self).serve_port(listener, SocketTable::open()?, port, ending.clone()));
        published.insert(port, (number, ending.drop_guard()));
        self.record_port(port, number, EventOutcome::Granted, by);
        Ok(number)
    }

    /// Says whether the port was published.
    pub fn unpublish(&self, port: u16, by: &str) -> bool {
        let removed = lock(&self.published).remove(&port);
        removed.map(|(number, _)| self.record_port(port, number, EventOutcome::Revoked, by)).is_some()
    }

    /// The ports on which its commands listen, and those that are published.
    pub async fn ports(&self) -> io::Result<Vec<v1::Port>> {
        let mut ports = BTreeMap::new();
        let new = |port: u16| v1::Port { session_id: self.id().to_owned(), port: port.into(), ..v1::Port::default() };
        for listener in self.executor.listeners().await? {
            let (port, program) = (listener.address.port(), format!("{:.64}", listener.program));
            let host_port = self.executor.shares_loopback().then_some(port.into());
            ports.insert(port, v1::Port { listening: true, program, host_port, ..new(port) });
        }
        for (port, (number, _)) in lock(&self.published).iter() {
            ports.entry(*port).or_insert_with(|| new(*port)).host_port = Some((*number).into());
        }
        Ok(ports.into_values().collect())
    }

    async fn serve_port(
        self: Arc<Self>,
        listener: TcpListener,
        table: SocketTable,
        port: u16,
        ending: CancellationToken,
    ) {
        // Root is let in since it can reach the port anyway, and forwards it under WSL and in virtual machines.
        let users = [Some(rustix::process::geteuid().as_raw()), Some(0)];
        let mut connections = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                () = ending.cancelled() => return connections.shutdown().await,
                Some(_) = connections.join_next() => continue,
                accepted = listener.accept(), if connections.len() < limits::PORT_CONNECTIONS => accepted,
            };
            match accepted {
                Ok((mut client, _)) if users.contains(&user_of(&table, &client)) => {
                    let (session, _) = (Arc::clone(&self), client.set_nodelay(true));
                    connections.spawn(async move {
                        let _in_use = session.begin_use();
                        session.executor.relay(&mut client, port).await
                    });
                }
                Ok(_) => {}
                // Most likely the daemon is out of descriptors.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }

    fn record_port(&self, port: u16, number: u16, outcome: EventOutcome, by: &str) {
        let subject = format!("port {port}, published at localhost:{number}");
        self.journal.record(Event {
            subject,
            outcome: outcome.into(),
            by: by.into(),
            ..self.journal.event(Kind::Grant)
        });
    }
}
