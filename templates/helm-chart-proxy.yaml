apiVersion: addons.cluster.x-k8s.io/v1alpha1
kind: HelmChartProxy
spec:
  clusterSelector:
    matchLabels:
      labform.dev/cluster: ${cluster}
  repoURL: ${repo}
  chartName: ${chart}
  version: ${version}
  releaseName: ${release}
  namespace: ${namespace}
  options:
    install:
      createNamespace: true
  valuesTemplate: ${values}
