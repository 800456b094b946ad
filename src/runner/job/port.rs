//! `-p`, spelt as Docker spells it.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};

use crate::util::Exit;

/// A job's port that is to be reached from outside.
#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    /// `None` means every address of this machine.
    pub address: Option<IpAddr>,
    /// The first free port of the range is used. `None` means any port.
    pub outside: Option<RangeInclusive<u16>>,
    pub inside: u16,
    /// The protocol is `tcp`, `udp` or `sctp`.
    pub protocol: String,
}

impl Port {
    /// Refuses a mapping that cannot work when the job's servers listen on this machine's own network.
    pub fn check_on_host_network(&self, relays_tcp: bool, alternative: &str) -> Result<()> {
        let Self { address, outside, inside, protocol } = self;
        let number =
            outside.as_ref().filter(|ports| !ports.contains(inside)).map_or(*inside, |ports| *ports.start());
        let (problem, place) = match address.filter(|address| !address.is_unspecified()) {
            Some(address) => {
                (format!("keep port {inside} to {address}"), SocketAddr::new(address, number).to_string())
            }
            None if number == *inside || relays_tcp && protocol == "tcp" => return Ok(()),
            None => (format!("give {protocol} port {inside} another number"), format!("port {number}")),
        };
        bail!(Exit::Usage(format!(
            "the command uses this machine's network, so -p cannot {problem}; \
             leave out -p and have the server itself listen on {place}, or {alternative}"
        )))
    }
}

/// Parses `[[ADDRESS:][HOST]:]CONTAINER[/PROTOCOL]`, where each port may be a range.
#[derive(Clone, Debug)]
pub struct Ports(pub Vec<Port>);

impl FromStr for Ports {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (text, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
        let protocol = protocol.to_lowercase();
        ensure!(["tcp", "udp", "sctp"].contains(&protocol.as_str()), "the protocol is tcp, udp or sctp");
        let mut parts = text.rsplitn(3, ':');
        let inside = range(parts.next().unwrap_or_default())?;
        let outside = parts.next().filter(|ports| !matches!(*ports, "" | "0")).map(range).transpose()?;
        let address = parts.next().filter(|address| !address.is_empty()).map(|address| {
            let parsed = address.trim_matches(['[', ']']).parse().ok();
            parsed.with_context(|| format!("`{address}` is no IP address"))
        });
        let (address, count) = (address.transpose()?, inside.len());
        ensure!(
            count == 1 || outside.as_ref().is_none_or(|outside| outside.len() == count),
            "the two ranges must be of one length"
        );
        let port = |(offset, inside): (usize, u16)| {
            let own = |all: RangeInclusive<u16>| {
                all.clone().nth(offset).filter(|_| count > 1).map_or(all, |port| port..=port)
            };
            Port { address, outside: outside.clone().map(own), inside, protocol: protocol.clone() }
        };
        Ok(Self(inside.enumerate().map(port).collect()))
    }
}

fn range(text: &str) -> Result<RangeInclusive<u16>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.parse().ok().zip(last.parse().ok()).filter(|(first, last)| (1..=*last).contains(first));
    let expected =
        || format!("`{text}` is no port from 1 to 65535; write 8888, 8080:80 or 127.0.0.1:8080:80/tcp");
    range.map(|(first, last)| first..=last).with_context(expected)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::seeded;

    fn spelt(text: &str) -> Result<String> {
        let one = |Port { address, outside, inside, protocol }| {
            format!("{address:?} {outside:?} {inside}/{protocol};")
        };
        Ok(text.parse::<Ports>()?.0.into_iter().map(one).collect())
    }

    #[test]
    fn dockers_spellings_work() {
        for (text, meaning) in [
            ("8888", "None None 8888/tcp;"),
            ("8080:80/UDP", "None Some(8080..=8080) 80/udp;"),
            ("127.0.0.1::80", "Some(127.0.0.1) None 80/tcp;"),
            ("[::1]:1-9:80", "Some(::1) Some(1..=9) 80/tcp;"),
            ("65534-65535:1-2", "None Some(65534..=65534) 1/tcp;None Some(65535..=65535) 2/tcp;"),
        ] {
            assert_eq!(spelt(text).unwrap(), meaning);
        }
        for (text, why) in
            [("", "no port"), ("70000", "no port"), ("1-3:1-2", "one length"), ("a:1:2", "no IP")]
        {
            assert!(spelt(text).unwrap_err().to_string().contains(why), "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn what_parses_has_ports(text in r"(0|1|80|65535|65536|[-:/\[\]é]|udp){0,7}") {
            if let Ok(Ports(ports)) = text.parse() {
                prop_assert!(!ports.is_empty() && ports.iter().all(|port| port.inside > 0));
            }
        }
    }
}
