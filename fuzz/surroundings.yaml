# What stands beside the objects of labs/full.yaml and labs/attached.yaml, for the targets `plan` and `import`.
- kind: MachineSet
  metadata: {name: prod-system-a, labels: {cluster.x-k8s.io/deployment-name: prod-system}}
  spec:
    template:
      spec: {version: v1.35.1, infrastructureRef: {name: prod-system-old}, bootstrap: {configRef: {name: prod-system-old}}}
- kind: Machine
  metadata:
    name: prod-system-a-1
    creationTimestamp: 1969-12-31T20:00:00Z
    deletionTimestamp: 1969-12-31T21:00:00Z
    labels:
      cluster.x-k8s.io/cluster-name: prod
      cluster.x-k8s.io/deployment-name: prod-system
      cluster.x-k8s.io/set-name: prod-system-a
  spec: {clusterName: prod, version: v1.35.1, infrastructureRef: {name: prod-system-a-1}}
  status:
    nodeRef: {name: prod-system-a-1}
    conditions: [{type: Available, status: "False", reason: NotAvailable, message: "* Ready: no"}]
- kind: Machine
  metadata:
    name: prod-control-plane-1
    creationTimestamp: 1969-12-31T20:00:00Z
    labels: {cluster.x-k8s.io/cluster-name: prod, cluster.x-k8s.io/control-plane: ""}
  spec: {clusterName: prod, version: v1.35.2, infrastructureRef: {name: prod-system-a-1}}
  status: {nodeRef: {name: prod-control-plane-1}, conditions: [{type: Available, status: "True"}]}
- kind: ProxmoxMachine
  metadata: {name: prod-system-a-1, annotations: {cluster.x-k8s.io/cloned-from-name: prod-system-old}}
  spec: {virtualMachineID: 2000, memoryMiB: 4096}
  status: {proxmoxNode: pve-a, conditions: [{type: Ready, status: "False", message: cloning}]}
- kind: IPAddress
  metadata: {name: prod-system-a-1-net0-00-inet}
  spec: {address: 198.51.100.33, poolRef: {name: prod-v4-icip}, claimRef: {name: prod-system-a-1-net0-00-inet}}
- kind: Node
  metadata: {name: management, labels: {kubernetes.io/os: linux}}
  spec: {unschedulable: false, taints: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]}
- kind: Pod
  metadata: {name: prod-autoscaler-1, labels: {labform.dev/lab: rack, cluster.x-k8s.io/cluster-name: prod}}
  status: {containerStatuses: [{restartCount: 3, state: {waiting: {reason: CrashLoopBackOff}}}]}

# The pool `apps` before it gained `perNode`, in the middle of its handover.
- kind: MachineDeployment
  metadata:
    name: prod-apps
    generation: 2
    labels: {labform.dev/lab: rack}
    annotations:
      labform.dev/path: clusters.prod.pools.apps
      labform.dev/handover: '{"keep":4,"role":"source","targets":{"prod-apps-pve-a":2,"prod-apps-pve-b":2}}'
      cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size: "4"
      cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size: "4"
  spec: {clusterName: prod, replicas: 4}
  status: {observedGeneration: 2, availableReplicas: 4}

- kind: Cluster
  metadata: {name: capkk-1}
- kind: MachineDeployment
  metadata:
    name: capkk-1-md-0
    annotations:
      labform.dev/bounds: '{"lab":"rack","wrote":{"cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size":"2"}}'
      cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size: "2"
  spec: {clusterName: capkk-1, replicas: 5, template: {spec: {version: v1.33.4, infrastructureRef: {kind: KKMachineTemplate}}}}
- kind: Cluster
  metadata: {name: kube-a1b2c, namespace: magnum-system}
  spec:
    topology:
      classRef: {name: magnum}
      version: v1.34.2
      workers: {machineDeployments: [{name: default-worker, class: worker, replicas: 1, metadata: {annotations: {a: b}}}]}
- kind: Cluster.provisioning.cattle.io
  metadata: {name: rke2-lab, namespace: fleet-default}
  spec:
    kubernetesVersion: v1.32.5+rke2r1
    rkeConfig: {machinePools: [{name: worker, quantity: 9, workerRole: true, machineDeploymentAnnotations: {a: b}}]}
