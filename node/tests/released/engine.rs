//! `dunlin-query` and `dunlin-engine`.

use dunlin_engine::*;
use dunlin_query::*;

use super::*;

structs! {
    Options { name: Option<String>, fallback_name: String, streams: Vec<Arc<Schema>> };
    Config { ordered: bool, limits: Limits };
    Limits { state_bytes: usize, work_per_event: u64, results_per_event: u64 };
    Failure { unit: UnitId, reason: String };
    Output { events: Events, origins: Vec<Origin> };
    Origin { unit: UnitId, query: u32 };
}

fields! {
    Diagnostic { line: usize, column: usize, length: usize, message: String, help: Option<String>,
        is_warning: bool };
    Explanation { replans: u64 };
}

enums! {
    Arrival => At { 0: Timestamp }, AtTs;
}

variants! {
    RequestError => NoSuchUnit, Refused { 0: Diagnostics }, TooLarge { 0: String };
    RestoreError => Damaged, UnknownVersion { 0: u8 }, OtherPlan;
}

functions! {
    App::name(&App) -> &str;
    App::streams(&App) -> &[Arc<Schema>];
    App::units(&App) -> &[Arc<UnitPlan>];
    App::is_intermediate(&App, &StreamName) -> bool;
    App::depends_on_time(&App) -> bool;
    App::warnings(&App) -> &Diagnostics;
    App::definition(&App) -> AppDefinition;
    Diagnostics::iter(&Diagnostics) -> slice::Iter<'_, Diagnostic>;
    Diagnostics::is_empty(&Diagnostics) -> bool;
    Diagnostics::render(&Diagnostics, &str, &str) -> String;
    UnitPlan::is_stateless(&UnitPlan) -> bool;
    Prelude::parse(&str, &str) -> Result<Prelude, Diagnostics>;
    Prelude::compile_unit(&Prelude, &UnitSpec) -> Result<Arc<UnitPlan>, Diagnostics>;
    UnitPlan::answers(&UnitPlan, &str) -> Result<bool, Diagnostics>;
    Engine::new(Config) -> Engine;
    Engine::add_unit(&mut Engine, UnitId, Arc<UnitPlan>, Option<Timestamp>) -> ();
    Engine::restore(&mut Engine, UnitId, Arc<UnitPlan>, &[u8]) -> Result<(), RestoreError>;
    Engine::remove_unit(&mut Engine, UnitId) -> bool;
    Engine::contains(&Engine, UnitId) -> bool;
    Engine::push(&mut Engine, &Events, Arrival, &[UnitId]) -> ();
    Engine::advance(&mut Engine, Timestamp) -> ();
    Engine::advance_all(&mut Engine, Timestamp) -> ();
    Engine::flush(&mut Engine) -> ();
    Engine::late_events(&Engine) -> u64;
    Engine::take_output(&mut Engine) -> Output;
    Engine::take_failures(&mut Engine) -> Vec<Failure>;
    Engine::take_changed(&mut Engine) -> Vec<UnitId>;
    Engine::take_work(&mut Engine) -> Vec<(UnitId, u64)>;
    Engine::snapshot(&Engine, UnitId) -> Option<Vec<u8>>;
    Engine::state_bytes(&Engine, UnitId) -> Option<usize>;
    Engine::absorb(&mut Engine, Engine) -> ();
    Engine::explain(&Engine, UnitId) -> Option<Explanation>;
    Engine::request(&Engine, UnitId, &str) -> Result<Batch, RequestError>;
}

iterators! {
    UnitPlan::query_names(&UnitPlan) -> ExactSizeIterator<&Arc<str>>;
}

traits! {
    Options, Config, Limits, Output => [Clone + Debug + Default];
    App, UnitPlan, Prelude => [Debug];
    Diagnostic, Explanation => [Clone + Debug + Eq + Display];
    Diagnostics => [Clone + Default + Eq + Error];
    Failure => [Clone + Debug + Eq];
    Engine => [Sized];
    Origin, Arrival => [Copy + Debug + Eq];
    RequestError, RestoreError => [Clone + Eq + Error];
}

functions! {
    compile(&str, &Options) -> Result<App, Diagnostics>;
}

traits! {
    RequestError => [From<Diagnostics>];
}

#[test]
fn an_app_runs_and_goes_on_from_a_snapshot() {
    let text = "define stream Trades (price double);
        @info(name='mean') from Trades#window.length(2) select avg(price) as mean insert into Means;";
    let app = compile(text, &Options::default()).unwrap();
    let (id, plan) = (UnitId(1), app.units()[0].clone());
    let trade = |price| {
        let mut events = EventsBuilder::default();
        events.push(&app.streams()[0], 1_000, &[Value::Double(price).into()]).unwrap();
        events.finish()
    };
    let (mut first, mut second) = (Engine::new(Config::default()), Engine::new(Config::default()));
    first.add_unit(id, plan.clone(), None);
    first.push(&trade(2.0), Arrival::AtTs, &[]);
    second.restore(id, plan, &first.snapshot(id).unwrap()).unwrap();
    second.push(&trade(6.0), Arrival::AtTs, &[]);
    let Output { events, origins } = second.take_output();
    assert_eq!(events.batches()[0].row(0), [Value::Double(4.0)]);
    assert_eq!(origins, [Origin { unit: id, query: 0 }]);
}
