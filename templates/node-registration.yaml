# Frozen for format version 1: a change replaces machines.
kubeletExtraArgs:
  # Without it the Machine never finds its Node. cloud-init fills in the VM's UUID.
  - name: provider-id
    value: "proxmox://'{{ ds.meta_data.instance_id }}'"
  - ...: ${kubeletArgs}
taints: ${taints}
