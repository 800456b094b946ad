//! Publishes the ports of a job that uses this machine's own network.

use std::io;
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;

use anyhow::{Context, Result};
use itertools::Itertools;

use crate::runner::job::port::Port;

/// A port is already open under its own number. Any other number is relayed until this program ends.
pub fn publish(ports: &[Port]) -> Result<()> {
    for Port { address, outside, inside, .. } in ports {
        let Some(outside) = outside.clone().filter(|outside| !outside.contains(inside)) else { continue };
        let address = address.unwrap_or(Ipv4Addr::UNSPECIFIED.into());
        let choices = outside.map(|port| SocketAddr::new(address, port)).collect_vec();
        let listener = TcpListener::bind(&choices[..])
            .with_context(|| format!("cannot listen on {}; choose another port", choices[0]))?;
        let inside = *inside;
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                thread::spawn(move || relay(&client, inside));
            }
        });
    }
    Ok(())
}

fn relay(client: &TcpStream, port: u16) -> io::Result<()> {
    let server = TcpStream::connect(("localhost", port))?;
    let copy = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = to.set_nodelay(true).and_then(|()| io::copy(&mut from, &mut to));
        to.shutdown(Shutdown::Write)
    };
    thread::scope(|scope| {
        scope.spawn(|| copy(client, &server));
        copy(&server, client)
    })
}
