//! A client of schema registries that have Confluent's API. Its calls block.

use anyhow::{Context as _, bail, ensure};
use dunlin_client::escape;
use dunlin_query::connector::{Registry, SchemaLanguage};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::Request;

use super::Permits;
use super::http::{agent, authorization};
use crate::format::quote;

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const MAX_ANSWER_BYTES: u64 = 2 << 20;
const MAX_REFERENCES: usize = 64;
/// The registry's own codes. A 404 without one of them comes from a wrong URL, or from something in between.
const NO_SUCH_SUBJECT: u64 = 40_401;
const NO_SUCH_SCHEMA: u64 = 40_403;

pub(super) struct RegistryClient {
    agent: Agent,
    authorization: Option<String>,
    url: String,
}

pub(super) struct Registered {
    /// `AVRO`, `PROTOBUF` or `JSON`.
    pub language: String,
    pub text: String,
    /// The names and texts of all that it refers to, each after those that it needs.
    pub references: Vec<(String, String)>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i32,
}

#[derive(Deserialize)]
struct Id {
    id: u32,
}

pub(super) fn language_name(language: SchemaLanguage) -> &'static str {
    match language {
        SchemaLanguage::Avro => "AVRO",
        SchemaLanguage::Protobuf => "PROTOBUF",
    }
}

impl RegistryClient {
    pub fn new(permits: &Permits, registry: &Registry) -> anyhow::Result<Self> {
        let authorization =
            permits.credential(std::slice::from_ref(&registry.server))?.map(authorization).transpose()?;
        Ok(Self { agent: agent(permits, &registry.server)?, authorization, url: registry.url.clone() })
    }

    /// None if the registry says that it has no such schema.
    pub fn schema(&self, id: u32) -> anyhow::Result<Option<Registered>> {
        let entry = self.ask::<Entry>(&format!("/schemas/ids/{id}"), None, Some(NO_SUCH_SCHEMA))?;
        let Some(Entry { schema, schema_type, references }) = entry else { return Ok(None) };
        let (language, mut found) = (schema_type.unwrap_or_else(|| "AVRO".into()), Vec::new());
        self.follow(references.unwrap_or_default(), &mut Vec::new(), &mut found)?;
        Ok(Some(Registered { language, text: schema, references: found }))
    }

    fn follow(
        &self,
        references: Vec<Reference>,
        seen: &mut Vec<String>,
        found: &mut Vec<(String, String)>,
    ) -> anyhow::Result<()> {
        for Reference { name, subject, version } in references {
            if seen.contains(&name) {
                continue;
            }
            ensure!(seen.len() < MAX_REFERENCES, "a schema refers to more than {MAX_REFERENCES} others");
            seen.push(name.clone());
            // A version that has been deleted still counts for the schemas that refer to it.
            let path = format!("/subjects/{}/versions/{version}?deleted=true", escape(&subject));
            let entry: Entry = self.ask(&path, None, None)?.context("a reference is missing")?;
            self.follow(entry.references.unwrap_or_default(), seen, found)?;
            found.push((name, entry.schema));
        }
        Ok(())
    }

    /// The id of the subject's latest version, if there is such a subject.
    pub fn latest(&self, subject: &str) -> anyhow::Result<Option<u32>> {
        let path = format!("/subjects/{}/versions/latest", escape(subject));
        Ok(self.ask(&path, None, Some(NO_SUCH_SUBJECT))?.map(|Id { id }| id))
    }

    /// It is looked up first, which takes no right to write.
    pub fn register(&self, subject: &str, language: SchemaLanguage, text: &str) -> anyhow::Result<u32> {
        let (path, body) = (
            format!("/subjects/{}", escape(subject)),
            json!({"schema": text, "schemaType": language_name(language)}),
        );
        let known = self.ask(&path, Some(&body), None).ok().flatten();
        let Id { id } = match known {
            Some(known) => known,
            None => {
                self.ask(&format!("{path}/versions"), Some(&body), None)?.context("it is not registered")?
            }
        };
        Ok(id)
    }

    /// None for the error whose code is `absence`.
    fn ask<T: DeserializeOwned>(
        &self,
        path: &str,
        body: Option<&Value>,
        absence: Option<u64>,
    ) -> anyhow::Result<Option<T>> {
        let exchange = || {
            let request = Request::builder().uri(format!("{}{path}", self.url)).header("accept", MEDIA_TYPE);
            let request =
                self.authorization.iter().fold(request, |request, it| request.header("authorization", it));
            let mut answer = match body {
                Some(body) => self
                    .agent
                    .run(request.method("POST").header("content-type", MEDIA_TYPE).body(body.to_string())?)?,
                None => self.agent.run(request.body(())?)?,
            };
            let bytes = answer.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec()?;
            if answer.status().is_success() {
                return Ok(Some(serde_json::from_slice(&bytes).context("its answer is not understood")?));
            }
            let problem: Value = serde_json::from_slice(&bytes).unwrap_or_default();
            match (problem["error_code"].as_u64(), problem["message"].as_str()) {
                (code @ Some(_), _) if code == absence => Ok(None),
                (_, Some(message)) => bail!("it answers {}: {}", answer.status(), quote(message)),
                (_, None) => bail!("it answers {}", answer.status()),
            }
        };
        exchange().with_context(|| format!("the schema registry at {} fails", self.url))
    }
}
