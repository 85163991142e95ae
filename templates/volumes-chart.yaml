apiVersion: addons.cluster.x-k8s.io/v1alpha1
kind: HelmChartProxy
spec:
  clusterSelector:
    matchLabels:
      labform.dev/cluster: ${cluster}
  repoURL: oci://ghcr.io/sergelogvinov/charts
  chartName: ${chart}
  version: ${version}
  releaseName: ${chart}
  # Its node pods are privileged. Like kube-proxy's and the CNI's, they go where a cluster must allow that.
  namespace: kube-system
  options:
    upgrade:
      resetValues: true
  valuesTemplate: ${values}
