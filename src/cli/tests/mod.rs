//! The manual against the declarations that only this crate sees: its generated pages, and its command lines.

mod flags;
mod keys;
mod metrics;

use std::fs;
use std::path::{Path, PathBuf};

use clap::Parser as _;
use clap::error::ErrorKind;
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};
use regex::Regex;

use super::Cli;

const WRITE: &str = "LABFORM_WRITE_MANUAL=1 cargo test --lib manual";

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Each page has an introduction, then this marker, then what is generated.
#[test]
fn the_manuals_generated_pages_are_current() {
    let marker = format!("<!-- The rest is generated from the code, by: {WRITE} -->\n");
    for (name, generated) in [("flags", flags::page()), ("keys", keys::page()), ("metrics", metrics::page())] {
        let file = root().join(format!("docs/reference/{name}.md"));
        let found = fs::read_to_string(&file).unwrap();
        let (introduction, _) = found.split_once(&marker).unwrap_or_else(|| panic!("{name}.md lacks {marker}"));
        let current = format!("{introduction}{marker}{generated}");
        if std::env::var_os("LABFORM_WRITE_MANUAL").is_some() {
            fs::write(&file, &current).unwrap();
        } else {
            assert!(found == current, "docs/reference/{name}.md is out of date. Run: {WRITE}");
        }
    }
}

fn table<const N: usize>(head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let cell = |text: &String| {
        // Outside code, `<cluster>` would be taken for HTML.
        let part = |(i, part): (usize, &str)| if i % 2 == 0 { part.replace('<', "\\<") } else { part.to_owned() };
        text.split('`').enumerate().map(part).collect::<Vec<_>>().join("`").replace('|', "\\|")
    };
    let row = |cells: [String; N]| format!("| {} |\n", cells.each_ref().map(cell).join(" | "));
    let rows: String = rows.into_iter().map(row).collect();
    format!("\n| {} |\n|{}\n{rows}", head.join(" | "), "---|".repeat(N))
}

fn code_list(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    items.into_iter().map(|item| format!("`{}`", item.as_ref())).collect::<Vec<_>>().join(", ")
}

fn pages(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| pages(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|extension| extension == "md").then_some(path)),
    }
}

/// The calls of labform that do not parse, and how many calls there are. In a sentence, one may lack its values.
fn bad_command_lines(markdown: &str) -> (Vec<String>, usize) {
    let substitution = Regex::new(r"\$\([^)]*\)").unwrap();
    let call = Regex::new(r"(?m)(?:^|^\$ |; |\| |run: |bin/|^\w+=\S+ |<\()(labform [^|>#;)\\\n]*)").unwrap();
    let (mut bad, mut count, mut block) = (Vec::new(), 0, None);
    for event in Parser::new(markdown) {
        let (text, is_whole) = match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))) => {
                block = Some(String::new());
                continue;
            }
            Event::Text(text) => {
                block.iter_mut().for_each(|block| block.push_str(&text));
                continue;
            }
            Event::End(TagEnd::CodeBlock) => (block.take().unwrap_or_default(), true),
            Event::Code(text) if !text.contains("COMMAND") => (text.to_string(), false),
            _ => continue,
        };
        for found in call.captures_iter(&substitution.replace_all(&text, "VALUE")) {
            count += 1;
            let Err(error) = Cli::try_parse_from(shlex::split(&found[1]).unwrap_or_default()) else { continue };
            let is_unknown = matches!(error.kind(), ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand);
            if is_unknown || is_whole && error.use_stderr() {
                bad.push(format!("{}: {}", found[1].trim(), error.kind()));
            }
        }
    }
    (bad, count)
}

#[test]
fn the_manuals_command_lines_parse() {
    let sample = "`labform up --restore`, `labform plan --yes`\n```sh\nA=b labform up --restore\n$ labform plan\n```\n";
    let (bad, count) = bad_command_lines(sample);
    assert_eq!((bad.len(), count), (2, 4), "{bad:?}");

    let files = ["README.md", "CONTRIBUTING.md", "docs"].into_iter().flat_map(|name| pages(root().join(name)));
    let manual: String = files.map(|file| fs::read_to_string(file).unwrap() + "\n").collect();
    let (bad, count) = bad_command_lines(&manual);
    assert_eq!(bad, [""; 0]);
    assert!(count > 100, "{count}");
}
