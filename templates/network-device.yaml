# A further network of a pool. Frozen for format version 1: a change replaces machines.
name: ${name}
model: virtio
bridge: ${bridge}
vlan: ${vlan}
mtu: ${mtu}
linkMtu: ${linkMtu}
ipPoolRef:
  - apiGroup: ipam.cluster.x-k8s.io
    kind: InClusterIPPool
    name: ${pool}
routes: ${routes}
