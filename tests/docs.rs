//! The manual against the product: its manifests, codes and links. `src/cli/tests/` has its generated pages.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use pulldown_cmark::{Event, Parser, Tag};
use serde_json::{Value, json};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn files(dir: &Path, extension: &str) -> Vec<(PathBuf, String)> {
    let read = |path: PathBuf| match path.extension() {
        None if path.is_dir() && !path.ends_with("tests") => files(&path, extension),
        Some(found) if found == extension => vec![(path.clone(), fs::read_to_string(path).unwrap())],
        _ => Vec::new(),
    };
    fs::read_dir(dir).unwrap().flat_map(|entry| read(entry.unwrap().path())).collect()
}

fn page(name: &str) -> String {
    fs::read_to_string(root().join(format!("docs/{name}.md"))).unwrap()
}

fn pages() -> Vec<(PathBuf, String)> {
    let top = ["README.md", "CONTRIBUTING.md"]
        .map(|name| (root().join(name), fs::read_to_string(root().join(name)).unwrap()));
    [files(&root().join("docs"), "md"), top.into()].concat()
}

#[test]
fn every_whole_manifest_in_the_manual_and_the_examples_renders() {
    let mut manifests = files(&root().join("labs"), "yaml");
    // Folders in there hold Kubernetes objects.
    manifests.retain(|(file, _)| file.parent() == Some(&root().join("labs")));
    let examples = manifests.len();
    for (page, text) in pages() {
        let blocks = text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        manifests
            .extend(blocks.filter(|block| block.starts_with("version:")).map(|block| (page.clone(), block.to_owned())));
    }
    assert!(manifests.len() > examples);
    for (file, text) in manifests {
        labform::Lab::parse(&file.display().to_string(), text).and_then(|lab| lab.render()).unwrap();
    }
}

/// A part of a manifest is tried in the reference lab, at the place where its first key belongs.
#[test]
fn every_part_of_a_manifest_in_the_manual_renders_in_the_reference_lab() {
    let reference = include_str!("../lab.yaml");
    let mut tried = 0;
    for (page, text) in pages() {
        for block in text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap()) {
            let part: Value = serde_yaml::from_str(block).unwrap();
            let mut lab: Value = serde_yaml::from_str(reference).unwrap();
            let place = match block.split([':', ',']).next().unwrap() {
                "clusters" | "management" | "proxmox" | "removed" | "templates" => "",
                "network" | "pools" | "addons" | "patches" => "/clusters/lab1",
                "pv1-1" => "/proxmox/nodes",
                // Whole manifests, Kubernetes objects, Helm values, alerts and a workflow.
                "version" | "apiVersion" | "interceptor" | "- alert" | "# .github/workflows/plan.yaml" => continue,
                key => panic!("{}: say here where `{key}` belongs", page.display()),
            };
            // A pool in the manual takes the place of the reference lab's, and shows only the keys that matter there.
            if let Some(pools) = part.pointer("/pools").or(part.pointer("/clusters/lab1/pools")) {
                let plain = json!({"cores": 2, "memory": "2Gi", "disk": "20Gi", "nodes": "pv1-1", "max": 1});
                let names = pools.as_object().unwrap().keys();
                lab["clusters"]["lab1"]["pools"] = names.map(|name| (name.clone(), plain.clone())).collect();
            }
            json_patch::merge(lab.pointer_mut(place).unwrap(), &part);
            let text = serde_yaml::to_string(&lab).unwrap();
            labform::Lab::parse(&page.display().to_string(), text).and_then(|lab| lab.render()).unwrap();
            tried += 1;
        }
    }
    assert!(tried >= 7, "{tried}");
}

#[test]
fn the_manual_has_the_commands_that_doctor_prints() {
    let home = tempfile::tempdir().unwrap();
    let mut doctor = Command::new(env!("CARGO_BIN_EXE_labform"));
    let output = doctor.args(["doctor", "-o", "json"]).env_clear().env("HOME", home.path()).current_dir(&home).output();
    let report: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    let guide = ["getting-started", "reference/proxmox", "guides/management"].map(page).concat();
    let stages = report["prerequisites"].as_array().unwrap();
    assert!(stages.len() > 3);
    for command in stages.iter().flat_map(|stage| stage["commands"].as_array().unwrap()) {
        let command = command.as_str().unwrap().split("   #").next().unwrap();
        assert!(guide.contains(command), "{command}");
    }
}

#[test]
fn the_reference_has_every_diagnostic_code_and_no_other() {
    let source: String = files(&root().join("src"), "rs")
        .into_iter()
        .filter(|(file, _)| !file.starts_with(root().join("src/sandbox")))
        .map(|(_, text)| text)
        .collect();
    let mut codes = Vec::new();
    for call in ["error(", "warning(", "refuse(", "Fault::new(", "fatal(", "code: "] {
        let literals =
            source.split(call).skip(1).filter_map(|rest| rest.trim_start().strip_prefix('"')?.split_once("\","));
        codes.extend(
            literals
                .map(|(code, _)| code)
                .filter(|code| code.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')),
        );
    }
    assert!(codes.contains(&"unknown-key") && codes.contains(&"memory-short"));
    let reference = ["reference/diagnostics", "reference/doctor", "reference/status"].map(page).concat();
    codes.retain(|code| !reference.contains(&format!("`{code}`")));
    assert_eq!(codes, [""; 0]);

    let diagnostics = page("reference/diagnostics");
    let cells = diagnostics.lines().filter(|line| line.starts_with("| `")).filter_map(|line| line.split('|').nth(1));
    let mut listed: Vec<_> = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    assert!(listed.contains(&"unknown-key"));
    listed.retain(|code| !source.contains(&format!("\"{code}\"")));
    assert_eq!(listed, [""; 0], "nothing raises these");
}

#[test]
fn every_page_that_the_code_names_exists() {
    let code = ["src", "tests", "benches"].into_iter().flat_map(|dir| files(&root().join(dir), "rs"));
    let code: String = code.map(|(_, text)| text).collect();
    let path = regex::Regex::new(r"docs/[a-z/-]+\.md").unwrap();
    let mut named: Vec<_> = path.find_iter(&code).map(|found| found.as_str()).collect();
    assert!(named.contains(&"docs/guides/recipes.md"));
    named.retain(|page| !root().join(page).exists());
    assert_eq!(named, [""; 0]);
}

#[test]
fn every_page_is_in_its_readers_index() {
    for (folder, index, prefix) in [
        ("guides", "docs/README.md", ""),
        ("reference", "docs/README.md", ""),
        ("contributing", "CONTRIBUTING.md", "docs/"),
    ] {
        let text = fs::read_to_string(root().join(index)).unwrap();
        for (page, _) in files(&root().join("docs").join(folder), "md") {
            let link = format!("]({prefix}{folder}/{}", page.file_name().unwrap().display());
            assert!(text.contains(&link), "{index} lacks {}", page.display());
        }
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| -> String {
        let kept = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        kept.chars().filter(|c| c.is_alphanumeric() || *c == '-').collect()
    };
    let mut broken = Vec::new();
    for (page, text) in pages() {
        for event in Parser::new(&text) {
            let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event else { continue };
            let (file, wanted) = dest_url.split_once('#').unwrap_or((&dest_url, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                fs::read_to_string(&target).unwrap().lines().any(|line| line.starts_with('#') && anchor(line) == wanted)
            };
            if !dest_url.contains("://") && !(target.exists() && (wanted.is_empty() || has_heading())) {
                broken.push(format!("{}: {dest_url}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
