//! The rules for names and other text.

use crate::base::units;
use crate::manifest::input::Rule;

macro_rules! rules {
    ($($name:ident: $noun:literal, $expected:literal, $accepts:expr;)+) => {$(
        #[derive(Clone, Debug)]
        pub struct $name;

        impl Rule for $name {
            const NOUN: &str = $noun;
            const EXPECTED: &str = $expected;

            fn accepts(text: &str) -> bool {
                let accepts: fn(&str) -> bool = $accepts;
                accepts(text)
            }
        }
    )+};
}

macro_rules! choices {
    ($($name:ident: $noun:literal, $choices:expr;)+) => {$(
        #[derive(Clone, Debug)]
        pub struct $name;

        impl Rule for $name {
            const NOUN: &str = $noun;
            const EXPECTED: &str = "one of";
            const CHOICES: &[&str] = &$choices;
        }
    )+};
}

rules! {
    Name: "a valid name", "up to 63 lower-case letters, digits and inner hyphens", is_dns_label;
    ObjectName: "a Kubernetes name", "lower-case letters, digits, hyphens and dots", is_dns_name;
    NodeName: "a Proxmox node name", "the short host name that Proxmox shows, with no dots", is_node_name;
    ProxmoxId: "a valid ID", "letters, digits, `-`, `_` and `.`", |text| is_word(text, "-_.", 128);
    PoolId: "a Proxmox pool name", "letters, digits, `-`, `_` and `.`; `/` nests up to 3 levels",
        |text| text.split('/').count() <= 3 && text.split('/').all(|level| is_word(level, "-_.", 128));
    LabelKey: "a label key", "`name` or `example.org/name`, the name of up to 63 letters, digits, `-`, `_` and `.`",
        is_label_key;
    Region: "a region", "up to 63 letters, digits, `-`, `_` and `.`", |text| is_word(text, "-_.", 63);
    FlagName: "a flag name", "lower-case words joined by hyphens, with no leading dashes",
        |text| is_word(text, "-_", 128) && !text.contains(char::is_uppercase);
    ListedPath: "a path", "a file or folder such as `manifests/team.yaml`, with `/` between its parts",
        |text| (1..=1024).contains(&text.len()) && !text.contains(|c: char| c == '\\' || c.is_control());
    Word: "one word", "it with no spaces", is_one_word;
    ImageName: "an image", "an image such as `registry.example.org/name:v1.2.3`", |text| is_word(text, "-_./:@", 512);
    HttpUrl: "an http or https URL", "a URL within the limit of 4096 characters, with no user name or password in it",
        |text| text.len() <= 4096 && is_url(text, &["http", "https"]);
    ChartUrl: "a chart repository", "an https or oci URL with no user name or password in it",
        |text| is_url(text, &["http", "https", "oci"]);
    Sha256: "a SHA-256", "the 64 hex digits that `sha256sum` prints",
        |text| text.len() == 64 && text.chars().all(|c| c.is_ascii_hexdigit());
    Sha512: "a SHA-512", "the 128 hex digits that `sha512sum` prints",
        |text| text.len() == 128 && text.chars().all(|c| c.is_ascii_hexdigit());
    Package: "a package name", "one name as apt takes it, such as `open-iscsi` or `curl=8.14.1-2`", is_package;
    Quantity: "a Kubernetes quantity", "a quantity such as `2`, `1500m` or `16Gi`", units::is_quantity;
    SshKey: "a public SSH key that cloud-init can take",
        "the line of a `.pub` file, such as `ssh-ed25519 AAAA… comment`, with no `: `, ` #` or `{{` in it",
        |text| is_bare_in_cloud_init(text, 2048) && text.starts_with(char::is_alphabetic) && has_ssh_key(text);
    FilePath: "an absolute path that cloud-init can take", "a path from `/`, with no `: `, ` #` or `{{` in it",
        |text| is_bare_in_cloud_init(text, 512) && text.starts_with('/') && !text.ends_with('/');
    MountPoint: "a mount point", "a path below `/` of letters, digits, `-`, `_` and `.`",
        |text| text.len() <= 256 && text.strip_prefix('/').is_some_and(|rest| rest.split('/').all(is_folder_name));
    CertificateName: "a name for a certificate", "a host name in lower case, perhaps after `*.`, or an IP address",
        |text| is_dns_name(text.strip_prefix("*.").unwrap_or(text)) || text.parse::<std::net::IpAddr>().is_ok();
    Owner: "an owner", "`user` or `user:group`",
        |text| text.split(':').count() <= 2 && text.split(':').all(|name| is_word(name, "-_.", 64));
    Mode: "a file mode", "3 or 4 octal digits, such as `0644`",
        |text| (3..=4).contains(&text.len()) && text.chars().all(|c| c.is_digit(8));
}

choices! {
    Cni: "a CNI that labform installs", ["cilium", "none"];
    Strategy: "a strategy", ["rollingUpdate", "onDelete"];
    DiskFormat: "a format that Proxmox imports", ["qcow2", "raw", "vmdk"];
    Encoding: "an encoding that cloud-init reads", ["base64", "gzip+base64"];
    Expander: "an expander", ["least-waste", "least-nodes", "most-pods", "priority", "random", "grpc"];
    PatchKind: "a kind that labform generates", [
        "Cluster", "ProxmoxCluster", "KubeadmControlPlane", "MachineDeployment", "ProxmoxMachineTemplate",
        "KubeadmConfigTemplate", "MachineHealthCheck", "HelmChartProxy", "ClusterResourceSet", "Deployment",
        "ServiceAccount", "Role", "RoleBinding",
    ];
}

/// Letters and digits, with `inner` characters between them.
fn is_word(text: &str, inner: &str, longest: usize) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.len() <= longest
        && text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || inner.contains(c))
}

/// A leading `-` would be an option, and a trailing one asks apt to remove the package.
fn is_package(text: &str) -> bool {
    is_word(text.trim_end_matches('+'), "-+.:=~/", 256)
}

fn is_folder_name(name: &str) -> bool {
    !["", ".", ".."].contains(&name) && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn is_one_word(text: &str) -> bool {
    !text.is_empty() && !text.contains(|c: char| c.is_whitespace() || c.is_control())
}

fn is_dns_label(text: &str) -> bool {
    is_word(text, "-", 63) && !text.contains(char::is_uppercase)
}

pub fn is_node_name(text: &str) -> bool {
    is_dns_label(&text.to_ascii_lowercase())
}

fn is_dns_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|label| is_word(label, "-", 253)) && !text.contains(char::is_uppercase)
}

pub(super) fn is_label_key(text: &str) -> bool {
    match text.split_once('/') {
        Some((domain, name)) => is_dns_name(domain) && is_word(name, "-_.", 63),
        None => is_word(text, "-_.", 63),
    }
}

pub(super) fn is_label_value(text: &str) -> bool {
    text.is_empty() || is_word(text, "-_.", 63)
}

fn is_url(text: &str, schemes: &[&str]) -> bool {
    is_one_word(text)
        && url::Url::parse(text).is_ok_and(|url| {
            schemes.contains(&url.scheme()) && url.has_host() && url.username().is_empty() && url.password().is_none()
        })
}

fn has_ssh_key(line: &str) -> bool {
    let words: Vec<_> = line.split_whitespace().collect();
    let is_type = |word: &str| ["ssh-", "ecdsa-", "sk-"].iter().any(|family| word.starts_with(family));
    words.windows(2).any(|pair| is_type(pair[0]) && pair[1].starts_with("AAAA"))
}

/// Cluster API puts these into the user data unquoted, and cloud-init then renders that as Jinja.
fn is_bare_in_cloud_init(text: &str, longest: usize) -> bool {
    text.len() <= longest
        && !text.contains(char::is_control)
        && !text.ends_with(':')
        && !text.contains(": ")
        && !text.contains(" #")
        && !opens_jinja(text)
}

/// Whether Jinja would take part of the text for its own.
pub fn opens_jinja(text: &str) -> bool {
    ["{{", "{%", "{#"].iter().any(|opener| text.contains(opener))
}
