//! Makes the machine's own name resolve in a job, as MPI and torch need.

use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs};

use itertools::Itertools;

pub fn machine_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Lists the entries that a job on the host's network needs beyond `hosts`, the text of `/etc/hosts`.
/// The machine may know its name from systemd or LDAP, which an image cannot ask.
pub fn missing_hosts(hosts: &str) -> Vec<(String, IpAddr)> {
    let entries = hosts.lines().filter_map(|line| line.split('#').next());
    let listed = entries.flat_map(|entry| entry.split_whitespace().skip(1)).collect_vec();
    let is_missing = |name: &String| !listed.iter().any(|listed| listed.eq_ignore_ascii_case(name));
    let names = ["localhost".to_owned(), machine_name()].into_iter().dedup().filter(is_missing);
    names.map(|name| (name.clone(), address_of(&name))).collect()
}

/// Other nodes of a cluster connect to the address, so loopback is only the last resort.
fn address_of(name: &str) -> IpAddr {
    let found = (name, 0).to_socket_addrs().into_iter().flatten().map(|socket| socket.ip());
    let usable =
        found.filter(|address| !matches!(address, IpAddr::V6(address) if address.is_unicast_link_local()));
    usable.min_by_key(IpAddr::is_ipv6).unwrap_or(Ipv4Addr::LOCALHOST.into())
}
