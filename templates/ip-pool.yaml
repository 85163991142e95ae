# It has no gateway, since CAPMOX would make that a second default route.
apiVersion: ipam.cluster.x-k8s.io/v1alpha2
kind: InClusterIPPool
spec:
  addresses: ${addresses}
  prefix: ${prefix}
