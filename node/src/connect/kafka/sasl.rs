//! Logs in by SASL: PLAIN (RFC 4616) or SCRAM (RFC 5802).

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use dunlin_query::connector::Mechanism;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use ring::{digest, hmac, pbkdf2};
use tokio::time::Instant;

use super::connection::Connection;
use super::{checked, text};

/// What Kafka allows. Fewer would make the password easier to guess, and more would only hold up the thread.
const ITERATIONS: std::ops::RangeInclusive<u32> = 4_096..=16_384;
const LONGEST_SESSION: Duration = Duration::from_secs(30 * 86_400);

type Algorithms = (hmac::Algorithm, pbkdf2::Algorithm);

pub(super) async fn log_in(
    connection: &mut Connection,
    mechanism: Mechanism,
    user: &str,
    password: &str,
) -> anyhow::Result<()> {
    let (name, algorithms) = match mechanism {
        Mechanism::Plain => ("PLAIN", None),
        Mechanism::ScramSha256 => ("SCRAM-SHA-256", Some((hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256))),
        Mechanism::ScramSha512 => ("SCRAM-SHA-512", Some((hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512))),
    };
    let answer = connection.call(&SaslHandshakeRequest::default().with_mechanism(text(name))).await?;
    if checked(answer.error_code).is_err() {
        match &answer.mechanisms.iter().map(|it| it.as_str()).collect::<Vec<_>>().join(", ")[..] {
            "" => bail!("it takes no login here, but the peer has a --credential for it"),
            offered => bail!("it does not take the sasl.mechanism {name}, but {offered}"),
        }
    }
    let Some(algorithms) = algorithms else {
        return exchange(connection, format!("\0{user}\0{password}")).await.map(drop);
    };
    let mut nonce = [0; 24];
    getrandom::fill(&mut nonce)?;
    let scram = Scram::new(algorithms, user, BASE64.encode(nonce));
    let challenge = exchange(connection, format!("n,,{}", scram.opening)).await?;
    let (proof, signature) = scram.answer(str::from_utf8(&challenge)?, password)?;
    let verdict = exchange(connection, proof).await?;
    let is_genuine = field(str::from_utf8(&verdict)?, "v=") == Some(&signature);
    ensure!(is_genuine, "authentication failed: the broker cannot show that it knows the password");
    Ok(())
}

async fn exchange(connection: &mut Connection, message: String) -> anyhow::Result<Bytes> {
    let answer = connection.call(&SaslAuthenticateRequest::default().with_auth_bytes(message.into())).await?;
    if let Err(error) = checked(answer.error_code) {
        bail!(
            "authentication failed: {}",
            answer.error_message.map_or(error.to_string(), |it| it.to_string())
        );
    }
    if answer.session_lifetime_ms > 0 {
        let lifetime = Duration::from_millis(answer.session_lifetime_ms as u64).min(LONGEST_SESSION);
        connection.expires_at = Some(Instant::now() + lifetime.mul_f32(0.8));
    }
    Ok(answer.auth_bytes)
}

fn field<'a>(message: &'a str, prefix: &str) -> Option<&'a str> {
    message.split(',').find_map(|field| field.strip_prefix(prefix))
}

struct Scram {
    algorithms: Algorithms,
    nonce: String,
    /// The client's first message, without its header.
    opening: String,
}

impl Scram {
    fn new(algorithms: Algorithms, user: &str, nonce: String) -> Self {
        let opening = format!("n={},r={nonce}", user.replace('=', "=3D").replace(',', "=2C"));
        Self { algorithms, nonce, opening }
    }

    /// The client's last message, and the signature that the server must return for it.
    fn answer(&self, challenge: &str, password: &str) -> anyhow::Result<(String, String)> {
        let get = |prefix| field(challenge, prefix).context("its SCRAM challenge is malformed");
        let (nonce, salt, iterations) =
            (get("r=")?, BASE64.decode(get("s=")?)?, get("i=")?.parse::<NonZeroU32>()?);
        ensure!(nonce.starts_with(&self.nonce), "its SCRAM challenge is for another login");
        ensure!(ITERATIONS.contains(&iterations.get()), "it asks for {iterations} iterations of SCRAM");

        let (mac, derivation) = self.algorithms;
        let sign = |key: &[u8], message: &str| hmac::sign(&hmac::Key::new(mac, key), message.as_bytes());
        let mut salted = vec![0; mac.digest_algorithm().output_len()];
        pbkdf2::derive(derivation, iterations, &salt, password.as_bytes(), &mut salted);
        let (client_key, server_key) = (sign(&salted, "Client Key"), sign(&salted, "Server Key"));
        let unproven = format!("c=biws,r={nonce}");
        let transcript = format!("{},{challenge},{unproven}", self.opening);
        let mask = sign(digest::digest(mac.digest_algorithm(), client_key.as_ref()).as_ref(), &transcript);
        let proof: Vec<_> = client_key.as_ref().iter().zip(mask.as_ref()).map(|(a, b)| a ^ b).collect();
        let signature = BASE64.encode(sign(server_key.as_ref(), &transcript));
        Ok((format!("{unproven},p={}", BASE64.encode(proof)), signature))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_that_is_replayed_weak_or_endless_gets_no_proof() {
        let scram = Scram::new((hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256), "a,b=", "ours".into());
        assert_eq!(scram.opening, "n=a=2Cb=3D,r=ours");
        assert!(scram.answer("r=ours+theirs,s=c2FsdA==,i=4096", "secret").is_ok());
        for challenge in
            ["r=old,s=c2FsdA==,i=4096", "r=ours,s=c2FsdA==,i=1", "r=ours,s=,i=4000000000", "r=ours"]
        {
            assert!(scram.answer(challenge, "secret").is_err(), "{challenge}");
        }
    }
}
