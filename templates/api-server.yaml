# Frozen for format version 1: a change replaces the control plane.
apiServer:
  extraArgs: ${args}
  extraVolumes: ${volumes}
  certSANs: ${certSANs}
