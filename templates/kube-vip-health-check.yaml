# Frozen for format version 1: a change replaces the control plane.
env:
  # kubeadm's certificate covers this name, which the pod resolves to its own machine, and not `localhost`.
  - {name: control_plane_health_check_address, value: "https://kubernetes:6443/livez"}
  - {name: control_plane_health_check_ca_path, value: /etc/kubernetes/pki/ca.crt}
mounts:
  - {name: ca, mountPath: /etc/kubernetes/pki/ca.crt, readOnly: true}
volumes:
  - name: ca
    hostPath: {path: /etc/kubernetes/pki/ca.crt, type: File}
