//! What a control plane and a pool have in common: bootstrap, health checks and patches.

use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::base::path::Path;
use crate::base::yaml::{Content, Node};
use crate::manifest::input::{Definitions, Input, Named, Raw, Reader, Text, record};

record! {
    /// What a machine gets at first boot. Text arrives exactly as written. Any change replaces the machines.
    pub struct Bootstrap {
        /// Files to write.
        #[example = "[{path: /etc/motd, content: Managed by labform}]"]
        pub files: Vec<File>,
        /// Shell commands that run before kubeadm.
        #[example = "[modprobe br_netfilter]"]
        pub pre_commands: Vec<String>,
        /// Shell commands that run after kubeadm.
        #[example = "[touch /run/joined]"]
        pub post_commands: Vec<String>,
        /// Kubelet flags, without their dashes. A pool's value overrides the cluster's.
        #[example = "{system-reserved: memory=256Mi}"]
        pub kubelet_args: Named<FlagName, String>,
    }

    /// A file on a machine.
    pub struct File {
        /// Its absolute path.
        #[example = "/etc/motd"]
        pub path: Text<FilePath>,
        /// Its content. Anyone who can read the manifest can read this: keep secrets in `contentFrom`.
        #[example = "Managed by labform"]
        pub content: Option<String>,
        /// A key of an existing Secret that holds the content.
        pub content_from: Option<SecretKey>,
        /// Its owner, as `user:group`, in names and not numbers.
        #[example = "root:root"]
        pub owner: Option<Text<Owner>>,
        /// Its mode, in octal.
        #[example = "'0644'"]
        pub permissions: Option<Text<Mode>>,
    }

    /// A key of a Secret in the lab's namespace.
    pub struct SecretKey {
        /// The Secret's name.
        #[example = "registry-auth"]
        pub secret: Text<ObjectName>,
        /// The key in it.
        #[example = "config.json"]
        pub key: Text<Word>,
        /// Set this if the value is itself encoded. cloud-init renders a plain value as a Jinja template.
        #[example = "base64"]
        pub encoding: Option<Text<Encoding>>,
    }

    /// When a machine counts as broken, and how many are repaired. A time-out of 0 turns its check off.
    pub struct HealthTimeouts {
        /// How long a new machine may take to join. Default: 15m.
        #[example = "20m"]
        pub startup_timeout: Option<Duration>,
        /// How long its node may be silent. Default: 5m.
        #[example = "10m"]
        pub unreachable_timeout: Option<Duration>,
        /// How long its node may say that it is not ready. Default: 10m, or off with `cni: none`.
        #[example = "15m"]
        pub not_ready_timeout: Option<Duration>,
        /// How many workers of a group are repaired at once: a number or a percentage. Default: 1.
        #[example = "1"]
        pub max_in_flight: Option<Portion>,
        /// While more machines of a group than this are unhealthy, none is repaired. Default: half of a pool's
        /// `replicas`, and otherwise 100%.
        #[example = "40%"]
        pub max_unhealthy: Option<Portion>,
    }

    /// An edit to generated objects, made before templates are hashed. Give `json` or `merge`.
    pub struct Patch {
        /// The kind of the objects to edit.
        #[example = "ProxmoxMachineTemplate"]
        pub kind: Text<PatchKind>,
        /// JSON Patch operations (RFC 6902).
        #[example = "[{op: add, path: /spec/template/spec/format, value: qcow2}]"]
        pub json: Vec<Raw>,
        /// A JSON Merge Patch (RFC 7386).
        #[example = "{metadata: {labels: {team: infra}}}"]
        pub merge: Option<Raw>,
        /// The generated values that the patch is meant to override, by field name or JSON pointer. When an edit to a
        /// key gives it another value to override, labform warns.
        #[example = "{storage: local-lvm}"]
        pub overrides: Option<Named<Word, Raw>>,
    }
}

/// A size of a machine. With `{template: SIZE}` the VM keeps its template's, and `SIZE` only tells labform what that is.
#[derive(Clone, Copy, Debug)]
pub struct Inheritable<T> {
    pub value: T,
    pub is_inherited: bool,
}

impl<T> Inheritable<T> {
    /// The size that CAPMOX is to set.
    pub fn own(self) -> Option<T> {
        (!self.is_inherited).then_some(self.value)
    }
}

impl<T: Input> Input for Inheritable<T> {
    fn read(node: &Node, path: &Path, reader: &mut Reader) -> Option<Self> {
        if let Content::Map(entries) = &node.content
            && let [entry] = &entries[..]
            && &*entry.key == "template"
        {
            return Some(Self { value: T::read(&entry.value, &path.join("template"), reader)?, is_inherited: true });
        }
        Some(Self { value: T::read(node, path, reader)?, is_inherited: false })
    }

    fn schema(definitions: &mut Definitions) -> Value {
        let size = T::schema(definitions);
        let inherited = json!({
            "type": "object",
            "properties": {"template": size},
            "required": ["template"],
            "additionalProperties": false,
        });
        json!({"anyOf": [size, inherited]})
    }
}

#[derive(Clone, Debug)]
pub enum HealthCheck {
    /// `true` is the same as no key.
    Switch(bool),
    Timeouts(HealthTimeouts),
}

impl HealthCheck {
    pub fn settings(&self) -> Option<&HealthTimeouts> {
        if let Self::Timeouts(settings) = self { Some(settings) } else { None }
    }
}

impl Input for HealthCheck {
    fn read(node: &Node, path: &Path, reader: &mut Reader) -> Option<Self> {
        match node.content {
            Content::Scalar { .. } => bool::read(node, path, reader).map(Self::Switch),
            _ => HealthTimeouts::read(node, path, reader).map(Self::Timeouts),
        }
    }

    fn schema(definitions: &mut Definitions) -> Value {
        json!({"anyOf": [HealthTimeouts::schema(definitions), bool::schema(definitions)]})
    }
}
