# Without one of the list or watch rights the autoscaler does not fail. It hangs.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
rules:
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments, machinepools, machines, machinesets]
    verbs: [get, list, watch]
  # It marks the machine that is to go.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [update]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments/scale]
    verbs: [get, patch, update]
  # It reads the machine templates that its groups name, even when the annotations say everything.
  - ...: ${templateRules}
