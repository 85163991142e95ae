# The static pod that holds the control-plane endpoint. Frozen for format version 1: a change replaces the control plane.
apiVersion: v1
kind: Pod
metadata:
  name: kube-vip
  namespace: kube-system
spec:
  hostNetwork: true
  hostAliases:
    - ip: 127.0.0.1
      hostnames: [kubernetes]
  containers:
    - name: kube-vip
      image: ${image}
      args: [manager]
      env:
        - name: address
          value: ${endpoint}
        - {name: port, value: "6443"}
        - {name: vip_subnet, value: "32"}
        - {name: cp_enable, value: "true"}
        - {name: cp_namespace, value: kube-system}
        - name: vip_nodename
          valueFrom:
            fieldRef: {fieldPath: spec.nodeName}
        - ...: ${announcement}
        - ...: ${healthEnv}
      securityContext:
        capabilities:
          add: [NET_ADMIN, NET_RAW]
      volumeMounts:
        - {name: kubeconfig, mountPath: /etc/kubernetes/admin.conf}
        - ...: ${healthMounts}
  volumes:
    - name: kubeconfig
      hostPath:
        path: /etc/kubernetes/admin.conf
        type: FileOrCreate
    - ...: ${healthVolumes}
