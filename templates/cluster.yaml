apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  labels:
    # Add-ons and resource sets select the cluster by this.
    labform.dev/cluster: ${cluster}
spec:
  clusterNetwork:
    pods:
      cidrBlocks: ${pods}
    services:
      cidrBlocks: ${services}
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: ProxmoxCluster
    name: ${cluster}
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: KubeadmControlPlane
    name: ${controlPlane}
