//! The module `client` of `dunlin-dispatcher`.

use dunlin_dispatcher::client::*;

use super::*;

structs! {
    ProblemDetails { title: String, status: u16, detail: String, cause: String, remedy: String,
        rows: Vec<BadRow>, diagnostics: Vec<Finding> };
    BadRow { line: u64, cause: String };
    Finding { line: usize, column: usize, length: usize, message: String, help: Option<String> };
    EditReceipt { app: String, state: EditState, started: usize, kept: usize, stopped: usize,
        started_queries: Vec<String>, kept_queries: Vec<String>, warnings: Vec<Finding> };
    SendReceipt { state: SendState, events: usize, offset: Option<u64>, rejected: u64, rows: Vec<BadRow>,
        warnings: Vec<String> };
}

fields! {
    ClientOptions { peers: Vec<String>, token: Option<String>, authority: Option<PathBuf>,
        patience: Duration };
    Reading { app: Option<String>, stream: String, from: ReadFrom, follow: bool, tentative: bool,
        feed: Option<String> };
    Row { ts: Timestamp, event: serde_json::Map<String, serde_json::Value>, offset: Option<Offset>,
        app: Option<String>, query: Option<String> };
}

enums! {
    EditState => Applied, Pending, Checked;
    SendState => Committed, Spooled;
}

variants! {
    ClientError => Refused { 0: Box<ProblemDetails> }, Unanswered { peer: String, cause: String },
        Unusable { 0: String };
}

functions! {
    ClientOptions::new(Vec<&str>, Duration) -> ClientOptions;
    ClientError::is_transient(&ClientError) -> bool;
    Client::new(&ClientOptions) -> Result<Client, ClientError>;
    Client::plain(Vec<&str>, Duration) -> Result<Client, ClientError>;
    Client::streams(&Client) -> Result<Vec<Arc<Schema>>, ClientError>;
    Client::stream(&Client, &str) -> Result<Arc<Schema>, ClientError>;
    Client::submit(&Client, &str, &str) -> Result<EditReceipt, ClientError>;
    Client::submit_from_start(&Client, &str, &str) -> Result<EditReceipt, ClientError>;
    Client::remove(&Client, &str) -> Result<EditReceipt, ClientError>;
    Producer::new(Client, bool) -> Result<Producer, ClientError>;
    Producer::send(&mut Producer, &Events) -> Result<SendReceipt, ClientError>;
    Producer::send_lines(&mut Producer, &[u8]) -> Result<SendReceipt, ClientError>;
    Reading::whole(Option<&str>, &str) -> Reading;
    Reading::live(Option<&str>, &str) -> Reading;
    Subscription::open(Client, Reading) -> Result<Subscription, ClientError>;
    Subscription::next_lines(&mut Subscription) -> Result<Option<Vec<u8>>, ClientError>;
}

iterators! {
    Subscription::rows(Subscription) -> Iterator<Result<Row, ClientError>>;
}

traits! {
    ClientOptions, Client => [Clone];
    ClientError => [Error];
    Producer, Subscription => [Sized];
    ProblemDetails => [Clone + Debug + Default + Serialize + DeserializeOwned];
    BadRow => [Clone + Debug + Eq + Serialize + DeserializeOwned];
    Finding, EditReceipt, SendReceipt => [Clone + Debug + Serialize + DeserializeOwned];
    EditState, SendState => [Copy + Debug + Eq + Serialize + DeserializeOwned];
    Reading => [Clone + Debug];
    Row => [Clone + Debug + DeserializeOwned];
}

traits! {
    Client, Producer => [Send + Sync];
    Subscription => [Send];
}
