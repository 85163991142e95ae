//! What people write: a manifest, YAML, and single values.

use serde_json::{Value, json};

use crate::base::address::AddressRange;
use crate::base::version::Version;
use crate::base::{credentials, sops, units, yaml};
use crate::manifest::labels;
use crate::model::autoscaler;
use crate::model::proxmox::Marker;
use crate::reconcile::Target;
use crate::{expand, report};

/// It is refused with an error, or it expands to objects that read back unchanged and need no second plan.
pub fn manifest(bytes: &[u8]) {
    let target = match Target::load("lab.yaml", bytes, &Default::default()) {
        Ok(target) => target,
        Err(findings) => {
            assert!(findings.iter().any(|finding| finding.is_error()));
            report::diagnostics::text(&findings);
            report::markdown::findings(&findings);
            return;
        }
    };
    expand::render(&target.desired);
    target.desired.objects.iter().for_each(|object| assert_reads_back(&object.body));
    report::diagnostics::text(&target.plan_against(None).diagnostics);
    let steps = target.plan_against(Some(target.desired.clone())).steps;
    assert!(steps.is_empty(), "against itself it plans to {}", steps[0]);
}

/// Whatever parses, and any text as a value or a key, survives being printed.
pub fn yaml(bytes: &[u8]) {
    let Ok(text) = yaml::decode(bytes) else { return };
    if let (Some(tree), _) = yaml::parse(&text) {
        assert_reads_back(&tree.to_json());
    }
    assert_reads_back(&json!({"value": text, "list": [text], "map": {&text: 1}}));
}

/// By another parser than the one that belongs to the printer.
fn assert_reads_back(value: &Value) {
    let printed = yaml::print(value);
    assert_eq!(yaml::read::<Value>(&printed).as_ref(), Ok(value), "printed as {printed:?}");
}

/// Nothing decrypts without a key, and what decrypts survives being printed.
pub fn sops(bytes: &[u8]) {
    let text = &*String::from_utf8_lossy(bytes);
    if let Err(error) = sops::Keys::parse(text) {
        assert!(!error.message.contains("AGE-SECRET-KEY-1"));
    }
    let Ok(Some(file)) = sops::Encrypted::parse(text) else { return };
    assert!(!file.recipients().is_empty());
    assert_eq!(file.decrypt(&sops::Keys::default()).err(), Some(sops::DecryptError::NoKey));
    let keys = sops::Keys::parse(include_str!("../../tests/sops/key.txt")).unwrap();
    if let Ok(plain) = file.decrypt(&keys) {
        plain.expose().iter().for_each(assert_reads_back);
    }
}

/// Whatever parses is printed as something that parses to the same.
pub fn values(bytes: &[u8]) {
    let text = &*String::from_utf8_lossy(bytes);
    if let Ok(mib) = units::parse_mib(text) {
        assert_eq!(units::parse_mib(&units::format_mib(mib)), Ok(mib));
    }
    if let Ok(duration) = units::parse_duration(text) {
        assert_eq!(units::parse_duration(&units::format_duration(duration)), Ok(duration));
    }
    if let Ok(version) = text.parse::<Version>() {
        assert_eq!(version.to_string().parse(), Ok(version));
    }
    if let Ok(range) = text.parse::<AddressRange>() {
        assert!(range.contains(range.first()) && range.contains(range.last()));
        assert_eq!(range.to_string().parse(), Ok(range));
    }
    if let Some((marker, _)) = Marker::parse(text, 9101) {
        assert_eq!(Marker::parse(&marker.retiring_description(), 9101), Some((marker, true)));
    }
    units::is_quantity(text);
    labels::route(text);
    autoscaler::image_minor(text);
    credentials::in_text(text);
}
