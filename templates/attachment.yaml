# Tells labform where to take its bounds and its autoscaler back, once the cluster has left the manifest.
apiVersion: v1
kind: ConfigMap
data:
  cluster: ${cluster}
  namespace: ${namespace}
  provider: ${provider}
