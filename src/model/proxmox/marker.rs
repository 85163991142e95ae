//! The ownership mark of a template: one line of its description. Users' templates store it: never change its form.
//!
//! The description is the only free text that both clone and create accept, so the mark is there before their lock
//! lifts. Machines inherit it from their template, which is why it names the VMID that it was written for.

use super::hardware::Hardware;
use crate::base::digest;

const PREFIX: &str = "labform.dev/template ";
const RETIRING: &str = "state=retiring";
const BAKED: &str = "state=baked";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Marker {
    pub lab: String,
    pub vmid: u32,
    /// The key under `templates`.
    pub template: String,
    pub kubernetes: String,
    pub content: Content,
}

/// Where a template's disks came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    Copy {
        source: u32,
        identity: String,
    },
    /// `format` is set only if it is not the one that the URL implies.
    Image {
        sha256: String,
        format: Option<String>,
    },
    Bake {
        recipe: String,
    },
    /// `lineage` is that of the base.
    Variant {
        source: u32,
        lineage: String,
        hardware: Hardware,
    },
}

impl Content {
    /// Names what the disks first came from, so that a template and its copies have the same. Unlike a VM's identity,
    /// it is known before the template is made.
    pub fn lineage(&self) -> String {
        match self {
            Content::Copy { identity: lineage, .. } | Content::Variant { lineage, .. } => lineage.clone(),
            Content::Bake { recipe } => recipe.clone(),
            Content::Image { sha256, format } => {
                digest::of_json(&serde_json::json!([sha256, format])).chars().take(16).collect()
            }
        }
    }

    pub fn hardware(&self) -> Option<&Hardware> {
        if let Content::Variant { hardware, .. } = self { Some(hardware) } else { None }
    }
}

impl Marker {
    /// Reads the mark of VM `vmid`, and whether it says that the VM is being deleted.
    pub fn parse(description: &str, vmid: u32) -> Option<(Marker, bool)> {
        description.lines().filter_map(|line| line.trim().strip_prefix(PREFIX)).find_map(|line| {
            let field = |key: &str| line.split_whitespace().find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='));
            let items = |key: &str| field(key).into_iter().flat_map(|items| items.split(','));
            let content = match (field("sha256"), field("lineage")) {
                _ if field("recipe").is_some() => Content::Bake { recipe: field("recipe")?.to_owned() },
                (Some(sha256), _) => {
                    Content::Image { sha256: sha256.to_owned(), format: field("format").map(Into::into) }
                }
                (None, Some(lineage)) => Content::Variant {
                    source: field("source")?.parse().ok()?,
                    lineage: lineage.to_owned(),
                    hardware: Hardware {
                        cpu: field("cpu").map(Into::into),
                        disks_gib: items("disks").map(|gib| gib.parse().ok()).collect::<Option<_>>()?,
                        pci: items("pci").map(Into::into).collect(),
                    },
                },
                (None, None) => {
                    Content::Copy { source: field("source")?.parse().ok()?, identity: field("identity")?.into() }
                }
            };
            let marker = Marker {
                lab: field("lab")?.to_owned(),
                vmid: field("vmid")?.parse().ok().filter(|&written_for| written_for == vmid)?,
                template: field("template")?.to_owned(),
                kubernetes: field("kubernetes")?.to_owned(),
                content,
            };
            Some((marker, line.split_whitespace().any(|pair| pair == RETIRING)))
        })
    }

    pub fn description(&self) -> String {
        let Marker { lab, vmid, template, kubernetes, content } = self;
        let content = match content {
            Content::Copy { source, identity } => format!("source={source} identity={identity}"),
            Content::Image { sha256, format: None } => format!("sha256={sha256}"),
            Content::Image { sha256, format: Some(format) } => format!("sha256={sha256} format={format}"),
            Content::Bake { recipe } => format!("recipe={recipe}"),
            Content::Variant { source, lineage, hardware: Hardware { cpu, disks_gib, pci } } => {
                let disks: Vec<String> = disks_gib.iter().map(u64::to_string).collect();
                let fields =
                    [("cpu", cpu.clone().unwrap_or_default()), ("disks", disks.join(",")), ("pci", pci.join(","))];
                let stated = fields.iter().filter(|(_, value)| !value.is_empty());
                stated.fold(format!("source={source} lineage={lineage}"), |line, (key, value)| {
                    format!("{line} {key}={value}")
                })
            }
        };
        format!(
            "labform made template {vmid}, and deletes it once lab {lab} has no use for it. \
             To keep it, remove the next line.\n\n\
             {PREFIX}lab={lab} vmid={vmid} template={template} kubernetes={kubernetes} {content}"
        )
    }

    pub fn retiring_description(&self) -> String {
        format!("{} {RETIRING}", self.description())
    }

    /// For a VM whose guest has finished its bake.
    pub fn baked_description(&self) -> String {
        format!("{} {BAKED}", self.description())
    }

    pub fn says_baked(description: &str) -> bool {
        let marks = description.lines().filter_map(|line| line.trim().strip_prefix(PREFIX));
        marks.flat_map(str::split_whitespace).any(|pair| pair == BAKED)
    }

    /// Whether both describe the same disks. Renaming a template in the manifest changes nothing.
    pub fn holds_same(&self, other: &Marker) -> bool {
        let is_same_content = match (&self.content, &other.content) {
            // A base's copies are as good as the base itself.
            (one @ Content::Variant { .. }, other @ Content::Variant { .. }) => {
                one.lineage() == other.lineage() && one.hardware() == other.hardware()
            }
            (one, other) => one == other,
        };
        self.kubernetes == other.kubernetes && is_same_content
    }

    /// The VM's name, which must be a DNS name.
    pub fn vm_name(&self) -> String {
        format!("{}{}", dns_label(&self.template), Self::name_suffix(&self.lab))
    }

    /// Lists show names and no descriptions, so this says which VMs are worth a closer look. It proves nothing.
    pub fn name_suffix(lab: &str) -> String {
        format!(".{}.labform", dns_label(lab))
    }
}

fn dns_label(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric(), "-").trim_matches('-').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = "labform.dev/template lab=home vmid=9101 template=u kubernetes=v1.35.2 source=101 identity=ab";

    #[test]
    fn the_stored_form_is_frozen_and_survives_notes_around_it() {
        let (marker, retiring) = Marker::parse(&format!("my notes\r\n{STORED}\r\nmore"), 9101).unwrap();
        assert_eq!((&marker.content, retiring), (&Content::Copy { source: 101, identity: "ab".into() }, false));
        assert!(marker.description().ends_with(STORED));
        assert_eq!(marker.vm_name(), "u.home.labform");
        assert_eq!(Marker::parse(&marker.retiring_description(), 9101), Some((marker, true)));
    }

    #[test]
    fn the_stored_form_of_a_variant_is_frozen() {
        let bare = STORED.replace("identity=", "lineage=");
        let all = Hardware { cpu: Some("host".into()), disks_gib: vec![100, 8], pci: vec!["gpu".into(), "nic".into()] };
        for (stored, hardware) in
            [(format!("{bare} cpu=host disks=100,8 pci=gpu,nic"), all), (bare, Hardware::default())]
        {
            let (marker, _) = Marker::parse(&stored, 9101).unwrap();
            assert_eq!(marker.content, Content::Variant { source: 101, lineage: "ab".into(), hardware });
            assert!(marker.description().ends_with(&stored));
        }
        let built = Content::Image { sha256: "5f".into(), format: None };
        assert_eq!(built.lineage(), digest::of_bytes(br#"["5f",null]"#)[..16]);
    }

    #[test]
    fn the_stored_form_of_a_baked_template_is_frozen() {
        let stored = STORED.replace("source=101 identity=ab", "recipe=cd state=baked");
        let (marker, _) = Marker::parse(&stored, 9101).unwrap();
        assert_eq!(marker.content, Content::Bake { recipe: "cd".into() });
        assert!(marker.baked_description().ends_with(&stored));
        assert!(Marker::says_baked(&stored) && !Marker::says_baked(&marker.description()));
    }

    #[test]
    fn a_clone_does_not_inherit_ownership() {
        assert_eq!(Marker::parse(STORED, 104), None);
        assert_eq!(Marker::parse(&STORED.replace("lab=home ", ""), 9101), None);
    }
}
