//! The elements of a file connector.

use super::elements::Elements;
use crate::connector::File;
use crate::diagnostics::Result;

pub(super) fn file(elements: &mut Elements<'_>, is_source: bool) -> Result<File> {
    let uri = elements.require("file.uri")?;
    let path =
        ["file://", "file:"].iter().find_map(|scheme| uri.value.strip_prefix(scheme)).unwrap_or(uri.value);
    let is_sound = path.starts_with('/')
        && !path.ends_with('/')
        && !path.split('/').any(|step| step == "..")
        && !path.contains(char::is_control)
        && !path.contains("{{");
    uri.expect(is_sound, "a file's path from `/`, without `..` or a template")?;
    let is_tailing = is_source && elements.take("tailing").map_or(Ok(true), |tailing| tailing.flag())?;
    match is_source {
        true => elements.take("mode").map(|mode| mode.choice(&[("line", ())])).transpose()?,
        false => elements.take("append").map(|append| append.choice(&[("true", ())])).transpose()?,
    };
    Ok(File { path: path.to_owned(), is_tailing })
}
