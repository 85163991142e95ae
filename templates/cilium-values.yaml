# Frozen for format version 1. An add-on named `cilium` is merged over these.
ipam:
  # Otherwise Cilium ignores the cluster's pod range and takes 10.0.0.0/8, which overlaps many LANs.
  mode: kubernetes
operator:
  # The second replica would never be scheduled in a cluster of one node.
  replicas: 1
ipv6:
  enabled: ${dualStack}
