# Frozen for format version 1. What `network.loadBalancer` and `network.kubeProxy: false` add to Cilium's values.
any:
  # Otherwise a new setting reaches only the ConfigMap, which the pods read when they start.
  rollOutCiliumPods: true
  operator:
    rollOutPods: true
replacement:
  kubeProxyReplacement: true
  # Cilium cannot reach the API through a Service that it has yet to set up.
  k8sServiceHost: ${endpoint}
  k8sServicePort: 6443
l2:
  l2announcements:
    enabled: true
  # Each Service renews a Lease within 5 s, so the default of 10 would serve only 50.
  k8sClientRateLimit:
    qps: 50
    burst: 100
bgp:
  bgpControlPlane:
    enabled: true
