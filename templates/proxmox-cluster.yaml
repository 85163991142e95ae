apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxCluster
metadata:
  annotations:
    labform.dev/load-balancer: ${loadBalancer}
spec:
  controlPlaneEndpoint:
    host: ${endpoint}
    port: 6443
  ipv4Config:
    addresses: ${addresses}
    prefix: ${prefix}
    gateway: ${gateway}
  ipv6Config: ${ipv6}
  dnsServers: ${dns}
  # Only for machine templates that name no nodes of their own.
  allowedNodes: ${nodes}
  schedulerHints:
    memoryAdjustment: ${memoryOvercommit}
  credentialsRef:
    name: ${credentialsSecret}
    namespace: ${credentialsNamespace}
