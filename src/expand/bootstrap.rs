//! The kubeadm configuration of a machine. cloud-init renders all of it as Jinja, and on a syntax error drops it all.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::data_disks::{self, Mounts};
use super::template::{template, without_nulls};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::manifest::spec::{self, Bootstrap, Taint, opens_jinja};
use crate::model::desired::Group;
use crate::model::marks;

template! {
    KUBEADM_CONFIG = "kubeadm-config.yaml";
    NODE_REGISTRATION = "node-registration.yaml";
}

/// The CRD's limits.
const LONGEST_TEXT: usize = 10_240;
const LONGEST_FLAG_VALUE: usize = 1024;
const MOST_FILES: usize = 200;

const FORWARDING_FILE: &str = "/etc/sysctl.d/99-labform-ipv6.conf";
/// The kubelet reports one address unless it is told both, and only the machine knows them.
const NODE_ADDRESSES: &str = "LABFORM_NODE_ADDRESSES";
const FILL_NODE_ADDRESSES: &str = "device=$(ip -4 route show default | awk '{print $5; exit}'); \
    address() { ip -o $1 address show dev $device scope global permanent | awk -F '[ /]+' '{print $4; exit}'; }; \
    sed -i s/LABFORM_NODE_ADDRESSES/$(address -4),$(address -6)/ /run/kubeadm/*.yaml";

/// Whether this path, command or flag's value is one of those that a dual-stack cluster gets.
pub fn is_for_dual_stack(text: &str) -> bool {
    text.contains(FORWARDING_FILE) || text.contains(NODE_ADDRESSES)
}

#[derive(Default)]
pub struct KubeadmConfig<'a> {
    ssh_keys: BTreeSet<&'a str>,
    files: BTreeMap<String, Value>,
    pre_commands: Vec<String>,
    post_commands: Vec<String>,
    kubelet_args: BTreeMap<&'a str, String>,
    /// None keeps kubeadm's own.
    taints: Option<BTreeSet<&'a Taint>>,
    mounts: Mounts,
}

impl<'a> KubeadmConfig<'a> {
    /// The cluster's bootstrap, then the group's own.
    pub fn new(
        lab: &spec::Lab,
        cluster: &'a spec::Cluster,
        own: Option<&'a Bootstrap>,
        group: &Group,
    ) -> Result<Self, Diagnostic> {
        let mut config = Self { ssh_keys: cluster.ssh_keys.iter().map(|key| &**key).collect(), ..Self::default() };
        let disks = lab.templates.get(&group.source.template).map_or(&[][..], |template| &template.disks);
        config.mounts = data_disks::mounts(disks);
        config.pre_commands = std::mem::take(&mut config.mounts.commands);
        for (block, owner) in [(cluster.bootstrap.as_ref(), group.path.truncated(2)), (own, group.pool_path())] {
            if let Some(block) = block {
                within_file_limit(block.files.len(), group)?;
                config.extend(block, &owner.join("bootstrap"))?;
            }
        }
        if cluster.network.is_dual_stack() {
            config.add_dual_stack();
        }
        Ok(config)
    }

    fn add_dual_stack(&mut self) {
        // kubeadm's preflight check fails without it.
        self.add_default_file(FORWARDING_FILE, "net.ipv6.conf.all.forwarding = 1\n");
        self.add_last_pre_command(&format!("sysctl --load={FORWARDING_FILE}"));
        if !self.kubelet_args.keys().any(|flag| flag.replace('_', "-") == "node-ip") {
            self.set_kubelet_arg("node-ip", NODE_ADDRESSES.to_owned());
            self.add_last_pre_command(FILL_NODE_ADDRESSES);
        }
    }

    fn extend(&mut self, block: &'a Bootstrap, path: &Path) -> Result<(), Diagnostic> {
        for (i, file) in block.files.iter().enumerate() {
            let entry = file_entry(file);
            let fix = "put it in a Secret and use `contentFrom`";
            within_limit(entry["content"].as_str().unwrap_or_default(), &path.join("files").join(i), fix)?;
            self.files.insert(file.path.to_string(), entry);
        }
        let lists = [
            ("preCommands", &block.pre_commands, &mut self.pre_commands),
            ("postCommands", &block.post_commands, &mut self.post_commands),
        ];
        for (key, commands, all) in lists {
            for (i, command) in commands.iter().enumerate() {
                let escaped = all.push_mut(escape_jinja(command));
                within_limit(escaped, &path.join(key).join(i), "put the script in a file, and run that")?;
            }
        }
        self.kubelet_args.extend(block.kubelet_args.iter().map(|(flag, value)| (flag.as_str(), value.clone())));
        Ok(())
    }

    /// Adds a file of labform's own, unless the user has one at that path.
    pub fn add_default_file(&mut self, path: &str, content: &str) {
        self.files
            .entry(path.to_owned())
            .or_insert_with(|| with_content(json!({"path": path, "owner": "root:root"}), content));
    }

    pub fn add_last_pre_command(&mut self, command: &str) {
        self.pre_commands.push(escape_jinja(command));
    }

    pub fn set_kubelet_arg(&mut self, flag: &'a str, value: String) {
        self.kubelet_args.insert(flag, value);
    }

    pub fn set_node_labels<'k>(&mut self, labels: impl Iterator<Item = (&'k str, &'k str)>) {
        let pairs: Vec<String> = labels.map(|(key, value)| format!("{key}={value}")).collect();
        if !pairs.is_empty() {
            self.set_kubelet_arg("node-labels", pairs.join(","));
        }
    }

    pub fn set_taints(&mut self, taints: &'a [Taint]) {
        self.taints = Some(taints.iter().collect());
    }

    pub fn finish(self, group: &Group) -> Result<Value, Diagnostic> {
        let too_much = |message: String| Diagnostic::error("too-large", &group.path, message);
        if let Some((flag, _)) = self.kubelet_args.iter().find(|(_, value)| value.len() > LONGEST_FLAG_VALUE) {
            let message =
                format!("the kubelet flag `{flag}` is longer than Cluster API's limit of {LONGEST_FLAG_VALUE}");
            return Err(too_much(message).with_fix("use fewer or shorter labels and flags"));
        }
        within_file_limit(self.files.len(), group)?;
        let args: Vec<_> =
            self.kubelet_args.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
        let taint =
            |taint: &&Taint| without_nulls(json!({"key": taint.key, "value": taint.value, "effect": taint.effect}));
        let taints: Vec<_> = self.taints.iter().flatten().map(taint).collect();
        let mut registration = NODE_REGISTRATION.fill(&json!({"kubeletArgs": args, "taints": taints}))?;
        // A template leaves out an empty list, and only that takes a control plane's own taint away.
        if self.taints.is_some() && group.pool.is_none() {
            registration["taints"] = taints.into();
        }
        KUBEADM_CONFIG.fill(&json!({
            "users": (!self.ssh_keys.is_empty()).then(|| json!([{"name": "root", "sshAuthorizedKeys": self.ssh_keys}])),
            "files": self.files.into_values().collect::<Vec<_>>(),
            "partitions": self.mounts.partitions,
            "filesystems": self.mounts.filesystems,
            "mounts": self.mounts.entries,
            "preCommands": self.pre_commands,
            "postCommands": self.post_commands,
            "initRegistration": group.pool.is_none().then_some(&registration),
            "joinRegistration": registration,
        }))
    }
}

fn file_entry(file: &spec::File) -> Value {
    let source = file.content_from.as_ref();
    let entry = without_nulls(json!({
        "path": file.path,
        "owner": file.owner,
        "permissions": file.permissions.as_ref().map(|mode| format!("{mode:0>4}")),
        "contentFrom": source.map(|source| json!({"secret": {"name": source.secret, "key": source.key}})),
        "encoding": source.map(|source| &source.encoding),
    }));
    with_content(entry, file.content.as_deref().unwrap_or_default())
}

/// Cluster API writes content as a YAML block, which Jinja then renders. Text that would survive both stays
/// readable, and anything else goes as base64.
pub fn stays_readable(content: &str) -> bool {
    content.strip_suffix('\n').is_some_and(|body| !body.ends_with(char::is_whitespace))
        && content.starts_with(|c: char| c.is_ascii_graphic())
        && content.chars().all(|c| c.is_ascii_graphic() || c == ' ' || c == '\n')
        && !opens_jinja(content)
}

pub(super) fn with_content(mut entry: Value, content: &str) -> Value {
    if stays_readable(content) {
        entry["content"] = json!(content);
    } else if !content.is_empty() {
        entry["content"] = json!(BASE64_STANDARD.encode(content));
        entry["encoding"] = json!("base64");
    }
    entry
}

fn escape_jinja(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        if c == '{' && matches!(chars.peek(), Some('{' | '%' | '#')) {
            escaped.push_str(marks::JINJA_BRACE);
        } else {
            escaped.push(c);
        }
    }
    escaped
}

fn within_file_limit(files: usize, group: &Group) -> Result<(), Diagnostic> {
    if files <= MOST_FILES {
        return Ok(());
    }
    let message = format!("these machines get more than Cluster API's limit of {MOST_FILES} files");
    Err(Diagnostic::error("too-large", &group.path, message).with_fix("put some of them in the image"))
}

fn within_limit(text: &str, path: &Path, fix: &str) -> Result<(), Diagnostic> {
    if text.len() <= LONGEST_TEXT {
        return Ok(());
    }
    let message = format!("this comes to {} bytes, and Cluster API takes {LONGEST_TEXT}", text.len());
    Err(Diagnostic::error("too-large", path, message).with_fix(fix))
}
