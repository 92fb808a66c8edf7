//! A store's endpoint. It says where the store is, and never which bucket: only the URL does that.

use alluvion_core::{Error, Result};
use url::{Host, Url};

use crate::options::Cloud;

/// The setting for S3 alone, which wins over the other names in whatever order they are set.
pub const OF_S3: &str = "aws_endpoint_url_s3";
const NAMES: [&str; 8] = [
    "endpoint",
    "endpoint_url",
    "base_url",
    "aws_endpoint",
    "aws_endpoint_url",
    "azure_endpoint",
    "azure_storage_endpoint",
    "google_base_url",
];

/// Whether a setting of this name chooses the store.
pub fn is_chosen_by(key: &str) -> bool {
    key == OF_S3 || NAMES.contains(&key) || key.ends_with("use_emulator")
}

pub fn among(settings: &[(String, String)]) -> Option<&String> {
    let last = |names: &[&str]| settings.iter().rfind(|(key, _)| names.contains(&key.as_str())).map(|(_, url)| url);
    last(&[OF_S3]).or_else(|| last(&NAMES))
}

pub fn parse(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| Error::config("the store's endpoint is not a URL").hint("write it like http://localhost:9000"))
}

/// The bucket that an endpoint has in its path, or in a host of AWS.
fn bucket_in(endpoint: &Url, cloud: Cloud) -> Option<&str> {
    let (host, path) = (endpoint.host_str().unwrap_or_default(), endpoint.path().trim_matches('/'));
    // Gateways have paths like /s3 and /storage/v1/s3, and Azure's emulator has the account there.
    let is_in_path = match cloud {
        Cloud::Azure => host.contains(".blob.") && !path.is_empty(),
        Cloud::Amazon | Cloud::Google => !matches!(path, "" | "s3") && !path.contains('/'),
    };
    let is_of_aws = host.contains(".amazonaws.com") && !host.contains(".vpce.");
    let in_host = || host.rfind(".s3.").max(host.rfind(".s3-")).filter(|_| is_of_aws).map(|end| &host[..end]);
    if is_in_path { Some(path) } else { in_host() }
}

/// Refuses an endpoint that leads into a bucket, beneath which the URL's bucket would be just a folder.
pub fn check(endpoint: &Url, cloud: Cloud) -> Result<()> {
    bucket_in(endpoint, cloud).map_or(Ok(()), |bucket| {
        Err(Error::config(format!("the store's endpoint names the bucket `{bucket}`"))
            .hint("take that out of the endpoint; the bucket belongs in the URL, like s3://bucket/folder"))
    })
}

/// The address of a bucket, for a client that is told not to put the bucket in the path.
pub fn of_bucket(endpoint: &Url, bucket: &str) -> Result<String> {
    let (address, prefix) = (endpoint.as_str().trim_end_matches('/'), format!("{bucket}."));
    let has_bucket = match bucket_in(endpoint, Cloud::Amazon) {
        Some(own) => own == bucket,
        None => endpoint.domain().is_some_and(|host| host == bucket || host.starts_with(&prefix)),
    };
    if has_bucket {
        return Ok(address.to_owned());
    }
    check(endpoint, Cloud::Amazon)?;
    Ok(match endpoint.host() {
        Some(Host::Domain(_)) => address.replacen("://", &format!("://{prefix}"), 1),
        _ => format!("{address}/{bucket}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_virtual_host_is_that_of_the_urls_bucket() {
        let of = |endpoint: &str| of_bucket(&parse(endpoint).unwrap(), "mine").ok();
        assert_eq!(of("https://store.example").unwrap(), "https://mine.store.example");
        assert_eq!(of("https://mine.s3.eu-west-1.amazonaws.com").unwrap(), "https://mine.s3.eu-west-1.amazonaws.com");
        assert_eq!(of("http://127.0.0.1:9000").unwrap(), "http://127.0.0.1:9000/mine");
        for other in ["https://other.s3.amazonaws.com", "https://mine.too.s3.amazonaws.com", "http://127.0.0.1/other"] {
            assert_eq!(of(other), None, "{other}");
        }
    }
}
