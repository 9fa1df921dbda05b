//! The modules of this crate, and those of the engine, form the layers that each crate's `lib.rs` lists.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

const NODE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src");
const ENGINE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/engine/src");

/// Each file below `root` by its path from there, with its text up to its tests, and without comments.
fn sources(root: &Path) -> Vec<(PathBuf, String)> {
    let (mut all, mut waiting) = (Vec::new(), vec![root.to_owned()]);
    while let Some(path) = waiting.pop() {
        if path.is_dir() {
            waiting.extend(std::fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|it| it == "rs") && !path.ends_with("tests.rs") {
            let text = std::fs::read_to_string(&path).unwrap();
            let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
            let code = lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>();
            all.push((path.strip_prefix(root).unwrap().to_owned(), code.join("\n")));
        }
    }
    all
}

fn first_word(text: &str) -> &str {
    text.trim_start().split(|it: char| !it.is_alphanumeric() && it != '_').next().unwrap()
}

/// The first segment of each path that starts with `prefix`, those in braces included.
fn names_after<'a>(prefix: &str, code: &'a str) -> Vec<&'a str> {
    let mut names = Vec::new();
    for rest in code.split(prefix).skip(1) {
        names.push(first_word(rest));
        let mut depth = 0;
        for (at, byte) in rest.bytes().enumerate() {
            depth += i32::from(byte == b'{') - i32::from(byte == b'}');
            match (depth, byte) {
                (0, _) => break,
                (1, b'{' | b',') => names.push(first_word(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

/// Each module's layer, from the numbered list in the crate's documentation.
fn layers(lib: &str) -> BTreeMap<&str, u32> {
    let items = lib.lines().filter_map(|line| {
        let (number, item) = line.strip_prefix("//! ")?.split_once(". ")?;
        Some((number.parse::<u32>().ok()?, item.split(':').next()?))
    });
    items.flat_map(|(layer, names)| names.split('`').skip(1).step_by(2).map(move |it| (it, layer))).collect()
}

/// Each use of a module that is in no lower layer, as `USER -> USED`, with the files that have it.
fn upward_uses(root: &Path) -> BTreeMap<String, BTreeSet<PathBuf>> {
    let lib = std::fs::read_to_string(root.join("lib.rs")).unwrap();
    let (layers, mut modules, mut uses) = (layers(&lib), BTreeSet::new(), BTreeMap::<_, BTreeSet<_>>::new());
    for (path, code) in sources(root) {
        let module = path.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        if ["lib", "main"].contains(&module) {
            continue;
        }
        modules.insert(module.to_owned());
        let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
        // A `super` that reaches the crate's root names a module just as `crate` does.
        let used = [names_after("crate::", &code), names_after(&"super::".repeat(depth), &code)].concat();
        for other in used.into_iter().filter(|&other| other != module) {
            if layers.get(other).is_none_or(|layer| Some(layer) >= layers.get(module)) {
                uses.entry(format!("{module} -> {other}")).or_default().insert(path.clone());
            }
        }
    }
    assert_eq!(Vec::from_iter(modules), Vec::from_iter(layers.into_keys()), "the modules that lib.rs lists");
    uses
}

#[test]
fn a_module_of_the_engine_uses_only_the_layers_below_its_own() {
    assert_eq!(upward_uses(Path::new(ENGINE)), BTreeMap::new());
}

#[test]
fn a_module_of_the_node_uses_only_the_layers_below_its_own() {
    assert_eq!(upward_uses(Path::new(NODE)), BTreeMap::new());
}

#[test]
fn paths_are_found_in_braces_too() {
    let code = "use crate::{one::{A, B}, two,\n three::C}; fn f(_: crate::four::D, _: E) {}";
    assert_eq!(names_after("crate::", code), ["one", "two", "three", "four"]);
}

#[test]
fn only_the_engines_snapshot_module_names_format_1() {
    let naming = sources(Path::new(ENGINE)).into_iter().filter(|(_, code)| code.contains("format1"));
    assert_eq!(Vec::from_iter(naming.map(|(path, _)| path)), [Path::new("snapshot/mod.rs")]);
}
