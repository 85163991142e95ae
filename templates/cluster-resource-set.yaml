apiVersion: addons.cluster.x-k8s.io/v1beta2
kind: ClusterResourceSet
spec:
  clusterSelector:
    matchLabels:
      labform.dev/cluster: ${cluster}
  strategy: Reconcile
  resources: ${resources}
