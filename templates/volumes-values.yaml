# Frozen for format version 1. `volumes.values` is merged over these.
existingConfigSecret: ${secret}
storageClass: ${classes}
node:
  # The plugin fails on a node without the label, such as one that a rollout has yet to replace.
  nodeSelector:
    topology.kubernetes.io/region: ${region}
  # A pool with taints has volumes too.
  tolerations:
    - operator: Exists
# The plugin has no setting for a private root certificate, but Go trusts every file in this folder.
extraVolumes:
  - name: proxmox-ca
    secret:
      secretName: ${secret}
      optional: true
      items:
        - key: ca.crt
          path: ca.crt
extraVolumeMounts:
  - name: proxmox-ca
    mountPath: /etc/pki/tls/certs
    readOnly: true
