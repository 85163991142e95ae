apiVersion: addons.cluster.x-k8s.io/v1alpha1
kind: HelmChartProxy
spec:
  clusterSelector:
    matchLabels: ${selector}
  repoURL: ${repo}
  chartName: ${chart}
  version: ${version}
  releaseName: ${release}
  namespace: ${namespace}
  # A change of these alone upgrades no release.
  options:
    wait: ${wait}
    waitForJobs: ${wait}
    install:
      createNamespace: true
    upgrade:
      # Otherwise Helm keeps the old values when the last one is removed, and the provider upgrades for ever.
      resetValues: true
  credentials: ${credentials}
  tlsConfig:
    caSecret:
      name: ${caSecret}
  valuesTemplate: ${values}
