//! The encryption that an internal stage asks for: AES-CBC under a new key, which is itself encrypted with the query's.

use alluvion_core::{Error, Result};
use aws_lc_rs::cipher::{AES_128, AES_192, AES_256, PaddedBlockEncryptingKey, UnboundCipherKey};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

/// What the stage needs to open a file, each part as text.
pub struct Envelope {
    pub key: String,
    pub iv: String,
    pub material: String,
}

/// Encrypts the content in place.
pub fn seal(content: &mut Vec<u8>, material: &Value) -> Result<Envelope> {
    let mut attempt = || {
        let master = STANDARD.decode(material["queryStageMasterKey"].as_str()?).ok()?;
        let algorithm =
            [(16, &AES_128), (24, &AES_192), (32, &AES_256)].into_iter().find(|(size, _)| *size == master.len())?.1;
        let mut key = vec![0; master.len()];
        aws_lc_rs::rand::fill(&mut key).ok()?;
        let cipher_key = |key: &[u8]| UnboundCipherKey::new(algorithm, key).ok();
        let context = PaddedBlockEncryptingKey::cbc_pkcs7(cipher_key(&key)?).ok()?.encrypt(content).ok()?;
        let iv: &[u8] = (&context).try_into().ok()?;
        PaddedBlockEncryptingKey::ecb_pkcs7(cipher_key(&master)?).ok()?.encrypt(&mut key).ok()?;
        let id = material["smkId"].as_str().map_or_else(|| material["smkId"].to_string(), str::to_owned);
        let described = json!({"queryId": material["queryId"], "smkId": id, "keySize": (master.len() * 8).to_string()});
        Some(Envelope { key: STANDARD.encode(key), iv: STANDARD.encode(iv), material: described.to_string() })
    };
    attempt().ok_or_else(|| Error::system("the stage's key is not an AES key"))
}

impl Envelope {
    /// In the form of Azure's own client, which stages on Google's cloud have too.
    pub fn to_json(&self) -> String {
        json!({
            "EncryptionMode": "FullBlob",
            "WrappedContentKey": {"KeyId": "symmKey1", "EncryptedKey": self.key, "Algorithm": "AES_CBC_256"},
            "EncryptionAgent": {"Protocol": "1.0", "EncryptionAlgorithm": "AES_CBC_256"},
            "ContentEncryptionIV": self.iv,
            "KeyWrappingMetadata": {"EncryptionLibrary": "Java 5.3.0"},
        })
        .to_string()
    }
}
