//! Who may give a VM a device or a CPU model, and when a device is taken.

use super::*;

fn start(rig: &mut Rig, vmid: u32) -> String {
    rig.run(&format!("POST /nodes/a/qemu/{vmid}/status/start"))
}

#[test]
fn a_device_is_taken_when_a_vm_starts_and_not_when_it_is_cloned() {
    let mut rig = Rig::new();
    rig.control("PATCH guests/101", json!({"config": {"hostpci0": "mapping=gpu"}}));
    for vmid in [200, 201, 202] {
        rig.done(&format!("{CLONE}?newid={vmid}&full=1"));
    }
    assert_eq!(start(&mut rig, 200), "OK");
    assert_eq!(start(&mut rig, 201), "PCI device '0000:01:00.0' already in use by VMID '200'");
    rig.control("PUT mappings/gpu", json!({"map": ["node=a,path=0000:01:00.0", "node=a,path=0000:02:00.0"]}));
    assert_eq!(start(&mut rig, 201), "OK");
    assert_eq!(start(&mut rig, 202), "could not find a free device for 'hostpci0'");
    rig.done("POST /nodes/a/qemu/200/status/stop");
    assert_eq!(start(&mut rig, 202), "OK");
    rig.control("PATCH guests/200", json!({"config": {"hostpci0": "mapping=gpu,mdev=nvidia-63"}}));
    assert_eq!(start(&mut rig, 200), "OK");
}

#[test]
fn a_mapping_may_be_missing_until_the_vm_starts_or_migrates() {
    let mut rig = Rig::new();
    rig.done(&format!("{CLONE}?newid=200&full=1"));
    rig.ok("PUT /nodes/a/qemu/200/config?hostpci0=mapping%3Dnone");
    assert_eq!(start(&mut rig, 200), "PCI device mapping not found for 'none'");
    assert_eq!(rig.run("POST /nodes/a/qemu/200/migrate?target=b"), "migration aborted");
    rig.ok("PUT /nodes/a/qemu/200/config?hostpci0=mapping%3Dgpu");
    rig.done("POST /nodes/a/qemu/200/migrate?target=b");
}

#[test]
fn a_clone_takes_the_right_to_each_mapping_and_no_token_clones_an_address() {
    let roles = [("/vms", "PVEVMAdmin"), ("/storage", "PVEDatastoreUser"), ("/sdn", "PVESDNUser")];
    for (config, refusal) in [
        (json!({"hostpci0": "mapping=gpu"}), "(/mapping/pci/gpu, Mapping.Use)"),
        (json!({"usb0": "mapping=key"}), "(/mapping/usb/key, Mapping.Use)"),
        (json!({"cpu": "custom-lab"}), "(/mapping/cpu/lab, Mapping.Use)"),
        (json!({"hostpci0": "0000:01:00.0"}), "only root can set 'hostpci0' config for non-mapped devices"),
        (json!({"usb0": "host=1-2"}), "only root can set 'usb0' config for real devices"),
    ] {
        for may_use in [false, true] {
            let mut rig = Rig::new();
            rig.control("PATCH guests/101", json!({"config": config}));
            rig.become_token(
                &[&roles[..], &[("/mapping", if may_use { "PVEMappingUser" } else { "NoAccess" })]].concat(),
            );
            assert_eq!(rig.column("GET /cluster/mapping/pci", "id").len(), usize::from(may_use));
            match may_use && !refusal.starts_with("only root") {
                true => rig.done(&format!("{CLONE}?newid=200")),
                false => assert_has(rig.refusal(&format!("{CLONE}?newid=200")), refusal),
            }
        }
    }
}

#[test]
fn an_unknown_cpu_type_is_refused_and_so_is_a_start_above_the_bridges_mtu() {
    let mut rig = Rig::new();
    rig.done(&format!("{CLONE}?newid=200&full=1"));
    for cpu in ["hots", "custom-other"] {
        assert_has(rig.refusal(&format!("PUT /nodes/a/qemu/200/config?cpu={cpu}")), "400");
    }
    rig.ok("PUT /nodes/a/qemu/200/config?cpu=custom-lab&net1=virtio,bridge%3Dvmbr0,mtu%3D9000");
    rig.control("PUT bridges/vmbr0", json!({"mtu": 1500}));
    assert_eq!(start(&mut rig, 200), "netdev net1: MTU '9000' is bigger than the bridge MTU '1500'");
}
