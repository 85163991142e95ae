//! What the contract may touch on a Proxmox: three VMIDs, and a pool and files named after the first.

use serde_json::Value;

use super::client::{Client, row, text};
use crate::support::items;

pub struct Target<'a> {
    pub client: &'a Client,
    pub version: String,
    pub node: String,
    /// The one that takes the disks, as `node` lists it.
    pub storage: Value,
    /// The storage that takes the download.
    pub file_storage: String,
    pub iso_storage: String,
    /// Another node that is online and has `storage` and `iso_storage`.
    pub neighbour: Option<String>,
    /// For a template, a copy of it, and a linked clone.
    pub vmids: [String; 3],
}

impl<'a> Target<'a> {
    /// Only reads. `vmids` is a range such as `9900-9902`, of which the first three are used.
    pub fn claim(client: &'a Client, vmids: &str) -> Result<Self, String> {
        let range =
            vmids.split_once('-').and_then(|(first, last)| Some(first.parse().ok()?..=last.parse::<u32>().ok()?));
        let first_three: Vec<_> = range.into_iter().flatten().take(3).map(|vmid| vmid.to_string()).collect();
        let vmids: [String; 3] = first_three
            .try_into()
            .map_err(|_| "LABFORM_TEST_PROXMOX_VMIDS must be a range of at least three VMIDs, such as 9900-9902")?;
        let read = |path: &str| client.call(&format!("GET {path}"), &[]).ok()["data"].take();
        let version = text(&read("/version")["version"]);
        for vmid in &vmids {
            // Unlike the lists, this also knows the guests that the token may not see.
            let reply = client.call("GET /cluster/nextid", &[("vmid", vmid)]);
            if reply.status != 200 {
                return Err(format!("VMID {vmid} is not free, so nothing was done: {}", reply.body));
            }
        }
        let members = read("/cluster/status");
        let mut online: Vec<_> = items(&members).iter().filter(|row| text(&row["online"]) == "1").collect();
        online.sort_by_key(|row| (text(&row["local"]) != "1", text(&row["name"])));
        let mut online = online.into_iter().map(|row| text(&row["name"]));
        let node = online.next().ok_or("no node is online")?;
        let find = |node: &str, content: &str, name: Option<&Value>| {
            let mut all = items(&read(&format!("/nodes/{node}/storage"))).to_vec();
            all.retain(|it| text(&it["active"]) == "1" && text(&it["content"]).contains(content));
            all.retain(|it| name.is_none_or(|name| it["storage"] == *name));
            all.into_iter().min_by_key(|it| (text(&it["shared"]) == "1", text(&it["storage"])))
        };
        let needs = |content: &str| find(&node, content, None).ok_or(format!("{node} has no storage for `{content}`"));
        let (storage, file_storage) = (needs("images")?, text(&needs("import")?["storage"]));
        let for_isos = needs("iso")?;
        let has = |other: &str, content, storage: &Value| find(other, content, Some(&storage["storage"])).is_some();
        let neighbour = online.find(|other| has(other, "images", &storage) && has(other, "iso", &for_isos));
        let pools = read("/pools");
        if let Some(pool) = pools_of(&vmids[0]).into_iter().find(|pool| !row(&pools, "poolid", pool).is_null()) {
            return Err(format!("pool {pool} exists, so nothing was done"));
        }
        let iso_storage = text(&for_isos["storage"]);
        Ok(Self { client, version, node, storage, file_storage, iso_storage, neighbour, vmids })
    }

    pub fn is_9(&self) -> bool {
        !self.version.starts_with("8.")
    }

    /// An ordinary pool, and one inside it whose name starts with a digit.
    pub fn pools(&self) -> [String; 2] {
        pools_of(&self.vmids[0])
    }

    pub fn file_name(&self, ending: &str) -> String {
        format!("labform-contract-{}.{ending}", self.vmids[0])
    }

    pub fn volume(&self) -> String {
        format!("{}:import/{}", self.file_storage, self.file_name("raw"))
    }

    /// The path of one of the three VMs, on `node`.
    pub fn vm(&self, index: usize) -> String {
        format!("/nodes/{}/qemu/{}", self.node, self.vmids[index])
    }

    fn delete_files(&self, node: &str, storage: &str, kind: &str) {
        let content = format!("/nodes/{node}/storage/{storage}/content");
        for file in items(&self.client.get(&content, &[("content", kind)])) {
            if text(&file["volid"]).contains(&self.file_name("")) {
                let volume = text(&file["volid"]).replace('/', "%2F");
                let outcome = self.client.finish(&format!("DELETE {content}/{volume}"), &[]).outcome;
                self.client.check("a file is deleted", outcome == "OK", &outcome);
            }
        }
    }
}

fn pools_of(vmid: &str) -> [String; 2] {
    [format!("labform-contract-{vmid}"), format!("labform-contract-{vmid}/1st")]
}

/// A VM's name, by which cleaning up knows that nobody else has taken its VMID meanwhile.
pub const VM_NAME: &str = "labform-contract";

impl Drop for Target<'_> {
    fn drop(&mut self) {
        let client = self.client;
        let guests = client.call("GET /cluster/resources", &[("type", "vm")]).body["data"].take();
        for vmid in self.vmids.iter().rev() {
            let Some(node) = row(&guests, "vmid", vmid)["node"].as_str().map(str::to_owned) else { continue };
            let vm = format!("/nodes/{node}/qemu/{vmid}");
            if client.call(&format!("GET {vm}/config"), &[]).body["data"]["name"] == VM_NAME {
                client.finish(&format!("POST {vm}/status/stop"), &[]);
                client.finish(&format!("PUT {vm}/config"), &[("protection", "0")]);
                client.finish(&format!("DELETE {vm}"), &[("purge", "1")]);
            }
        }
        self.delete_files(&self.node, &self.file_storage, "import");
        for node in self.neighbour.iter().chain([&self.node]) {
            self.delete_files(node, &self.iso_storage, "iso");
        }
        for pool in self.pools().iter().rev() {
            client.finish("DELETE /pools", &[("poolid", pool)]);
        }
        client.check(
            "the pool is deleted",
            row(&client.get("/pools", &[]), "poolid", &self.pools()[0]).is_null(),
            "it",
        );
    }
}
