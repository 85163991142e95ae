apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  annotations:
    labform.dev/kube-proxy: ${kubeProxy}
spec:
  replicas: ${replicas}
  version: ${version}
  rollout:
    before:
      certificatesExpiryDays: ${renewalDays}
  machineTemplate:
    metadata:
      labels: ${syncedLabels}
    spec:
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: ProxmoxMachineTemplate
        name: ${machineTemplate}
      deletion:
        nodeDeletionTimeoutSeconds: ${nodeDeletionSeconds}
  kubeadmConfigSpec: ${kubeadmConfig}
