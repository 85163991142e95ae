apiVersion: addons.cluster.x-k8s.io/v1beta2
kind: ClusterResourceSet
spec:
  clusterSelector:
    matchLabels: ${selector}
  strategy: Reconcile
  resources: ${resources}
