//! `labform render`.

use super::output::{self, Format};
use super::{Exit, Failure, manifest};
use crate::base::text::list;
use crate::model::desired::Desired;
use crate::model::proxmox::TemplateOrigin;
use crate::{expand, report};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    manifest: manifest::Args,
    /// Print instead the cloud-init user data of `management`, or of the bake of `templates.NAME`
    #[arg(long, value_name = "PATH")]
    seed: Option<String>,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let target = match args.manifest.load() {
        Ok(loaded) => loaded.target,
        Err(findings) => return manifest::refuse(Format::Text, None, &findings),
    };
    output::note(&report::diagnostics::text(target.lab.warnings()));
    match &args.seed {
        Some(path) => output::print(user_data(&target.desired, path)?)?,
        None => output::print(&expand::render(&target.desired))?,
    }
    Ok(Exit::Done)
}

fn user_data<'a>(desired: &'a Desired, path: &str) -> Result<&'a str, Failure> {
    let mut seeds = Vec::new();
    for wanted in desired.proxmox.iter() {
        seeds.extend(wanted.management.iter().map(|management| ("management".to_owned(), &management.user_data)));
        for (name, template) in &wanted.templates {
            if let TemplateOrigin::Bake(bake) = &template.origin {
                seeds.push((format!("templates.{name}"), &bake.user_data));
            }
        }
    }
    match seeds.iter().find(|(own, _)| own == path.trim_end_matches(".bake")) {
        Some((_, text)) => Ok(text),
        None if seeds.is_empty() => Err(Failure::new("the lab has no `management`, and no template with `bake`")),
        None => {
            Err(Failure::new(format!("`{path}` has no seed; the lab has {}", list(seeds.iter().map(|(own, _)| own)))))
        }
    }
}
