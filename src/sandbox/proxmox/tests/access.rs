//! Tokens, ACLs, pools and roles.

use super::*;

#[test]
fn a_token_without_acls_sees_empty_lists_and_is_refused_single_objects() {
    let mut rig = Rig::new();
    rig.ok("POST /pools?poolid=lab");
    rig.become_token(&[]);
    for list in
        ["cluster/resources?type=vm", "nodes/a/qemu", "nodes/a/storage", "pools", "nodes/a/network?type=any_bridge"]
    {
        assert_eq!(rig.ok(&format!("GET /{list}")), json!([]), "{list}");
    }
    assert_eq!(rig.column("GET /nodes", "maxmem"), ["null", "null"]);
    assert_eq!(rig.ok("GET /access/permissions"), json!({}));
    assert_eq!(rig.refusal("GET /nodes/a/qemu/101/config"), "403 Permission check failed (/vms/101, VM.Audit)");
    assert_eq!(rig.refusal("GET /cluster/status"), "403 Permission check failed (/, Sys.Audit)");
    assert_has(rig.refusal("GET /cluster/nextid?vmid=101"), "vmid: VM 101 already exists");
}

#[test]
fn a_separated_token_has_only_what_its_user_has_too() {
    let mut rig = Rig::new();
    rig.ok("POST /access/users?userid=ci@pve");
    rig.ok("POST /access/users/ci@pve/token/separate");
    rig.ok("POST /access/users/ci@pve/token/whole?privsep=0");
    rig.ok("PUT /access/acl?path=/&roles=PVETemplateUser&users=ci@pve");
    rig.ok("PUT /access/acl?path=/&roles=PVEAuditor&tokens=ci@pve!separate");
    let mut held = |token| rig.ok(&format!("GET /access/permissions?path=/vms/999&userid=ci@pve!{token}"));
    assert_eq!(held("separate"), json!({"/vms/999": {"VM.Audit": 1}}));
    assert_eq!(held("whole"), json!({"/vms/999": {"VM.Audit": 1, "VM.Clone": 1}}));
}

#[test]
fn a_deeper_acl_replaces_inherited_roles_and_pool_roles_add_with_a_zero() {
    let mut rig = Rig::new();
    rig.ok("POST /access/roles?roleid=Mover&privs=VM.Migrate");
    rig.ok("POST /pools?poolid=lab");
    rig.ok("PUT /pools?poolid=lab&vms=101");
    rig.become_token(&[
        ("/", "PVEAuditor"),
        ("/vms", "PVETemplateUser"),
        ("/pool/lab", "Mover"),
        ("/vms/7000", "NoAccess"),
    ]);
    let held = rig.ok("GET /access/permissions");
    assert_eq!(held["/vms"], json!({"VM.Audit": 1, "VM.Clone": 1}));
    assert_eq!(held["/vms/101"], json!({"VM.Audit": 1, "VM.Clone": 1, "VM.Migrate": 0}));
    assert_eq!((&held["/vms/7000"], &held["/nodes"]["Sys.Audit"]), (&Value::Null, &json!(1)));
}

#[test]
fn an_acl_that_does_not_propagate_grants_only_its_own_path() {
    let mut rig = Rig::new();
    rig.become_token(&[("/&propagate=0", "PVEAuditor")]);
    assert_eq!(rig.ok("GET /access/permissions?path=/")["/"]["VM.Audit"], 0);
    assert_eq!(rig.ok("GET /nodes/a/qemu"), json!([]));
}

#[test]
fn a_clone_needs_rights_on_the_source_the_new_id_the_storage_and_the_bridge() {
    let grants = [
        ("/vms/101", "PVETemplateUser"),
        ("/vms/200", "PVEVMAdmin"),
        ("/storage", "PVEDatastoreUser"),
        ("/sdn", "PVESDNUser"),
    ];
    let details = [
        " (/vms/101, VM.Clone)",
        "",
        " (/storage/thin, Datastore.AllocateSpace)",
        " (/sdn/zones/localnetwork/vmbr0, SDN.Use)",
    ];
    for count in 0..=grants.len() {
        let mut rig = Rig::new();
        rig.become_token(&grants[..count]);
        match details.get(count) {
            Some(detail) => assert_eq!(rig.refusal(COPY), format!("403 Permission check failed{detail}")),
            None => rig.done(COPY),
        }
    }
}

#[test]
fn pve_admin_may_not_download() {
    let mut rig = Rig::new();
    rig.become_token(&[("/", "PVEAdmin")]);
    assert_eq!(rig.refusal(&format!("{DOWNLOAD}&filename=a.raw")), "403 Permission check failed");
}

#[test]
fn on_pve_9_a_token_with_only_pool_rights_fails_late_on_tags() {
    for (generation, status) in [(Generation::Pve8, "OK"), (Generation::Pve9, "(/vms/300, VM.Config.Options)")] {
        let mut rig = Rig::of(&Setup { generation, ..setup() });
        rig.ok("POST /pools?poolid=lab");
        rig.become_token(&[("/pool/lab", "PVEVMAdmin")]);
        assert_has(rig.run("POST /nodes/a/qemu?vmid=300&pool=lab&tags=x"), status);
    }
}

#[test]
fn not_even_roots_token_may_use_root_only_options() {
    let mut rig = Rig::new();
    assert_has(rig.refusal("DELETE /nodes/a/qemu/101?skiplock=1"), "skiplock: Only root may use this option.");
    assert_eq!(rig.refusal("PUT /nodes/a/qemu/101/config?delete=lock"), "only root can set 'lock' config");
    assert_eq!(rig.refusal("POST /nodes/a/qemu?vmid=300&args=x"), "only root can set 'args' config");
}

#[test]
fn creating_a_pool_role_user_or_token_twice_fails_and_the_secret_shows_once() {
    let mut rig = Rig::new();
    for (request, refusal) in [
        ("POST /pools?poolid=lab", "create pool failed: pool 'lab' already exists"),
        ("PUT /pools?poolid=lab&vms=101", "update pools failed: VM 101 is already a pool member"),
        ("POST /access/roles?roleid=Lab", "create role failed: role 'Lab' already exists"),
        ("POST /access/users?userid=ci@pve", "create user failed: user 'ci@pve' already exists"),
    ] {
        rig.ok(request);
        assert_eq!(rig.refusal(request), refusal);
    }
    assert_eq!(
        rig.refusal("DELETE /pools?poolid=lab"),
        "delete pool failed: pool 'lab' is not empty (contains VM 101)"
    );
    assert_eq!(rig.ok("GET /pools?poolid=lab")[0]["members"][0]["vmid"], 101);
    assert_eq!(rig.refusal("GET /pools?poolid=other"), "pool 'other' does not exist");

    let secret = text(&rig.ok("POST /access/users/ci@pve/token/lab")["value"]);
    assert_has(rig.refusal("POST /access/users/ci@pve/token/lab"), "tokenid: Token already exists.");
    assert_eq!(rig.ok("GET /access/users/ci@pve/token/lab"), json!({"privsep": 1, "expire": 0}));
    let header = format!("PVEAPIToken=ci@pve!lab={secret}");
    assert_eq!(rig.state.world.access.authenticate(Some(&header), 0).unwrap(), "ci@pve!lab");
    rig.ok("DELETE /access/users/ci@pve/token/lab");
    assert_eq!(rig.state.world.access.authenticate(Some(&header), 0).unwrap_err().status, 401);
}

#[test]
fn each_generation_refuses_the_others_privileges() {
    let mut rig = Rig::new();
    for (generation, own, other) in
        [("pve8", "VM.Monitor", "VM.GuestAgent.Audit"), ("pve9", "VM.GuestAgent.Audit", "VM.Monitor")]
    {
        rig.control("PATCH settings", json!({"generation": generation}));
        let create = format!("POST /access/roles?roleid=On-{generation}&privs=");
        assert_has(rig.refusal(&format!("{create}{other}")), &format!("invalid privilege '{other}'"));
        rig.ok(&format!("{create}{own}"));
    }
    assert_has(rig.refusal("POST /access/roles?roleid=PVEMine"), "400 ");
}
