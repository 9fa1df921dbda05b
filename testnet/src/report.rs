//! Tables of figures as one HTML page, each with its plots. The page needs nothing else to be read.

use std::fmt::Write;

use dunlin::cli::terminal::grouped;

/// With more rows than this, a table is a series, and is drawn as lines.
const MAX_BARS: usize = 16;
const STYLE: &str = "
:root { color-scheme: light dark; --accent: light-dark(#17697a, #5cc3d6); --line: light-dark(#ddd, #444) }
body { max-width: 1100px; margin: 40px auto; padding: 0 20px; font: 15px/1.5 system-ui, sans-serif }
h2 { margin: 48px 0 0 } p { max-width: 75ch }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 4px 12px; border-bottom: 1px solid var(--line); text-align: right } th:first-child { text-align: left }
.plots { display: flex; flex-wrap: wrap; gap: 16px 32px; margin: 20px 0 } figure { margin: 0; width: 500px; max-width: 100% }
figcaption { font-weight: 600 } svg { width: 100%; font-size: 12px; fill: currentColor }
rect { fill: var(--accent) } polyline { fill: none; stroke: var(--accent); stroke-width: 2 } path { fill: none; stroke: var(--line) }
";

#[derive(Clone, Debug)]
pub struct Table {
    pub title: String,
    /// How the figures came about. It says whether they are real or simulated.
    pub method: String,
    pub columns: Vec<String>,
    /// A figure that is not a number did not occur.
    pub rows: Vec<(String, Vec<f64>)>,
}

pub fn page(introduction: &str, tables: &[Table]) -> String {
    let sections: String = tables.iter().map(Table::html).collect();
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n<title>Dunlin's experiments</title>\n\
         <style>{STYLE}</style>\n<h1>Dunlin's experiments</h1>\n<p>{}</p>\n{sections}</html>\n",
        escape(introduction)
    )
}

// Writing to a string cannot fail, so the results of `write!` are dropped.
impl Table {
    pub fn new(title: &str, method: impl Into<String>, columns: &[&str]) -> Self {
        let columns = columns.iter().map(ToString::to_string).collect();
        Self { title: title.into(), method: method.into(), columns, rows: Vec::new() }
    }

    pub fn text(&self) -> String {
        let mut text = format!("\n{}\n{:28}", self.title, "");
        self.columns.iter().for_each(|column| _ = write!(text, "  {column:>10}"));
        for (label, figures) in &self.rows {
            _ = write!(text, "\n{label:28}");
            for (column, &value) in self.columns.iter().zip(figures) {
                _ = write!(text, "  {:>1$}", figure(value), column.chars().count().max(10));
            }
        }
        text + "\n"
    }

    fn html(&self) -> String {
        let mut html = format!(
            "<h2>{}</h2>\n<p>{}</p>\n<div class=\"plots\">\n",
            escape(&self.title),
            escape(&self.method)
        );
        let is_series = self.rows.len() > MAX_BARS;
        for (at, column) in self.columns.iter().enumerate() {
            let points: Vec<_> = self
                .rows
                .iter()
                .map(|(label, row)| (escape(label), row.get(at).copied().unwrap_or(f64::NAN)))
                .collect();
            let top =
                points.iter().map(|point| point.1).filter(|value| value.is_finite()).fold(0.0, f64::max);
            if top > 0.0 {
                let plot = if is_series { line(&points, top) } else { bars(&points, top) };
                _ = writeln!(html, "<figure><figcaption>{}</figcaption>{plot}</figure>", escape(column));
            }
        }
        _ = write!(
            html,
            "</div>\n<details{}><summary>Figures</summary><table>\n<tr><th>",
            if is_series { "" } else { " open" }
        );
        self.columns.iter().for_each(|column| _ = write!(html, "<th>{}", escape(column)));
        for (label, figures) in &self.rows {
            _ = write!(html, "\n<tr><th>{}", escape(label));
            figures.iter().for_each(|&value| _ = write!(html, "<td>{}", figure(value)));
        }
        html + "\n</table></details>\n"
    }
}

fn bars(points: &[(String, f64)], top: f64) -> String {
    let mut svg = format!("<svg viewBox=\"0 0 500 {}\">", 20 * points.len() + 4);
    for (row, (label, value)) in points.iter().enumerate() {
        let (y, width) = (20 * row + 4, if value.is_finite() { 230.0 * value.max(0.0) / top } else { 0.0 });
        _ = write!(
            svg,
            "<text x=\"194\" y=\"{0}\" text-anchor=\"end\">{label}</text>\
             <rect x=\"200\" y=\"{y}\" width=\"{width:.1}\" height=\"14\"/><text x=\"{1:.1}\" y=\"{0}\">{2}</text>",
            y + 11,
            206.0 + width,
            figure(*value)
        );
    }
    svg + "</svg>"
}

fn line(points: &[(String, f64)], top: f64) -> String {
    let last = points.len() - 1;
    let place = |(at, (_, value)): (usize, &(String, f64))| {
        value.is_finite().then(|| {
            format!("{:.1},{:.1} ", 70.0 + 420.0 * at as f64 / last as f64, 140.0 - 130.0 * value / top)
        })
    };
    format!(
        "<svg viewBox=\"0 0 500 160\"><path d=\"M70 10V140H490\"/><polyline points=\"{}\"/>\
         <g text-anchor=\"end\"><text x=\"64\" y=\"14\">{}</text><text x=\"64\" y=\"144\">0</text>\
         <text x=\"490\" y=\"156\">{}</text></g><text x=\"70\" y=\"156\">{}</text></svg>",
        points.iter().enumerate().filter_map(place).collect::<String>(),
        figure(top),
        points[last].0,
        points[0].0,
    )
}

fn figure(value: f64) -> String {
    match value {
        _ if !value.is_finite() => "–".into(),
        _ if value >= 100.0 || (value >= 0.0 && value.fract() == 0.0) => grouped(value.round() as u64),
        1.0.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

pub(crate) fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_stay_text_and_a_missing_figure_breaks_no_plot() {
        for (rows, mark) in [(2, "<rect x=\"200\" y=\"24\" width=\"230.0\""), (20, "490.0,10.0")] {
            let mut table = Table::new("<b>", "real", &["s"]);
            table.rows = (0..rows)
                .map(|row| ("<b>".into(), vec![if row == 0 { f64::NAN } else { row.into() }]))
                .collect();
            let html = page("", &[table]);
            assert!(html.contains(mark) && !html.contains("NaN") && !html.contains("<b>"), "{html}");
        }
    }
}
