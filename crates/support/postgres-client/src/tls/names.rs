//! libpq's rules for whether a certificate is that of a host.

use std::net::IpAddr;

use alluvion_core::Result;

use super::certificate::Certificate;
use crate::errors::refused;

pub fn check(certificate: &Certificate<'_>, host: &str) -> Result<()> {
    let address = host.parse::<IpAddr>().ok();
    // The common name counts only if there is no alternative name of the host's kind.
    let of_same_kind = if address.is_some() { &certificate.addresses } else { &certificate.dns_names };
    let common_name = certificate.common_name().filter(|_| of_same_kind.is_empty());
    let names: Vec<&[u8]> = certificate.dns_names.iter().copied().chain(common_name).collect();
    let addresses: Vec<IpAddr> = certificate.addresses.iter().filter_map(|octets| address_of(octets)).collect();
    if addresses.len() < certificate.addresses.len() || names.iter().any(|name| name.contains(&0)) {
        return Err(refused("the server's certificate has a malformed name"));
    }
    if names.iter().any(|name| covers(name, host)) || address.is_some_and(|address| addresses.contains(&address)) {
        return Ok(());
    }
    let names = names.iter().map(|name| name.escape_ascii().to_string());
    let names: Vec<String> = names.chain(addresses.iter().map(IpAddr::to_string)).collect();
    Err(refused(format!("the server's certificate is for \"{}\", not for \"{host}\"", names.join("\", \"")))
        .hint("use a name in the certificate as the host (hostaddr can give the address), or sslmode=verify-ca"))
}

fn address_of(octets: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(octets).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from)).ok()
}

/// A leading `*` stands for exactly one label.
fn covers(name: &[u8], host: &str) -> bool {
    match (name.strip_prefix(b"*."), host.split_once('.')) {
        (Some(domain @ [_, ..]), Some((label, rest))) => {
            !label.is_empty() && domain.eq_ignore_ascii_case(rest.as_bytes())
        }
        _ => name.eq_ignore_ascii_case(host.as_bytes()),
    }
}
