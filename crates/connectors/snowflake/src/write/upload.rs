//! The client's part of a PUT: the answer says where the file goes, with which credentials and under which key.

use alluvion_core::{Error, Result, Secret, Stop};
use alluvion_http_client::{Request, Url};
use alluvion_object_store::{Bucket, StoreOptions, join};
use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::encryption::{self, Envelope};
use crate::client::Session;

struct Upload<'a> {
    stage: &'a Value,
    name: &'a str,
    digest: String,
    envelope: Option<Envelope>,
}

pub fn upload(answer: &Value, name: &str, mut content: Vec<u8>, session: &Session, stop: &Stop) -> Result<()> {
    let (stage, digest) = (&answer["stageInfo"], STANDARD.encode(digest(&SHA256, &content)));
    let material = answer["encryptionMaterial"].get(0).unwrap_or(&answer["encryptionMaterial"]);
    let is_encrypted = material.is_object() && stage["isClientSideEncrypted"] != false;
    let envelope = is_encrypted.then(|| encryption::seal(&mut content, material)).transpose()?;
    let upload = Upload { stage, name, digest, envelope };
    let request = match stage["locationType"].as_str() {
        Some("S3") => return upload.to_s3(content, session.ca_file.clone(), stop),
        Some("AZURE") => upload.for_azure()?,
        Some("GCS") => upload.for_google()?,
        other => {
            let store = other.unwrap_or("no store");
            return Err(Error::system(format!("the stage is on {store}, to which Alluvion cannot upload")));
        }
    };
    let request = request.with_body("PUT", "application/octet-stream", content);
    let client = session.client.at(&request.url);
    client.fetch(&request, stop, |reply| if reply.is_success() { Ok(()) } else { Err(reply.refusal()) })
}

impl Upload<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        self.stage[key].as_str().or(self.stage["creds"][key].as_str()).filter(|value| !value.is_empty())
    }

    /// The bucket, and the file's key in it.
    fn place(&self) -> (&str, String) {
        let location = self.get("location").unwrap_or_default();
        let (bucket, folder) = location.split_once('/').unwrap_or((location, ""));
        (bucket, join(folder, self.name))
    }

    /// An endpoint is a host, but a whole URL is taken as it is.
    fn endpoint_url(&self) -> Option<&str> {
        self.get("endPoint").filter(|endpoint| endpoint.contains("://")).map(|url| url.trim_end_matches('/'))
    }

    fn to_s3(&self, content: Vec<u8>, ca_file: Option<String>, stop: &Stop) -> Result<()> {
        let ((bucket, key), region) = (self.place(), self.get("region").unwrap_or("us-east-1"));
        let usual = format!("s3.{region}.amazonaws.com{}", if region.starts_with("cn-") { ".cn" } else { "" });
        let hosted = || format!("https://{bucket}.{}", self.get("endPoint").unwrap_or(&usual));
        let is_virtual = self.endpoint_url().is_none();
        let options = StoreOptions {
            endpoint: Some(self.endpoint_url().map_or_else(hosted, str::to_owned)),
            region: Some(region.to_owned()),
            access_key_id: self.get("AWS_KEY_ID").map(str::to_owned),
            secret_access_key: self.get("AWS_SECRET_KEY").map(Secret::from),
            session_token: self.get("AWS_TOKEN").map(Secret::from),
            store_options: Some([("virtual_hosted_style_request".to_owned(), is_virtual.to_string())].into()),
            is_complete: true,
            ca_file,
            ..StoreOptions::default()
        };
        let mut metadata = vec![("sfc-digest", self.digest.clone())];
        if let Some(Envelope { key, iv, material }) = &self.envelope {
            metadata.extend([
                ("x-amz-key", key.clone()),
                ("x-amz-iv", iv.clone()),
                ("x-amz-matdesc", material.clone()),
            ]);
        }
        Bucket::remote(&format!("s3://{bucket}"), &options)?.stopped_by(stop).write(&key, content.into(), &metadata)
    }

    fn for_azure(&self) -> Result<Request> {
        let (container, key) = self.place();
        let signature = self.get("AZURE_SAS_TOKEN").unwrap_or_default().trim_start_matches('?');
        let domain = self.get("endPoint").unwrap_or("core.windows.net").trim_start_matches("blob.");
        let usual = format!("https://{}.blob.{domain}", self.get("storageAccount").unwrap_or_default());
        let url = format!("{}/{container}/{key}?{signature}", self.endpoint_url().unwrap_or(&usual));
        let mut request = self.request(&url, "x-ms-meta-", "sfcdigest")?;
        request.set_header("x-ms-blob-type", "BlockBlob".to_owned());
        request.secrets.push(signature.to_owned());
        Ok(request)
    }

    fn for_google(&self) -> Result<Request> {
        let Some(token) = self.get("GCS_ACCESS_TOKEN") else {
            return self.request(self.get("presignedUrl").unwrap_or_default(), "x-goog-meta-", "sfc-digest");
        };
        let ((bucket, key), region) = (self.place(), self.get("region").unwrap_or_default().to_lowercase());
        let is_virtual = self.stage["useVirtualUrl"] == true;
        let origin = match (self.endpoint_url(), self.get("endPoint")) {
            (Some(url), _) => url.to_owned(),
            (_, Some(host)) => format!("https://{}", host.trim_end_matches('/')),
            _ if is_virtual => format!("https://{bucket}.storage.googleapis.com"),
            _ if self.stage["useRegionalUrl"] == true || region == "me-central2" => {
                format!("https://storage.{region}.rep.googleapis.com")
            }
            _ => "https://storage.googleapis.com".to_owned(),
        };
        let url = if is_virtual { format!("{origin}/{key}") } else { format!("{origin}/{bucket}/{key}") };
        let mut request = self.request(&url, "x-goog-meta-", "sfc-digest")?;
        request.set_header("Authorization", format!("Bearer {token}"));
        request.secrets.push(token.to_owned());
        Ok(request)
    }

    fn request(&self, url: &str, prefix: &str, digest_name: &str) -> Result<Request> {
        let url = Url::parse(url).map_err(|_| Error::system("the stage has no URL to upload to"))?;
        let mut headers = Vec::new();
        if let Some(envelope) = &self.envelope {
            headers.push((format!("{prefix}encryptiondata"), envelope.to_json()));
            headers.push((format!("{prefix}matdesc"), envelope.material.clone()));
        }
        headers.push((format!("{prefix}{digest_name}"), self.digest.clone()));
        Ok(Request { headers, ..Request::get(url) })
    }
}
