# Any change here replaces every machine of every user. Format version 1 is frozen under golden hashes.
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxMachineTemplate
metadata:
  annotations:
    labform.dev/hosts: ${hosts}
spec:
  template:
    metadata:
      annotations:
        cluster.x-k8s.io/paused: ${paused}
    spec:
      # A spread control plane has this until labform places each machine. No VM template has the tag.
      templateSelector:
        matchTags: ${unplacedTags}
      sourceNode: ${sourceNode}
      templateID: ${templateVmid}
      # A full clone does not depend on its template, so a template can be retired.
      full: true
      storage: ${storage}
      pool: ${resourcePool}
      allowedNodes: ${nodes}
      vmIDRange:
        start: ${firstVmid}
        end: ${lastVmid}
      numSockets: ${sockets}
      numCores: ${cores}
      memoryMiB: ${memoryMiB}
      disks:
        bootVolume:
          disk: ${bootDisk}
          sizeGb: ${diskGiB}
      network:
        networkDevices:
          - name: net0
            model: virtio
            bridge: ${bridge}
            vlan: ${vlan}
            mtu: ${mtu}
          - ...: ${furtherDevices}
      # The tag also ensures that a clone needs configuring. CAPMOX never starts one that needs none.
      tags:
        - ${tag}
