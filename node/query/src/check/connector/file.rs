//! The elements of a file connector.

use dunlin_protocol::Schema;

use super::elements::Elements;
use crate::connector::{File, is_file_path};
use crate::diagnostics::Result;

const ONLY_READS: &str = "a source only reads; its position says which files it is done with";

pub(super) fn file(elements: &mut Elements<'_>, stream: &Schema, is_source: bool) -> Result<File> {
    let uri = elements.require_any(if is_source { &["file.uri", "dir.uri"] } else { &["file.uri"] })?;
    let path =
        ["file://", "file:"].iter().find_map(|scheme| uri.value.strip_prefix(scheme)).unwrap_or(uri.value);
    let path = if uri.key == "dir.uri" { &format!("{}/*", path.trim_end_matches('/')) } else { path };
    let path = uri.address(path, stream, is_source)?;
    uri.expect(is_file_path(&path.example()), "a path from `/`, without `..`")?;
    if !is_source {
        elements.allow_only("append", &["true"], "a sink only ever appends")?;
        elements.allow_only("add.line.separator", &["true"], "each event ends with a line break")?;
        return Ok(File { path, is_tailing: false, is_whole: false, has_header: None });
    }
    let modes = [("line", false), ("text.full", true), ("binary.full", true)];
    let is_whole = elements.take("mode").map_or(Ok(false), |mode| mode.choice(&modes))?;
    let is_tailing = elements.take("tailing").map_or(Ok(true), |tailing| tailing.flag())? && !is_whole;
    for key in ["action.after.process", "action.after.failure"] {
        elements.allow_only(key, &["none", "keep"], ONLY_READS)?;
    }
    elements.ignore(&["move.after.process", "move.after.failure", "move.if.exist.mode"], "no file is moved");
    elements.refuse(&["begin.regex", "end.regex"], "a file is cut into lines, or else taken whole")?;
    elements.refuse(&["file.name.list"], "name the files with wildcards in file.uri")?;
    elements.refuse(&["cron.expression"], "files are read as they come")?;
    elements.refuse(&["file.system.options"], "only the peer's own file system is read")?;
    elements.allow_only("read.only.header", &["false"], "all rows are read")?;
    elements.allow_only("read.only.trailer", &["false"], "all rows are read")?;
    elements.allow_only("skip.trailer", &["false"], "all rows are read")?;
    elements.ignore(
        &[
            "file.polling.interval",
            "dir.polling.interval",
            "timeout",
            "file.read.wait.timeout",
            "buffer.size",
        ],
        "files are read as they grow",
    );
    let has_header = elements.take("header.present").map(|it| it.flag()).transpose()?;
    Ok(File { path, is_tailing, is_whole, has_header })
}
